//! The instances that DNS answers name, and the part of DNS clients in a drain.
//!
//! A client keeps an answer for its lifetime, and acknowledges nothing. So the edge watches each service that it is asked
//! for, and acknowledges a change itself once the last answer from before that change has run out.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use hickory_proto::rr::Name;
use muster_server_kit::{Caller, Users};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, interval},
};

use crate::{
    edge::{Api, Edition, Listing, Rejection, Resolved, Update, View, Watch},
    model::ServiceName,
};

/// The lifetime of every record, in seconds.
pub(super) const TTL: u32 = 5;
/// Resolvers count in whole seconds, and a cache between them and this server may add one more.
const KEPT_BY_CLIENTS: Duration = Duration::from_secs(TTL as u64 + 2);
/// A service is watched until nobody has asked for it for this long.
const IDLE: Duration = Duration::from_secs(60);
const REVIEW: Duration = Duration::from_millis(100);

/// An instance that takes calls.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) host: Host,
    pub(super) port: u16,
    pub(super) weight: u16,
}

#[derive(Clone, Debug)]
pub(super) enum Host {
    Address(IpAddr),
    /// It registered no IP address, so only an SRV record can name it.
    Name(Box<Name>),
}

/// A service's instances that take calls.
#[derive(Debug, Default)]
pub(super) struct Members {
    pub(super) all: Vec<Member>,
    /// Their addresses, each once.
    pub(super) v4: Vec<IpAddr>,
    pub(super) v6: Vec<IpAddr>,
}

impl Members {
    pub(super) fn new(all: Vec<Member>) -> Self {
        let mut addresses = Vec::from_iter(all.iter().filter_map(|member| match member.host {
            Host::Address(address) => Some(address),
            Host::Name(_) => None,
        }));
        addresses.sort_unstable();
        addresses.dedup();
        let (v4, v6) = addresses.into_iter().partition(IpAddr::is_ipv4);
        Self { all, v4, v6 }
    }

    fn of(listings: &[Listing]) -> Self {
        let taking = || listings.iter().filter(|listing| listing.takes_calls());
        let weight = |listing: &Listing| listing.weight().unwrap_or(1);
        let scale = taking().map(weight).max().unwrap_or(1).div_ceil(u16::MAX.into());
        Self::new(Vec::from_iter(taking().filter_map(|listing| {
            let host = match listing.record.ip_address() {
                Some(address) => Host::Address(address),
                None => {
                    Host::Name(Name::parse(listing.record.host(), Some(&Name::root())).ok()?.into())
                }
            };
            let weight = weight(listing).div_ceil(scale) as u16;
            Some(Member { host, port: listing.record.preferred_port(), weight })
        })))
    }
}

/// A service that has been asked for lately.
struct Asked {
    at: Instant,
    members: Option<(Edition, Arc<Members>)>,
    /// Revisions of the watch, each with when no client can have an older answer any more.
    changes: VecDeque<(u64, Instant)>,
}

pub(super) struct Services {
    api: Api,
    users: Users,
    /// Opened by the first query, since a node that is starting has no watches.
    watch: OnceLock<Watch>,
    asked: Mutex<HashMap<ServiceName, Asked>>,
    is_asked: Notify,
}

impl Services {
    pub(super) fn new(api: Api, users: Users) -> Self {
        Self {
            api,
            users,
            watch: OnceLock::new(),
            asked: Mutex::default(),
            is_asked: Notify::new(),
        }
    }

    /// `None` if the service has no instance in any status.
    pub(super) fn look_up(&self, name: &ServiceName) -> Result<Option<Arc<Members>>, Rejection> {
        // Held throughout, so that a change which this answer misses finds the time of this answer.
        let mut asked = self.asked.lock();
        let kept = asked.get(name).and_then(|asked| asked.members.clone());
        let read = |view: View<'_>| (view.resolve(name, kept.clone()), view.has_forgotten());
        let (members, kept) = match self.api.read(&self.users.anonymous(), Some(name), read)? {
            (Resolved::Kept(members), _) => (members, kept),
            // A resolver that is told of a failure may keep its last answer, or ask another node.
            (Resolved::Fresh(none, _), true) if none.is_empty() => return Err(Rejection::Starting),
            (Resolved::Fresh(none, _), false) if none.is_empty() => return Ok(None),
            (Resolved::Fresh(listings, edition), _) => {
                let members = Arc::new(Members::of(&listings));
                (members.clone(), edition.map(|edition| (edition, members)))
            }
        };
        let at = Instant::now();
        if let Some(asked) = asked.get_mut(name) {
            (asked.at, asked.members) = (at, kept);
        } else {
            self.watch()?.subscribe(Some(name.clone()))?;
            asked.insert(name.clone(), Asked { at, members: kept, changes: VecDeque::new() });
            self.is_asked.notify_one();
        }
        Ok(Some(members))
    }

    fn watch(&self) -> Result<&Watch, Rejection> {
        if let Some(watch) = self.watch.get() {
            return Ok(watch);
        }
        let id = format!("{:08x}", fastrand::u32(..));
        // It tells nobody anything, so it needs no grant of theirs.
        let watch = self.api.watch(&Caller::administrator("dns"), "DNS clients", &id, false)?;
        Ok(self.watch.get_or_init(|| watch))
    }

    /// Runs no timer while nothing is asked for.
    pub(super) async fn keep_acknowledging(self: Arc<Self>) {
        loop {
            self.is_asked.notified().await;
            let (watch, mut reviews) =
                (self.watch.get().expect("a query opened it"), interval(REVIEW));
            while !self.asked.lock().is_empty() {
                tokio::select! {
                    update = watch.next_update() => self.note(update),
                    _ = reviews.tick() => self.review(watch),
                }
            }
        }
    }

    fn note(&self, update: Update) {
        if let Update::Service { service, revision, .. } = update
            && let Some(asked) = self.asked.lock().get_mut(&service)
        {
            asked.changes.push_back((revision, asked.at + KEPT_BY_CLIENTS));
        }
    }

    fn review(&self, watch: &Watch) {
        let now = Instant::now();
        self.asked.lock().retain(|service, asked| {
            while let Some((revision, _)) = asked.changes.pop_front_if(|(_, until)| *until <= now) {
                watch.acknowledge(service, revision);
            }
            let is_idle = asked.at + IDLE <= now;
            if is_idle {
                watch.unsubscribe(Some(service.clone()));
            }
            !is_idle
        });
    }
}
