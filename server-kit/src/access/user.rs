//! One configured user: its validation at start-up, and the comparison of its password.

use argon2::{Argon2, PasswordVerifier, password_hash::phc::PasswordHash};
use muster_net::Secret;
use serde::{Deserialize, Serialize};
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
    #[error("it needs a password, password_hash or token")]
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

    pub(super) fn validate(&self) -> Result<(), InvalidUser> {
        let Self { name, password, password_hash, token, .. } = self;
        let secrets = || [password, password_hash, token].into_iter().flatten().map(Secret::expose);
        let is_known = |hash: &Secret| {
            argon2_hash(hash).is_some_and(|hash| hash.hash.is_some())
                || hash.expose().parse::<bcrypt::HashParts>().is_ok()
        };
        let faults = [
            (name.is_empty(), InvalidUser::NoName),
            (name.contains(|c: char| c == ':' || c.is_control()), InvalidUser::BadName),
            (secrets().any(str::is_empty), InvalidUser::EmptySecret),
            (password.is_some() && password_hash.is_some(), InvalidUser::TwoPasswords),
            (name == ANONYMOUS && secrets().count() > 0, InvalidUser::AnonymousWithCredentials),
            (name != ANONYMOUS && secrets().count() == 0, InvalidUser::NoCredentials),
            (!password_hash.as_ref().is_none_or(is_known), InvalidUser::UnknownHash),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, fault)| Err(fault))
    }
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
pub(super) fn matches_secret(given: &[u8], secret: Option<&Secret>) -> bool {
    secret.is_some_and(|secret| {
        Sha256::digest(given).as_slice().ct_eq(&Sha256::digest(secret.expose())).into()
    })
}
