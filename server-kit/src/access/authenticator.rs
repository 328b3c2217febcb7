//! Checks credentials against the server's users. Verdicts are cached, since a password hash takes tens of
//! milliseconds.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode};
use muster_net::Credentials;
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore};

use super::{
    Grants, Guesses, User,
    caller::Identity,
    user::{ANONYMOUS, InvalidUser, matches_hash, matches_secret},
};
use crate::HttpError;

const MAX_CACHED_VERDICTS: usize = 16_384;
/// Hashing one password at a time leaves the other cores free to serve authenticated callers.
const MAX_CONCURRENT_HASHES: usize = 1;
const GUESSES_PER_SECOND: u64 = 4;

/// Turns an `Authorization` header into an identity.
#[derive(Debug)]
pub(crate) struct Authenticator {
    users: HashMap<String, Account>,
    /// Keyed by the digest of the token, so that the timing of a look-up reveals nothing about any token.
    bearers: HashMap<[u8; 32], Arc<Identity>>,
    /// Who a caller without credentials is.
    anonymous: Arc<Identity>,
    /// Everyone has every grant, so wrong credentials are no reason to refuse.
    open: bool,
    /// Keyed by the digest of the header. A client that repeats an old password therefore counts as one guess.
    verdicts: Cache<[u8; 32], Verdict>,
    guesses: Guesses,
    hashing: Arc<Semaphore>,
}

#[derive(Debug)]
struct Account {
    user: User,
    identity: Arc<Identity>,
    /// Lets one password of this user wait for hashing, so that a flood at one name delays others by only one hash.
    hash_lock: Mutex<()>,
}

#[derive(Clone, Debug)]
enum Verdict {
    Password(Arc<Identity>),
    Token(Arc<Identity>),
    Wrong,
}

/// Why the configured users cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UsersError {
    #[error("the user {name:?}")]
    Invalid { name: String, source: InvalidUser },
    #[error("the user {0:?} has another user's token")]
    SharedToken(String),
    #[error("there are two users called {0:?}")]
    SharedName(String),
}

impl Authenticator {
    pub(crate) fn new(configured: Vec<User>, allow_anonymous: bool) -> Result<Self, UsersError> {
        let mut users = HashMap::new();
        let mut bearers = HashMap::new();
        for user in configured {
            let name = user.name.clone();
            user.validate().map_err(|source| UsersError::Invalid { name: name.clone(), source })?;
            let grants = if user.admin || allow_anonymous {
                Grants::everything()
            } else {
                user.grants.clone()
            };
            let identity = Arc::new(Identity { name: name.clone(), grants, admitted: true });
            if let Some(token) = &user.token
                && bearers.insert(digest(token.expose()), identity.clone()).is_some()
            {
                return Err(UsersError::SharedToken(name));
            }
            let account = Account { user, identity, hash_lock: Mutex::default() };
            if users.insert(name.clone(), account).is_some() {
                return Err(UsersError::SharedName(name));
            }
        }
        let open = allow_anonymous || users.is_empty();
        let anonymous =
            users.remove(ANONYMOUS).map(|account| account.identity).unwrap_or_else(|| {
                let grants = if open { Grants::everything() } else { Grants::default() };
                Arc::new(Identity { name: ANONYMOUS.to_owned(), grants, admitted: open })
            });
        Ok(Self {
            verdicts: Cache::new(if users.is_empty() { 0 } else { MAX_CACHED_VERDICTS }),
            users,
            bearers,
            anonymous,
            open,
            guesses: Guesses::per_second(GUESSES_PER_SECOND),
            hashing: Arc::new(Semaphore::new(MAX_CONCURRENT_HASHES)),
        })
    }

    pub(crate) fn anonymous(&self) -> super::Caller {
        super::Caller::new(self.anonymous.clone(), ([0, 0, 0, 0], 0).into())
    }

