//! One configured user: its validation, and the comparison of its password.

use argon2::{Argon2, PasswordVerifier, password_hash::phc::PasswordHash};
use muster_net::{PeerIdentity, Secret};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Grants;

/// The user whose grants go to callers that show no credentials.
pub(super) const ANONYMOUS: &str = "anonymous";

/// One entry of the `users` setting.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// Its name in Basic credentials and in logs. A user called `anonymous` has no credentials.
    pub name: String,
    /// Its password, as it is.
    pub password: Option<Secret>,
    /// Its password, as an Argon2 or bcrypt hash.
    pub password_hash: Option<Secret>,
    /// A bearer token that identifies it.
    pub token: Option<Secret>,
    /// Another password that is accepted too, while one replaces the other.
    pub second_password: Option<Secret>,
    /// The same, as a hash.
    pub second_password_hash: Option<Secret>,
    /// Another token that is accepted too.
    pub second_token: Option<Secret>,
    /// DNS names or SPIFFE ids. A caller whose client certificate has one, and who sends no other credentials, is this user.
    #[serde(deserialize_with = "names")]
    pub certificate: Vec<String>,
    /// It has every grant.
    pub admin: bool,
    /// What it may do otherwise.
    pub grants: Grants,
}

/// What is wrong with one entry of the `users` setting.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidUser {
    #[error("it needs a name")]
    NoName,
    #[error("a name holds no `:` or control character")]
    BadName,
    #[error("a password or token is empty")]
    EmptySecret,
    #[error("give password or password_hash, not both")]
    TwoPasswords,
    #[error("it stands for callers without credentials, so it takes none")]
    AnonymousWithCredentials,
    #[error(
        "certificate takes DNS names or SPIFFE ids, with `*` only as the first label or the last segment"
    )]
    BadCertificateName,
    #[error("it needs a password, password_hash, token or certificate")]
    NoCredentials,
    #[error("password_hash is not an Argon2 or bcrypt hash")]
    UnknownHash,
}

impl User {
    /// A user with a password as Spring Security writes it: plain, or after `{noop}`, `{bcrypt}` or `{argon2}`. `None`
    /// for any other encoding.
    pub fn from_spring(name: &str, password: &str) -> Option<Self> {
        let user = Self { name: name.to_owned(), ..Self::default() };
        let encoded = password.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        match encoded.unwrap_or(("noop", password)) {
            ("noop", password) => Some(Self { password: Some(password.into()), ..user }),
            ("bcrypt" | "argon2" | "argon2@SpringSecurity_v5_8", hash) => {
                Some(Self { password_hash: Some(hash.into()), ..user })
            }
            _ => None,
        }
    }

    pub(super) fn passwords(&self) -> impl Iterator<Item = &Secret> {
        self.password.iter().chain(&self.second_password)
    }

    pub(super) fn hashes(&self) -> impl Iterator<Item = &Secret> {
        self.password_hash.iter().chain(&self.second_password_hash)
    }

    pub(super) fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.token.iter().chain(&self.second_token)
    }

    pub(super) fn validate(&self) -> Result<(), InvalidUser> {
        let Self { name, password, password_hash, second_password, second_password_hash, .. } =
            self;
        let secrets =
            || self.passwords().chain(self.hashes()).chain(self.tokens()).map(Secret::expose);
        let is_known = |hash: &Secret| {
            argon2_hash(hash).is_some_and(|hash| hash.hash.is_some())
                || hash.expose().parse::<bcrypt::HashParts>().is_ok()
        };
        let has_credentials = secrets().count() + self.certificate.len() > 0;
        let faults = [
            (name.is_empty(), InvalidUser::NoName),
            (name.contains(|c: char| c == ':' || c.is_control()), InvalidUser::BadName),
            (secrets().any(str::is_empty), InvalidUser::EmptySecret),
            (password.is_some() && password_hash.is_some(), InvalidUser::TwoPasswords),
            (
                second_password.is_some() && second_password_hash.is_some(),
                InvalidUser::TwoPasswords,
            ),
            (name == ANONYMOUS && has_credentials, InvalidUser::AnonymousWithCredentials),
            (name != ANONYMOUS && !has_credentials, InvalidUser::NoCredentials),
            (!self.hashes().all(is_known), InvalidUser::UnknownHash),
            (
                !self.certificate.iter().all(|it| PeerIdentity::is_valid_name(it)),
                InvalidUser::BadCertificateName,
            ),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a DNS name or a SPIFFE id, or a list of them")]
    enum Written {
        One(String),
        List(Vec<String>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::One(name) => vec![name],
        Written::List(names) => names,
    })
}

fn argon2_hash(hash: &Secret) -> Option<PasswordHash> {
    PasswordHash::new(hash.expose())
        .ok()
        .filter(|hash| hash.algorithm.as_str().starts_with("argon2"))
}

/// Takes tens of milliseconds, by design.
pub(super) fn matches_hash(password: &[u8], hash: &Secret) -> bool {
    match argon2_hash(hash) {
        Some(hash) => Argon2::default().verify_password(password, &hash).is_ok(),
        None => bcrypt::verify(password, hash.expose()).unwrap_or(false),
    }
}

/// Compares digests, so that the time taken shows neither the secret's length nor how much of it matched.
pub(super) fn matches_secret(given: &[u8], secret: &Secret) -> bool {
    digest(given).as_slice().ct_eq(&digest(secret.expose())).into()
}

pub(super) fn digest(secret: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(secret).into()
}
