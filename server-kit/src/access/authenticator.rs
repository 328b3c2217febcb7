//! Checks credentials against the server's users and its provider. Verdicts are cached, since a password hash takes
//! tens of milliseconds.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode};
use muster_net::{Credentials, Dialer, PeerIdentity};
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use super::{
    Caller, Guesses, User,
    caller::Identity,
    directory::{Account, Directory, Members},
    oidc::{OidcSettings, Provider},
    user::{digest, matches_hash, matches_secret},
};
use crate::HttpError;

const MAX_CACHED_VERDICTS: usize = 16_384;
/// Hashing one password at a time leaves the other cores free to serve authenticated callers.
const MAX_CONCURRENT_HASHES: usize = 1;
const GUESSES_PER_SECOND: u64 = 4;

/// Turns an `Authorization` header into an identity.
#[derive(Debug)]
pub(crate) struct Authenticator {
    current: RwLock<Arc<Current>>,
    provider: Option<Provider>,
    guesses: Guesses,
    hashing: Arc<Semaphore>,
}

/// What a reload replaces.
#[derive(Debug)]
struct Current {
    directory: Directory,
    /// Keyed by the digest of the header. A client that repeats an old password therefore counts as one guess.
    verdicts: Cache<[u8; 32], Option<Arc<Identity>>>,
}

impl Current {
    fn new(directory: Directory) -> Arc<Self> {
        let room = if directory.accounts.is_empty() { 0 } else { MAX_CACHED_VERDICTS };
        Arc::new(Self { directory, verdicts: Cache::new(room) })
    }
}

impl Authenticator {
    /// `dialer` connects to the provider, if `oidc` names one.
    pub(crate) fn new(
        members: Members,
        oidc: &OidcSettings,
        dialer: Dialer,
    ) -> anyhow::Result<Self> {
        Self::of(members, Provider::new(oidc, dialer)?)
    }

    fn of(members: Members, provider: Option<Provider>) -> anyhow::Result<Self> {
        Ok(Self {
            current: RwLock::new(Current::new(Directory::new(members, None)?)),
            provider,
            guesses: Guesses::per_second(GUESSES_PER_SECOND),
            hashing: Arc::new(Semaphore::new(MAX_CONCURRENT_HASHES)),
        })
    }

    /// Takes these users and groups, and says whether they differ. An error changes nothing.
    pub(crate) fn reload(&self, members: Members) -> anyhow::Result<bool> {
        let earlier = self.current();
        let directory = Directory::new(members, Some(&earlier.directory))?;
        if directory.is_like(&earlier.directory) {
            return Ok(false);
        }
        let next = Current::new(directory);
        // First, so that a client whose stream ends is judged by the new one.
        *self.current.write() = next.clone();
        earlier.directory.retire(&next.directory);
        Ok(true)
    }

    fn current(&self) -> Arc<Current> {
        self.current.read().clone()
    }

    fn has_users(&self, directory: &Directory) -> bool {
        !directory.accounts.is_empty() || self.provider.is_some()
    }

    /// Who a caller is that has sent no `Authorization` header.
    pub(crate) fn by_certificate(&self, shown: Option<&PeerIdentity>) -> Arc<Identity> {
        self.current.read().directory.by_certificate(shown)
    }

    /// Who sent `header`. Concurrent callers with the same credentials share one check.
    pub(crate) async fn identify(
        &self,
        header: &HeaderValue,
        from: IpAddr,
    ) -> Result<Arc<Identity>, HttpError> {
        let current = self.current();
        let directory = &current.directory;
        if !self.has_users(directory) {
            return Ok(directory.anonymous.clone());
        }
        let (scheme, value) =
            header.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        let identity = match scheme {
            _ if scheme.eq_ignore_ascii_case("bearer") => {
                self.bearer(directory, value.trim()).await
            }
            _ if scheme.eq_ignore_ascii_case("basic") => {
                self.basic(&current, value.trim(), from).await
            }
            _ => Err(wrong()),
        };
        identity
            .or_else(|refusal| directory.open.then(|| directory.anonymous.clone()).ok_or(refusal))
    }

    async fn bearer(&self, directory: &Directory, token: &str) -> Result<Arc<Identity>, HttpError> {
        if let Some(identity) = directory.bearers.get(&digest(token)) {
            return Ok(identity.clone());
        }
        let provider = self.provider.as_ref().filter(|_| token.contains('.')).ok_or_else(wrong)?;
        // Boxed, since it is rare and would make every request's future larger.
        Ok(Arc::new(directory.identity_of(Box::pin(provider.verify(token)).await?)))
    }

