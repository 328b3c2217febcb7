//! Logins through a provider. A session lives in the browser's sealed cookies, so servers share keys and no store.

mod client;
mod cookies;
mod sealing;
mod session;

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use jsonwebtoken::get_current_timestamp;
use muster_net::{Dialer, Secret, cause::WithCauses};
use quick_cache::{UnitWeighter, sync::Cache};
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::Instant};

pub use self::{
    client::Registration,
    cookies::CookieJar,
    sealing::{SessionKeys, ShortKey},
};
use self::{
    client::{Attempt, Client},
    session::Session,
};
use crate::{error::Error, principal::Principal};

const SESSION: &str = "session";
/// A cookie for each login under way, as from several tabs. There are few, so that they cannot fill a request's head.
const ATTEMPTS: [&str; 4] = ["login-1", "login-2", "login-3", "login-4"];
const ATTEMPT_LIFETIME: Duration = Duration::from_mins(30);
const MAX_RETURN_BYTES: usize = 1500;
const MAX_RENEWED: u64 = 10_000;
const MAX_ENDED: u64 = 100_000;
/// After a renewal has failed, the requests that waited for it are refused without another try.
const PAUSE: Duration = Duration::from_secs(1);

/// A browser's present login.
#[derive(Clone, Debug)]
pub struct Login {
    /// The same through every renewal, and on every server.
    pub id: Secret,
    /// How long ago the user logged in.
    pub age: Duration,
    /// The user.
    pub principal: Principal,
    /// The id of the [`Registration`] that the user logged in with.
    pub registration: String,
    /// The user's access token.
    pub access_token: Secret,
}

/// Begins, resumes and ends browsers' sessions. Each method leaves the cookies to set in the request's [`CookieJar`].
#[derive(Debug)]
pub struct Sessions {
    clients: Vec<Arc<Client>>,
    keys: Arc<SessionKeys>,
    idle_timeout: Duration,
    /// By the session's id. A refresh token may work only once, so requests with the same old cookies share a renewal.
    renewals: Cache<String, Arc<Mutex<Renewal>>>,
    /// The ids of sessions that are over. Other processes learn that only at the next renewal.
    ended: Arc<Cache<String, ()>>,
}

#[derive(Default)]
struct Renewal {
    latest: Option<Session>,
    failed_at: Option<Instant>,
}

impl Renewal {
    fn newer(&self, shown: Session) -> Session {
        self.latest.clone().filter(|latest| latest.due >= shown.due).unwrap_or(shown)
    }
}

/// A login under way, as its cookie holds it.
#[derive(Deserialize, Serialize)]
struct Pending {
    client: String,
    attempt: Attempt,
    return_to: Option<String>,
    expiry: u64,
}

impl Sessions {
    /// A session ends if it goes unused for `idle_timeout` after its renewal was due.
    pub fn new(
        registrations: Vec<Registration>,
        keys: Arc<SessionKeys>,
        idle_timeout: Duration,
        dialer: &Dialer,
    ) -> Self {
        let client = |registration| Arc::new(Client::new(registration, dialer.clone()));
        Self {
            clients: registrations.into_iter().map(client).collect(),
            keys,
            idle_timeout,
            renewals: Cache::with_weighter(1, MAX_RENEWED, UnitWeighter),
            ended: Arc::new(Cache::with_weighter(1, MAX_ENDED, UnitWeighter)),
        }
    }

    /// Returns the URL at which the browser logs in. The provider then sends it to `redirect_uri`.
    ///
    /// `return_to` comes back from [`finish`](Self::finish), but only if it is a path on this site.
    pub async fn begin(
        &self,
        registration: &str,
        redirect_uri: &str,
        return_to: Option<&str>,
        jar: &mut CookieJar,
    ) -> Result<String, Error> {
        let client = self.clients.iter().find(|client| client.registration.id == registration);
        let client = client.ok_or(Error::Invalid("there is no such registration"))?;
        let (url, attempt) = client.begin(redirect_uri).await?;
        let pending = Pending {
            client: client.identity.clone(),
            attempt,
            return_to: return_to.filter(|it| is_own_path(it)).map(str::to_owned),
            expiry: get_current_timestamp() + ATTEMPT_LIFETIME.as_secs(),
        };
        // A free cookie if there is one, and otherwise the oldest.
        let expiry = |name: &&str| self.pending(name, jar).map(|pending| pending.expiry);
        let name = ATTEMPTS.into_iter().min_by_key(expiry).unwrap_or(ATTEMPTS[0]);
        jar.set(name, &self.keys.seal(name, &pending), Some(ATTEMPT_LIFETIME));
        Ok(url)
    }

    /// Starts a session from the request with which the provider sent the browser back. Returns the path to go on to.
    pub async fn finish(
        &self,
        path: &str,
        query: &str,
        from: IpAddr,
        jar: &mut CookieJar,
    ) -> Result<Option<String>, Error> {
        const UNKNOWN: Error = Error::Invalid("this browser began no such login, or took too long");
        let answer: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let state = answer.get("state").ok_or(UNKNOWN)?;
        let with_state =
            |name| Some((name, self.pending(name, jar).filter(|it| it.attempt.state == *state)?));
        let (name, pending) = ATTEMPTS.into_iter().find_map(with_state).ok_or(UNKNOWN)?;
        jar.remove(name);
        let client = self.client(&pending.client).ok_or(UNKNOWN)?;

        // Otherwise one provider could have the browser log in at another, and be sent that one's code. A proxy may
        // have changed the start of the path.
        let expected = pending.attempt.redirect_uri.url().path();
        let issuers = answer.get("iss").zip(client.registration.issuer.as_ref());
        if path.rsplit('/').next() != expected.rsplit('/').next()
            || issuers.is_some_and(|(named, own)| named != own)
        {
            return Err(Error::Invalid("the answer is from another provider"));
        }
        let Some(code) = answer.get("code") else {
            let error = answer.get("error").map_or("it gave no code", |error| error);
            return Err(Error::Refused(error.chars().take(100).collect()));
        };
        let session = client.finish(pending.attempt, code, from).await?;
        jar.set_split(SESSION, &self.keys.seal(SESSION, &session))?;
        Ok(pending.return_to)
    }

