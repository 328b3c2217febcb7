//! The users and groups as of one reading of the settings. A reload makes a new directory, which keeps the identities
//! that have not changed, so that only the others lose their streams.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use muster_net::{PeerIdentity, Secret};
use serde_json::json;
use tokio::sync::Mutex;

use super::{
    Caller, Grants, Group, User,
    caller::Identity,
    oidc::Person,
    revocation::Validity,
    user::{ANONYMOUS, InvalidUser, digest},
};

/// Who may use a server.
#[derive(Debug, Default)]
pub(crate) struct Members {
    pub(crate) users: Vec<User>,
    /// `None` without a provider.
    pub(crate) groups: Option<Vec<Group>>,
    pub(crate) allow_anonymous: bool,
}

#[derive(Debug)]
pub(super) struct Directory {
    /// Counts the reloads.
    pub(super) generation: u64,
    pub(super) accounts: HashMap<String, Account>,
    /// Keyed by the digest of the token, so that the timing of a look-up reveals nothing about any token.
    pub(super) bearers: HashMap<[u8; 32], Arc<Identity>>,
    /// Who a caller without credentials is.
    pub(super) anonymous: Arc<Identity>,
    /// Everyone has every grant, so wrong credentials are no reason to refuse.
    pub(super) open: bool,
    /// Each user and each group, with its grants.
    pub(super) holders: Arc<[Caller]>,
    /// The names in client certificates: exact ones first, and otherwise in the order of their users.
    certificates: Vec<(String, Arc<Identity>)>,
    groups: Vec<(String, Grants)>,
    /// That of every person, since any of them may be in a group that changes.
    people: Validity,
    /// By the digest of all that each was made from.
    validities: HashMap<[u8; 32], Validity>,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    /// Each has an identity of its own, so that removing one ends only the streams that it opened.
    pub(super) passwords: Vec<(Secret, Arc<Identity>)>,
    pub(super) hashes: Vec<(Secret, Arc<Identity>)>,
    /// Lets one password of this user wait for hashing, so that a flood at one name delays others by only one hash.
    pub(super) hash_lock: Mutex<()>,
}

/// Why the configured users cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UsersError {
    #[error("the user {name:?}")]
    Invalid { name: String, source: InvalidUser },
    #[error("the user {0:?} has another user's token")]
    SharedToken(String),
    #[error("two users have the certificate {0:?}")]
    SharedCertificate(String),
    #[error("there are two users called {0:?}")]
    SharedName(String),
    #[error("each entry of oidc.groups needs a name")]
    NamelessGroup,
}

impl Directory {
    pub(super) fn new(members: Members, earlier: Option<&Self>) -> Result<Self, UsersError> {
        let Members { users, groups, allow_anonymous } = members;
        // A server that has been closed stays so, even if its last user is removed.
        let is_unguarded = users.is_empty() && groups.is_none() && earlier.is_none_or(|it| it.open);
        let open = allow_anonymous || is_unguarded;
        let effective = |admin: bool, grants: &Grants| match admin || open {
            true => Grants::everything(),
            false => grants.clone(),
        };
        let mut validities = HashMap::new();
        let mut validity = |made_from: serde_json::Value| {
            let key = digest(made_from.to_string());
            let kept =
                || earlier.and_then(|it| it.validities.get(&key)).cloned().unwrap_or_default();
            Validity::clone(validities.entry(key).or_insert_with(kept))
        };
        let mut identity = |name: &str, secret: &str, grants: &Grants, admitted: bool| {
            let validity = validity(json!([name, secret, grants, admitted]));
            Arc::new(Identity::new(name.to_owned(), grants.clone(), admitted, validity))
        };

        let (mut accounts, mut bearers, mut names) =
            (HashMap::new(), HashMap::new(), HashSet::new());
        let (mut anonymous, mut holders) = (None, Vec::new());
        let (mut certificates, mut certified) = (Vec::new(), HashSet::new());
        for user in users {
            let (name, grants) = (user.name.clone(), effective(user.admin, &user.grants));
            user.validate().map_err(|source| UsersError::Invalid { name: name.clone(), source })?;
            if !names.insert(name.clone()) {
                return Err(UsersError::SharedName(name));
            }
            holders.push(Caller::with_grants(&name, grants.clone()));
            if name == ANONYMOUS {
                anonymous = Some(identity(ANONYMOUS, "", &grants, true));
                continue;
            }
            for shown in &user.certificate {
                if !certified.insert(shown.to_ascii_lowercase()) {
                    return Err(UsersError::SharedCertificate(shown.clone()));
                }
                certificates.push((shown.clone(), identity(&name, shown, &grants, true)));
            }
            let mut shown_by =
                |it: &Secret| (it.clone(), identity(&name, it.expose(), &grants, true));
            for (token, bearer) in user.tokens().map(&mut shown_by) {
                if bearers.insert(digest(token.expose()), bearer).is_some_and(|it| it.name != name)
                {
                    return Err(UsersError::SharedToken(name.clone()));
                }
            }
            let passwords = user.passwords().map(&mut shown_by).collect();
            let hashes = user.hashes().map(&mut shown_by).collect();
            accounts.insert(name, Account { passwords, hashes, ..Account::default() });
        }
        let anonymous = anonymous.unwrap_or_else(|| {
            identity(ANONYMOUS, "", &effective(false, &Grants::default()), open)
        });

        certificates.sort_by_key(|(shown, _)| shown.contains('*'));
        let groups = groups.into_iter().flatten();
        let groups: Vec<_> = groups.map(|it| (it.name, effective(it.admin, &it.grants))).collect();
        if groups.iter().any(|(name, _)| name.is_empty()) {
            return Err(UsersError::NamelessGroup);
        }
        holders.extend(groups.iter().map(|(name, it)| Caller::with_grants(name, it.clone())));
        Ok(Self {
            generation: earlier.map_or(0, |earlier| earlier.generation + 1),
            people: validity(json!(groups)),
            holders: holders.into(),
            accounts,
            bearers,
            anonymous,
            open,
            certificates,
            groups,
            validities,
        })
    }

    /// Whether `other` has the same users, credentials and grants.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.validities.len() == other.validities.len()
            && self.validities.keys().all(|key| other.validities.contains_key(key))
    }

    /// Revokes the identities that `successor` has not kept.
    pub(super) fn retire(&self, successor: &Self) {
        let gone =
            self.validities.iter().filter(|(key, _)| !successor.validities.contains_key(*key));
        gone.for_each(|(_, validity)| validity.revoke());
    }

    /// Who a caller is that has sent no credentials, but may have shown a certificate.
    pub(super) fn by_certificate(&self, shown: Option<&PeerIdentity>) -> Arc<Identity> {
        let named =
            shown.and_then(|shown| self.certificates.iter().find(|(name, _)| shown.is(name)));
        named.map_or(&self.anonymous, |(_, identity)| identity).clone()
    }

    /// A person has the grants of all of their groups together, and is not admitted without one.
    pub(super) fn identity_of(&self, person: Person) -> Identity {
        let Person { mut name, principal, expiry } = person;
        let mut grants = if self.open { Grants::everything() } else { Grants::default() };
        let mut admitted = self.open;
        for (_, more) in self.groups.iter().filter(|(group, _)| principal.has_authority(group)) {
            grants.extend(more);
            admitted = true;
        }
        // Some providers let people choose their names, and nobody may pass for one of the server's own users.
        if name == ANONYMOUS || self.accounts.contains_key(&name) {
            name += " (oidc)";
        }
        Identity::new(name, grants, admitted, self.people.until(expiry))
    }
}