    async fn basic(
        &self,
        Current { directory, verdicts }: &Current,
        encoded: &str,
        from: IpAddr,
    ) -> Result<Arc<Identity>, HttpError> {
        let key = digest(encoded);
        let verdict = match verdicts.get(&key) {
            Some(verdict) => verdict,
            None => {
                Box::pin(verdicts.get_or_insert_async(&key, self.check(directory, encoded, from)))
                    .await?
            }
        };
        let identity = verdict.ok_or_else(wrong)?;
        self.guesses.may_answer(&identity.name, from)?;
        Ok(identity)
    }

    /// Failures that need no hash are returned as errors, which are not cached, so made-up names cannot fill the cache.
    async fn check(
        &self,
        directory: &Directory,
        encoded: &str,
        from: IpAddr,
    ) -> Result<Option<Arc<Identity>>, HttpError> {
        let pair = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let name = parts.next().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default();
        let (account, password) =
            directory.accounts.get(name).zip(parts.next()).ok_or_else(wrong)?;
        self.guesses.begin(name, from)?;
        let identity = self.matching(account, password).await;
        match identity {
            Some(_) => self.guesses.proven(name, from),
            None => tracing::warn!(user = name, address = %from, "a caller gave a wrong password"),
        }
        Ok(identity)
    }

    async fn matching(&self, account: &Account, password: &[u8]) -> Option<Arc<Identity>> {
        let plain = account.passwords.iter().find(|(secret, _)| matches_secret(password, secret));
        if plain.is_some() || account.hashes.is_empty() {
            return plain.map(|(_, identity)| identity.clone());
        }
        let _lock = account.hash_lock.lock().await;
        let permit = self.hashing.clone().acquire_owned().await;
        let (hashes, password) = (account.hashes.clone(), password.to_vec());
        let hashing = move || {
            // The blocking task owns the permit, since it keeps running even if the caller disconnects.
            let _permit = permit;
            hashes.into_iter().find(|(hash, _)| matches_hash(&password, hash))
        };
        Some(tokio::task::spawn_blocking(hashing).await.ok()??.1)
    }
}

fn wrong() -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, "the user name, password or token is wrong")
}

/// A server's users as they are now, which a reload of its settings may change. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Users(pub(crate) Arc<Authenticator>);

impl Users {
    /// One user, apart from the server's own. Fails if its name or its password is not valid.
    pub fn only(user: User) -> anyhow::Result<Self> {
        let members = Members { users: vec![user], ..Members::default() };
        Ok(Self(Arc::new(Authenticator::of(members, None)?)))
    }

    /// Checks an `Authorization` header from this address. The error is 401, or 429 after too many wrong passwords.
    pub async fn verify(&self, header: &HeaderValue, from: IpAddr) -> Result<(), HttpError> {
        self.named(header, from).await.map(drop)
    }

    /// The user or person who has these credentials. The error is 403 for a person in no known group, and 503 if the
    /// provider's keys cannot be read.
    ///
    /// All checks made here count as coming from one address, so a form must limit each visitor with its own, stricter
    /// [`Guesses`]. Otherwise one visitor could lock the others out.
    pub async fn find(&self, credentials: &Credentials) -> Result<Caller, HttpError> {
        self.named(credentials.header(), Ipv4Addr::UNSPECIFIED.into()).await
    }

    /// A caller without credentials, for checking what such callers may do.
    pub fn anonymous(&self) -> Caller {
        let identity = self.0.current.read().directory.anonymous.clone();
        Caller::new(identity, (Ipv4Addr::UNSPECIFIED, 0).into())
    }

    /// Whether there is anyone to sign in as.
    pub fn exist(&self) -> bool {
        self.0.has_users(&self.0.current.read().directory)
    }

    /// Whether a visitor without credentials is let in.
    pub fn admit_anonymous(&self) -> bool {
        self.anonymous().require_admission().is_ok()
    }

    /// Each user and each group with its grants, and a number that changes whenever they do.
    pub fn holders(&self) -> (Arc<[Caller]>, u64) {
        let directory = &self.0.current.read().directory;
        (directory.holders.clone(), directory.generation)
    }

    async fn named(&self, header: &HeaderValue, from: IpAddr) -> Result<Caller, HttpError> {
        let caller = Caller::new(self.0.identify(header, from).await?, (from, 0).into());
        if caller.is_anonymous() {
            return Err(wrong());
        }
        caller.require_admission()?;
        Ok(caller)
    }
}
