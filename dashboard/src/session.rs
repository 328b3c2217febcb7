//! Who is visiting. A session lives in memory, and holds the credentials that its user signed in with.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, header::COOKIE};
use muster_server_kit::Server;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    Settings,
    feed::{cache::FeedCache, fleet::WholeFleet},
    upstream::{Links, Upstreams},
};

/// Past this many, a user's oldest session ends.
const MAX_SESSIONS_PER_USER: usize = 64;

#[derive(Clone)]
pub(crate) struct Visitor {
    /// `None` for one who has not signed in.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) feeds: Arc<FeedCache>,
    /// Whether the visitor may ask to see a secret.
    pub(crate) may_reveal: bool,
}

struct Session {
    visitor: Visitor,
    started: Instant,
}

pub(crate) struct Sessions {
    sessions: Mutex<HashMap<Uuid, Session>>,
    anonymous: Option<Visitor>,
    /// The feeds for the dashboard's own credentials. They follow the fleet from start-up, so that a visitor with the
    /// same credentials finds the log of changes already filled.
    own: Arc<FeedCache>,
    lifetime: Duration,
    /// Has the port in it, since browsers share cookies among a host's ports.
    cookie_name: String,
    cookie_flags: &'static str,
}

impl Sessions {
    pub(crate) fn new(
        settings: &Settings,
        server: &Server,
        upstreams: &Arc<Upstreams>,
        admit_anonymous: bool,
    ) -> Self {
        let feeds = |credentials| FeedCache::new(Links::new(upstreams.clone(), credentials));
        let in_url = settings.server.registry.first().and_then(|url| url.credentials());
        let own = feeds(in_url.or(server.credentials()).cloned());
        own.follow(WholeFleet);
        let anonymous = if own.links.credentials.is_none() { own.clone() } else { feeds(None) };
        // A shared dashboard may be the only way into servers that need no login, so it must not show secrets to
        // everyone.
        let common = &settings.server;
        let is_shared =
            common.advertise.is_some() || common.allow_anonymous || !common.users.is_empty();
        let may_reveal = server.local_addr().ip().is_loopback() && !is_shared;
        Self {
            sessions: Mutex::default(),
            anonymous: admit_anonymous.then_some(Visitor {
                name: None,
                feeds: anonymous,
                may_reveal,
            }),
            own,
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
        let session =
            self.ids(headers).filter_map(|id| sessions.get(&id)).find(|it| self.is_valid(it));
        session.map(|session| &session.visitor).or(self.anonymous.as_ref()).cloned()
    }

    /// Starts a session, and returns its `Set-Cookie` value.
    ///
    /// The request's own session ends. The browser is about to lose that cookie, and could never sign it out.
    pub(crate) fn start(&self, name: &str, links: Links, headers: &HeaderMap) -> String {
        let mut sessions = self.sessions.lock();
        let siblings = || {
            let sessions = sessions.iter();
            sessions.filter(|(_, it)| it.visitor.feeds.links.credentials == links.credentials)
        };
        let count = siblings().count();
        let oldest = siblings().min_by_key(|(_, session)| session.started);
        let feeds = match oldest.map(|(id, session)| (*id, session.visitor.feeds.clone())) {
            Some((oldest, feeds)) => {
                if count >= MAX_SESSIONS_PER_USER {
                    sessions.remove(&oldest);
                }
                feeds
            }
            None if self.own.links.credentials == links.credentials => self.own.clone(),
            None => FeedCache::new(links),
        };
        self.ids(headers).for_each(|id| drop(sessions.remove(&id)));
        let (id, name) = (Uuid::new_v4(), Some(name.into()));
        let visitor = Visitor { name, feeds, may_reveal: true };
        sessions.insert(id, Session { visitor, started: Instant::now() });
        self.cookie(&id.to_string(), self.lifetime)
    }

    /// Ends the request's session, and returns the `Set-Cookie` value that makes the browser forget it.
    pub(crate) fn end(&self, headers: &HeaderMap) -> String {
        for id in self.ids(headers) {
            self.sessions.lock().remove(&id);
        }
        self.cookie("", Duration::ZERO)
    }

    /// Drops the sessions that are over, and the feeds that nobody reads.
    pub(crate) fn sweep(&self) {
        self.own.follow(WholeFleet);
        self.own.sweep();
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, session| self.is_valid(session));
        let visitors = sessions.values().map(|session| &session.visitor).chain(&self.anonymous);
        visitors.for_each(|visitor| visitor.feeds.sweep());
    }

    fn is_valid(&self, session: &Session) -> bool {
        session.started.elapsed() < self.lifetime
    }

    fn ids(&self, headers: &HeaderMap) -> impl Iterator<Item = Uuid> {
        let lines = headers
            .get_all(COOKIE)
            .into_iter()
            .filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let cookies = lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
        cookies
            .filter(|(name, _)| name.trim() == self.cookie_name)
            .filter_map(|(_, id)| id.parse().ok())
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
