use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode};
use muster_sdk::net::Credentials;
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::{
    Grants, User,
    caller::Identity,
    user::{ANONYMOUS, matches_hash, matches_secret},
};
use crate::{HttpError, ServerSettings};

const REMEMBERED_CREDENTIALS: usize = 16_384;
/// One at a time leaves the other cores to callers who are already known.
const HASHES_AT_ONCE: usize = 1;
const HASHES_WAITING: usize = 256;

/// Turns an `Authorization` header into an identity.
#[derive(Debug)]
pub(crate) struct Authenticator {
    users: HashMap<String, (User, Arc<Identity>)>,
    /// By the digest of the token, so that the time a look-up takes says nothing of any token.
    bearers: HashMap<[u8; 32], Arc<Identity>>,
    /// Who a caller without credentials is.
    anonymous: Arc<Identity>,
    /// Everyone has every grant, so wrong credentials are no reason to refuse.
    open: bool,
    /// Verdicts, by the digest of the header, so that no hash is computed twice.
    verdicts: Cache<[u8; 32], Option<Arc<Identity>>>,
    hashing: Arc<Semaphore>,
    waiting_to_hash: Semaphore,
}

impl Authenticator {
    pub(crate) fn new(settings: &ServerSettings) -> anyhow::Result<Self> {
        let administrator = settings.administrator()?.map(|(name, password)| User {
            name: name.to_owned(),
            password: Some(password.clone()),
            admin: true,
            ..User::default()
        });
        let mut users = HashMap::<String, (User, Arc<Identity>)>::new();
        let mut bearers = HashMap::new();
        for user in administrator.into_iter().chain(settings.users.iter().cloned()) {
            let name = user.name.clone();
            user.validate().with_context(|| format!("the user {name:?}"))?;
            let grants = if user.admin || settings.allow_anonymous {
                Grants::everything()
            } else {
                user.grants.clone()
            };
            let identity = Arc::new(Identity { name: name.clone(), grants, admitted: true });
            if let Some(token) = &user.token {
                let other = bearers.insert(digest(token.expose()), identity.clone());
                ensure!(other.is_none(), "the user {name:?} has another user's token");
            }
            ensure!(
                users.insert(name.clone(), (user, identity)).is_none(),
                "there are two users called {name:?}"
            );
        }
        let open = settings.allow_anonymous || users.is_empty();
        let anonymous =
            users.remove(ANONYMOUS).map(|(_, identity)| identity).unwrap_or_else(|| {
                let grants = if open { Grants::everything() } else { Grants::default() };
                Arc::new(Identity { name: ANONYMOUS.to_owned(), grants, admitted: open })
            });
        Ok(Self {
            verdicts: Cache::new(if users.is_empty() { 0 } else { REMEMBERED_CREDENTIALS }),
            users,
            bearers,
            anonymous,
            open,
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
            waiting_to_hash: Semaphore::new(HASHES_WAITING),
        })
    }

    pub(crate) fn anonymous(&self) -> super::Caller {
        super::Caller::new(self.anonymous.clone(), ([0, 0, 0, 0], 0).into())
    }

    /// The identity, if it is known without work: nearly always.
    pub(crate) fn recognise(
        &self,
        header: Option<&HeaderValue>,
    ) -> Option<Result<Arc<Identity>, HttpError>> {
        match header {
            Some(header) if !self.users.is_empty() => {
                self.verdicts.get(&digest(header)).map(|verdict| self.judge(verdict))
            }
            _ => Some(Ok(self.anonymous.clone())),
        }
    }

    /// Checks credentials that [`recognise`](Self::recognise) did not know. Callers with the same ones share the work.
    pub(crate) async fn verify(&self, header: &HeaderValue) -> Result<Arc<Identity>, HttpError> {
        let verdict =
            self.verdicts.get_or_insert_async(&digest(header), self.find_user(header)).await?;
        self.judge(verdict)
    }

    fn judge(&self, verdict: Option<Arc<Identity>>) -> Result<Arc<Identity>, HttpError> {
        let identity = verdict.or_else(|| self.open.then(|| self.anonymous.clone()));
        identity.ok_or_else(|| {
            HttpError::new(StatusCode::UNAUTHORIZED, "the user name, password or token is wrong")
        })
    }

    async fn find_user(&self, header: &HeaderValue) -> Result<Option<Arc<Identity>>, HttpError> {
        let (scheme, value) =
            header.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") {
            return Ok(self.bearers.get(&digest(value.trim())).cloned());
        }
        let pair = BASE64_STANDARD
            .decode(value.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
            .unwrap_or_default();
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let user = parts.next().and_then(|name| self.users.get(str::from_utf8(name).ok()?));
        let (Some((user, identity)), Some(password)) = (user, parts.next()) else {
            return Ok(None);
        };
        let matches = match user.password_hash.clone() {
            Some(hash) => {
                let password = password.to_vec();
                self.run_hash(move || matches_hash(&password, &hash)).await?
            }
            None => matches_secret(password, user.password.as_ref()),
        };
        if !matches {
            tracing::warn!(user = user.name, "a caller gave a wrong password");
        }
        Ok(matches.then(|| identity.clone()))
    }

    async fn run_hash(
        &self,
        check: impl FnOnce() -> bool + Send + 'static,
    ) -> Result<bool, HttpError> {
        let busy = || {
            HttpError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many passwords are waiting to be checked; try again",
            )
        };
        let _waiting = self.waiting_to_hash.try_acquire().map_err(|_| busy())?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(|_| busy())?;
        // The turn goes with the work, which carries on even if its caller hangs up.
        tokio::task::spawn_blocking(move || (check(), turn).0).await.map_err(|_| busy())
    }
}

/// A server's users, for credentials that arrive in a form rather than in a header.
#[derive(Clone, Debug)]
pub struct Users(pub(crate) Arc<Authenticator>);

impl Users {
    /// Whether a visitor without credentials is let in.
    pub fn admit_anonymous(&self) -> bool {
        self.0.anonymous.admitted
    }

    /// Whether these are the credentials of a named user.
    pub async fn include(&self, credentials: &Credentials) -> bool {
        self.0.verify(credentials.header()).await.is_ok_and(|identity| identity.name != ANONYMOUS)
    }
}

fn digest(secret: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(secret).into()
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_password_past_those_that_wait_is_refused_until_they_are_checked() {
        let authenticator = Authenticator::new(&ServerSettings::default()).unwrap();
        let busy = authenticator.hashing.acquire().await.unwrap();
        let check = || Box::pin(authenticator.run_hash(|| true));
        let mut waiting = Vec::from_iter((0..HASHES_WAITING).map(|_| check()));
        assert!(waiting.iter_mut().all(|check| check.now_or_never().is_none()));
        assert!(check().now_or_never().unwrap().is_err());
        drop(busy);
        assert!(join_all(waiting).await.into_iter().all(|verdict| verdict.unwrap()));
        assert!(check().await.unwrap());
    }
}
