//! Who is visiting. A session lives in memory, and holds the credentials that its user signed in with. That of a
//! provider's sign-in is only a cache, which any dashboard can make again from the browser's cookies.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderValue, header::COOKIE};
use muster_net::{Credentials, Secret};
use muster_server_kit::{Server, Users};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    Settings,
    feed::{cache::FeedCache, fleet::WholeFleet},
    upstream::{Links, Upstream, Upstreams},
};

/// Past this many, a user's oldest session ends.
const MAX_SESSIONS_PER_USER: usize = 64;
/// How many sign-ins through the provider have a session here at once, and how long one that is not used keeps it.
const MAX_LOGINS: usize = 1024;
const LOGIN_IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub(crate) struct Visitor {
    /// `None` for one who has not signed in.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) feeds: Arc<FeedCache>,
    /// Whether the visitor may ask to see a secret.
    pub(crate) may_reveal: bool,
    /// Whether the visitor has not signed in, and there is someone to sign in as.
    pub(crate) may_sign_in: bool,
    /// Whether an open page has to keep a provider's sign-in alive.
    pub(crate) needs_renewal: bool,
}

impl Visitor {
    fn named(name: &str, feeds: Arc<FeedCache>, needs_renewal: bool) -> Self {
        Self { name: Some(name.into()), feeds, may_reveal: true, may_sign_in: false, needs_renewal }
    }
}

/// Who knew a session's credentials when it began. The session ends when they no longer do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Voucher {
    Dashboard,
    Server(Upstream),
}

struct Session {
    visitor: Visitor,
    voucher: Voucher,
    /// When it began or, for a provider's sign-in, was last used.
    since: Instant,
    lifetime: Duration,
}

impl Session {
    fn is_valid(&self) -> bool {
        self.since.elapsed() < self.lifetime
    }

    fn credentials(&self) -> Option<Credentials> {
        self.visitor.feeds.links.credentials()
    }
}

pub(crate) struct Sessions {
    sessions: Mutex<HashMap<String, Session>>,
    upstreams: Arc<Upstreams>,
    users: Users,
    /// The feeds of visitors who have not signed in.
    pub(crate) anonymous: Arc<FeedCache>,
    /// For each kind of server, whether it last said that it has users.
    pub(crate) has_users: [AtomicBool; Upstream::ALL.len()],
    /// The feeds for the dashboard's own credentials. They follow the fleet from start-up, so that a visitor with the
    /// same credentials finds the log of changes already filled.
    own: Arc<FeedCache>,
    /// Whether only people on this machine can reach the dashboard.
    is_private: bool,
    lifetime: Duration,
    /// Has the port in it, since browsers share cookies among a host's ports.
    cookie_name: String,
    cookie_flags: &'static str,
}

impl Sessions {
    pub(crate) fn new(settings: &Settings, server: &Server, upstreams: &Arc<Upstreams>) -> Self {
        let feeds = |credentials| FeedCache::new(Links::new(upstreams.clone(), credentials));
        let in_url = settings.server.registry.first().and_then(|url| url.credentials());
        let own = feeds(in_url.or(server.credentials()).cloned());
        own.follow(WholeFleet);
        let common = &settings.server;
        let is_shared = common.advertise.is_some() || common.allow_anonymous;
        Self {
            sessions: Mutex::default(),
            upstreams: upstreams.clone(),
            users: server.users(),
            anonymous: if own.links.credentials().is_none() { own.clone() } else { feeds(None) },
            has_users: Default::default(),
            own,
            is_private: server.local_addr().ip().is_loopback() && !is_shared,
            lifetime: settings.own.session_lifetime,
            cookie_name: format!("muster-session-{}", server.local_addr().port()),
            cookie_flags: match server.url().address().is_secure() {
                true => "HttpOnly; SameSite=Lax; Secure",
                false => "HttpOnly; SameSite=Lax",
            },
        }
    }

    /// The sender of a request, unless it has to sign in first.
    pub(crate) fn visitor(&self, headers: &HeaderMap) -> Option<Visitor> {
        let sessions = self.sessions.lock();
        let session = self.ids(headers).filter_map(|id| sessions.get(id)).find(|it| it.is_valid());
        session.map(|session| session.visitor.clone()).or_else(|| self.stranger())
    }

    fn stranger(&self) -> Option<Visitor> {
        self.users.admit_anonymous().then(|| Visitor {
            name: None,
            feeds: self.anonymous.clone(),
            // A shared dashboard may be the only way into servers that need no login, so it must not show secrets to
            // everyone.
            may_reveal: self.is_private && self.users.holders().0.is_empty(),
            may_sign_in: self.users.exist() || self.has_users.iter().any(|it| it.load(Relaxed)),
            needs_renewal: false,
        })
    }

