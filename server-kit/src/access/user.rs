use anyhow::{bail, ensure};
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

impl User {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let secrets = [&self.password, &self.password_hash, &self.token];
        let has_credentials = secrets.iter().any(|secret| secret.is_some());
        ensure!(!self.name.is_empty(), "it needs a name");
        ensure!(
            !self.name.contains(|c: char| c == ':' || c.is_control()),
            "a name holds no `:` or control character"
        );
        ensure!(
            secrets.into_iter().flatten().all(|secret| !secret.expose().is_empty()),
            "a password or token is empty"
        );
        ensure!(
            self.password.is_none() || self.password_hash.is_none(),
            "give password or password_hash, not both"
        );
        match (self.name == ANONYMOUS, has_credentials) {
            (true, true) => bail!("it stands for callers without credentials, so it takes none"),
            (false, false) => bail!("it needs a password, password_hash or token"),
            _ => {}
        }
        if let Some(hash) = self.password_hash.as_ref().map(Secret::expose) {
            let argon2 = PasswordHash::new(hash).is_ok_and(|hash| {
                hash.algorithm.as_str().starts_with("argon2") && hash.hash.is_some()
            });
            ensure!(
                argon2 || hash.parse::<bcrypt::HashParts>().is_ok(),
                "password_hash is not an Argon2 or bcrypt hash"
            );
        }
        Ok(())
    }
}

/// Takes tens of milliseconds, by design.
pub(super) fn matches_hash(password: &[u8], hash: &Secret) -> bool {
    match PasswordHash::new(hash.expose()) {
        Ok(hash) if hash.algorithm.as_str().starts_with("argon2") => {
            Argon2::default().verify_password(password, &hash).is_ok()
        }
        _ => bcrypt::verify(password, hash.expose()).unwrap_or(false),
    }
}

/// Compares digests, so that the time taken shows neither the secret's length nor how much of it matched.
pub(super) fn matches_secret(given: &[u8], secret: Option<&Secret>) -> bool {
    secret.is_some_and(|secret| {
        Sha256::digest(given).as_slice().ct_eq(&Sha256::digest(secret.expose())).into()
    })
}