    /// The login in a request's cookies, which is renewed if that is due. It fails only if the provider is unavailable.
    pub async fn resume(&self, jar: &mut CookieJar) -> Result<Option<Login>, Error> {
        let Some((client, mut session)) = self.session(jar) else { return Ok(None) };
        let is_due = get_current_timestamp() >= session.due;
        if is_due || self.ended.contains_key(&session.id) {
            let renewed = self.renew(client, session).await?;
            let saved =
                renewed.filter(|it| jar.set_split(SESSION, &self.keys.seal(SESSION, it)).is_ok());
            let Some(saved) = saved else {
                jar.remove_split(SESSION, 0);
                return Ok(None);
            };
            session = saved;
        }
        Ok(Some(Login {
            principal: client.principal(&session),
            registration: client.registration.id.clone(),
            access_token: session.access_token.into(),
            id: session.id.into(),
            age: Duration::from_secs(get_current_timestamp().saturating_sub(session.started)),
        }))
    }

    /// The [`Login::id`] in a request's cookies, whether or not that login still holds.
    pub fn id(&self, jar: &CookieJar) -> Option<Secret> {
        self.session(jar).map(|(_, session)| session.id.into())
    }

    /// Logs the browser out. If it is to log out at the provider too, returns the URL for that, which leads `afterwards`.
    pub async fn end(&self, jar: &mut CookieJar, afterwards: Option<&str>) -> Option<String> {
        jar.remove_split(SESSION, 0);
        let (client, shown) = self.session(jar)?;
        self.ended.insert(shown.id.clone(), ());
        let (renewal, revoking) = (self.renewal(&shown.id), client.clone());
        // In a task, since a browser need not wait for the answer.
        let revoked = tokio::spawn(async move {
            let session = renewal.lock().await.newer(shown);
            if let Err(error) = revoking.revoke(&session).await {
                let cause = WithCauses(&error);
                tracing::warn!(
                    "a session was not revoked, so other processes may accept copies of it: {cause}"
                );
            }
            session
        });
        let session = revoked.await.ok()?;
        client.logout_url(&session, afterwards?).await
    }

    /// `None` if the session is over.
    async fn renew(&self, client: &Arc<Client>, shown: Session) -> Result<Option<Session>, Error> {
        let mut renewal = self.renewal(&shown.id).lock_owned().await;
        // The cookies' own age counts, so that a stale copy does not live on through its owner's renewals.
        let now = get_current_timestamp();
        let is_idle = now > shown.due.saturating_add(self.idle_timeout.as_secs());
        if is_idle || self.ended.contains_key(&shown.id) {
            return Ok(None);
        }
        let session = renewal.newer(shown);
        if now < session.due {
            return Ok(Some(session));
        }
        if renewal.failed_at.is_some_and(|failed| failed.elapsed() < PAUSE) {
            return Err(Error::unavailable("the provider", "a renewal failed a moment ago"));
        }
        let (client, ended) = (client.clone(), self.ended.clone());
        // In a task, so that the new refresh token is kept even if the browser goes away.
        let renewing = tokio::spawn(async move {
            let id = session.id.clone();
            match client.renew(session).await {
                Ok(session) => Ok(Some(renewal.latest.insert(session).clone())),
                Err(error @ Error::Unavailable { .. }) => {
                    renewal.failed_at = Some(Instant::now());
                    Err(error)
                }
                Err(error) => {
                    tracing::info!("a session has ended: {error}");
                    ended.insert(id, ());
                    Ok(None)
                }
            }
        });
        renewing.await.map_err(|error| Error::unavailable("the provider", error))?
    }

    fn renewal(&self, id: &str) -> Arc<Mutex<Renewal>> {
        let Ok(renewal) = self
            .renewals
            .get_or_insert_with(id, || Ok::<_, std::convert::Infallible>(Arc::default()));
        renewal
    }

    fn client(&self, identity: &str) -> Option<&Arc<Client>> {
        self.clients.iter().find(|client| client.identity == identity)
    }

    fn session(&self, jar: &CookieJar) -> Option<(&Arc<Client>, Session)> {
        let session: Session = self.keys.open(SESSION, &jar.get_split(SESSION)?)?;
        Some((self.client(&session.client)?, session))
    }

    fn pending(&self, name: &str, jar: &CookieJar) -> Option<Pending> {
        let pending: Pending = self.keys.open(name, jar.get(name)?)?;
        (get_current_timestamp() < pending.expiry).then_some(pending)
    }
}

/// Browsers read `//host` and `/\host` as another site, and first drop any tabs and line breaks.
fn is_own_path(text: &str) -> bool {
    let is_plain = text.len() <= MAX_RETURN_BYTES && text.bytes().all(|it| it.is_ascii_graphic());
    is_plain && text.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
}

#[cfg(test)]
mod tests;