    /// Who sent `header`. Concurrent callers with the same credentials share one check.
    pub(crate) async fn identify(
        &self,
        header: Option<&HeaderValue>,
        from: IpAddr,
    ) -> Result<Arc<Identity>, HttpError> {
        let Some(header) = header.filter(|_| !self.users.is_empty()) else {
            return Ok(self.anonymous.clone());
        };
        let key = digest(header);
        let verdict = match self.verdicts.get(&key) {
            Some(verdict) => Ok(verdict),
            // Boxed, since it is rare and would make every request's future larger.
            None => {
                Box::pin(self.verdicts.get_or_insert_async(&key, self.check(header, from))).await
            }
        };
        let identity = verdict.and_then(|verdict| match verdict {
            Verdict::Password(identity) => {
                self.guesses.may_answer(&identity.name, from)?;
                Ok(identity)
            }
            Verdict::Token(identity) => Ok(identity),
            Verdict::Wrong => Err(wrong()),
        });
        identity.or_else(|refusal| self.open.then(|| self.anonymous.clone()).ok_or(refusal))
    }

    /// Failures that need no hash are returned as errors, which are not cached, so made-up names cannot fill the cache.
    async fn check(&self, header: &HeaderValue, from: IpAddr) -> Result<Verdict, HttpError> {
        let (scheme, value) =
            header.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") {
            let identity = self.bearers.get(&digest(value.trim())).ok_or_else(wrong)?;
            return Ok(Verdict::Token(identity.clone()));
        }
        let pair = BASE64_STANDARD
            .decode(value.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
            .unwrap_or_default();
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let account = parts.next().and_then(|name| self.users.get(str::from_utf8(name).ok()?));
        let (account, password) = account.zip(parts.next()).ok_or_else(wrong)?;
        let name = &account.user.name;
        self.guesses.begin(name, from)?;
        if !self.matches(account, password).await {
            tracing::warn!(user = name, address = %from, "a caller gave a wrong password");
            return Ok(Verdict::Wrong);
        }
        self.guesses.proven(name, from);
        Ok(Verdict::Password(account.identity.clone()))
    }

    async fn matches(&self, account: &Account, password: &[u8]) -> bool {
        let Some(hash) = account.user.password_hash.clone() else {
            return matches_secret(password, account.user.password.as_ref());
        };
        let _lock = account.hash_lock.lock().await;
        let (permit, password) = (self.hashing.clone().acquire_owned().await, password.to_vec());
        // The blocking task owns the permit, since it keeps running even if the caller disconnects.
        let hashing = move || (matches_hash(&password, &hash), permit).0;
        tokio::task::spawn_blocking(hashing).await.unwrap_or(false)
    }
}

fn wrong() -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, "the user name, password or token is wrong")
}

/// Users, for credentials that the server's own guard does not check, such as those in a form.
#[derive(Clone, Debug)]
pub struct Users(pub(crate) Arc<Authenticator>);

impl Users {
    /// One user, apart from the server's own. Fails if its name or its password is not valid.
    pub fn only(user: User) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Authenticator::new(vec![user], false)?)))
    }

    /// Checks an `Authorization` header from this address. The error is 401, or 429 after too many wrong passwords.
    pub async fn verify(&self, header: &HeaderValue, from: IpAddr) -> Result<(), HttpError> {
        let identity = self.0.identify(Some(header), from).await?;
        (identity.name != ANONYMOUS).then_some(()).ok_or_else(wrong)
    }

    /// Whether there is anyone to sign in as.
    pub fn exist(&self) -> bool {
        !self.0.users.is_empty()
    }

    /// Whether a visitor without credentials is let in.
    pub fn admit_anonymous(&self) -> bool {
        self.0.anonymous.admitted
    }

    /// Whether these are the credentials of a named user. All checks made here count as coming from one address, so the
    /// form must limit each visitor with its own, stricter [`Guesses`]. Otherwise one visitor could lock the others
    /// out.
    pub async fn include(&self, credentials: &Credentials) -> bool {
        self.verify(credentials.header(), Ipv4Addr::UNSPECIFIED.into()).await.is_ok()
    }
}

fn digest(secret: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(secret).into()
}