    /// Starts a session, and returns its `Set-Cookie` value.
    ///
    /// The request's own session ends. The browser is about to lose that cookie, and could never sign it out.
    pub(crate) fn start(
        &self,
        name: &str,
        links: Links,
        voucher: Voucher,
        headers: &HeaderMap,
    ) -> String {
        let (mut sessions, credentials) = (self.sessions.lock(), links.credentials());
        let siblings = || {
            let sessions = sessions.iter().filter(|(_, it)| !it.visitor.needs_renewal);
            sessions.filter(|(_, it)| it.credentials() == credentials)
        };
        let count = siblings().count();
        let oldest = siblings().min_by_key(|(_, session)| session.since);
        let feeds = match oldest.map(|(id, session)| (id.clone(), session.visitor.feeds.clone())) {
            Some((oldest, feeds)) => {
                if count >= MAX_SESSIONS_PER_USER {
                    sessions.remove(&oldest);
                }
                feeds
            }
            None if self.own.links.credentials() == credentials => self.own.clone(),
            None => FeedCache::new(links),
        };
        self.ids(headers).for_each(|id| drop(sessions.remove(id)));
        let (id, visitor) = (Uuid::new_v4().to_string(), Visitor::named(name, feeds, false));
        let cookie = self.cookie(&id, self.lifetime);
        let session = Session { visitor, voucher, since: Instant::now(), lifetime: self.lifetime };
        sessions.insert(id, session);
        cookie
    }

    /// Gives a provider's sign-in a session with its present token, which lasts for `left` at most, and adds that
    /// session's cookie to the request. The browser never sees that cookie.
    pub(crate) fn resume_login(
        &self,
        id: &Secret,
        name: &str,
        token: Credentials,
        left: Duration,
        headers: &mut HeaderMap,
    ) {
        let (mut sessions, id) = (self.sessions.lock(), id.expose());
        let feeds = sessions.remove(id).map(|session| session.visitor.feeds).unwrap_or_else(|| {
            let logins = || sessions.iter().filter(|(_, it)| it.visitor.needs_renewal);
            let idlest = logins().min_by_key(|(_, it)| it.since).map(|(id, _)| id.clone());
            if let Some(idlest) = idlest.filter(|_| logins().count() >= MAX_LOGINS) {
                sessions.remove(&idlest);
            }
            FeedCache::new(Links::new(self.upstreams.clone(), None))
        });
        if feeds.links.renew(token.clone()).is_some_and(|earlier| earlier != token) {
            tracing::debug!(user = name, "renewed a sign-in");
        }
        let (visitor, lifetime) = (Visitor::named(name, feeds, true), left.min(LOGIN_IDLE_TIMEOUT));
        let session =
            Session { visitor, voucher: Voucher::Dashboard, since: Instant::now(), lifetime };
        sessions.insert(id.to_owned(), session);
        if let Ok(cookie) = HeaderValue::try_from(format!("{}={id}", self.cookie_name)) {
            headers.append(COOKIE, cookie);
        }
    }

    pub(crate) fn end_login(&self, id: &Secret) {
        self.sessions.lock().remove(id.expose());
    }

    /// Ends the request's session, and returns the `Set-Cookie` value that makes the browser forget it.
    pub(crate) fn end(&self, headers: &HeaderMap) -> String {
        for id in self.ids(headers) {
            self.sessions.lock().remove(id);
        }
        self.cookie("", Duration::ZERO)
    }

    /// The connections of each user who has a session, and who vouched for that user.
    pub(crate) fn vouched(&self) -> Vec<(Arc<Links>, Voucher)> {
        let sessions = self.sessions.lock();
        let all = sessions.values().map(|it| (&it.visitor.feeds.links, it.voucher));
        let distinct: HashMap<_, _> = all.map(|it| (Arc::as_ptr(it.0), it)).collect();
        distinct.into_values().map(|(links, voucher)| (links.clone(), voucher)).collect()
    }

    /// Ends every session that has these credentials.
    pub(crate) fn revoke(&self, credentials: &Credentials) {
        self.sessions.lock().retain(|_, it| it.credentials().as_ref() != Some(credentials));
    }

    /// Drops the sessions that are over, and the feeds that nobody reads.
    pub(crate) fn sweep(&self) {
        self.own.follow(WholeFleet);
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, session| session.is_valid());
        let feeds = sessions.values().map(|session| &session.visitor.feeds);
        feeds.chain([&self.own, &self.anonymous]).for_each(|feeds| feeds.sweep());
    }

    fn ids<'a>(&self, headers: &'a HeaderMap) -> impl Iterator<Item = &'a str> {
        let lines = headers
            .get_all(COOKIE)
            .into_iter()
            .filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let cookies = lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
        cookies.filter(|(name, _)| name.trim() == self.cookie_name).map(|(_, id)| id)
    }

    /// With no `Path`, the cookie covers the folder of the form's URL, which is the dashboard's prefix.
    fn cookie(&self, value: &str, lifetime: Duration) -> String {
        format!(
            "{}={value}; Max-Age={}; {}",
            self.cookie_name,
            lifetime.as_secs(),
            self.cookie_flags
        )
    }
}
