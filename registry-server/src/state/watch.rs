//! Watchers, and what each has yet to be told.
//!
//! Nothing is queued for a watcher but the names of what changed. Its update is made when it asks for one, so a slow
//! reader gets changes merged and delays nobody.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt, mem,
    net::IpAddr,
    sync::Arc,
    task::Waker,
};

use super::{ChangeKind, State};
use crate::model::{CallerKey, InstanceKey, Listing, Quota, Rejection, ServiceName, Stamp};

/// A watcher that is behind by more instances than this gets a fresh snapshot instead.
const MAX_PENDING: usize = 1024;

/// A node has room for this many subscriptions for each watcher that it has room for.
const MEAN_SUBSCRIPTIONS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatcherId(u64);

/// Who is watching.
pub(crate) struct WatcherInfo {
    /// The same on every node that the process connects to.
    pub(crate) id: Arc<str>,
    pub(crate) name: Arc<str>,
    /// Whose share of the limits it counts against.
    pub(crate) client: IpAddr,
    /// It sends no calls, so no drain waits for it.
    pub(crate) observer: bool,
    /// Which services a subscription to all of them covers.
    pub(crate) may_discover: Box<dyn Fn(&str) -> bool + Send>,
}

impl fmt::Debug for WatcherInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatcherInfo")
            .field("id", &self.id)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// The next thing to tell a watcher.
#[derive(Debug)]
pub enum Update {
    /// One service's instances, or those of them that have changed.
    Service {
        /// The name that was subscribed to.
        service: ServiceName,
        /// What to acknowledge once the update has been applied.
        revision: u64,
        /// `listings` is the whole service.
        snapshot: bool,
        /// The instances that are new or changed.
        listings: Vec<Listing>,
        /// The ids of the instances that have gone, and why they did.
        removals: Vec<(Arc<str>, ChangeKind)>,
    },
    /// Every service's first snapshot has been given.
    CaughtUp,
}

#[derive(Debug, Default)]
enum Pending {
    #[default]
    Nothing,
    Instances(BTreeSet<InstanceKey>),
    Snapshot,
}

/// One watcher's progress through one service.
#[derive(Debug, Default)]
struct Feed {
    pending: Pending,
    sent: u64,
    acknowledged: u64,
}

#[derive(Debug)]
struct Watcher {
    info: WatcherInfo,
    /// What it asked for, where `None` is every service, with the stamp under which peers know of that.
    subscriptions: BTreeMap<Option<ServiceName>, Stamp>,
    feeds: BTreeMap<ServiceName, Feed>,
    /// The feeds with something pending, oldest first. `None` stands for [`Update::CaughtUp`].
    queue: VecDeque<Option<ServiceName>>,
    waker: Option<Waker>,
}

impl Watcher {
    /// Notes that one instance has changed, or with `None` that the whole service is to be sent.
    fn mark(&mut self, service: &ServiceName, key: Option<&InstanceKey>) {
        let feed = self.feeds.entry(service.clone()).or_default();
        if matches!(feed.pending, Pending::Nothing) {
            self.queue.push_back(Some(service.clone()));
        }
        feed.pending = match (mem::take(&mut feed.pending), key) {
            (Pending::Nothing, Some(key)) if feed.sent > 0 => {
                Pending::Instances([key.clone()].into())
            }
            (Pending::Instances(mut keys), Some(key)) if keys.len() < MAX_PENDING => {
                keys.insert(key.clone());
                Pending::Instances(keys)
            }
            _ => Pending::Snapshot,
        };
    }

    /// Drops the feed of a service that is gone, unless it was asked for by name or a drain may be waiting on it.
    fn forget_if_settled(&mut self, service: &ServiceName) {
        let settled = |feed: &Feed| {
            matches!(feed.pending, Pending::Nothing)
                && (self.info.observer || feed.acknowledged == feed.sent)
        };
        if self.feeds.get(service).is_some_and(settled)
            && !self.subscriptions.contains_key(&Some(service.clone()))
        {
            self.feeds.remove(service);
        }
    }

    /// Whether it calls `name`, and so wants the instances that have that for an alias.
    fn calls(&self, name: &ServiceName) -> bool {
        !self.info.observer && self.subscriptions.contains_key(&Some(name.clone()))
    }

    fn caller_key(&self, service: Option<ServiceName>) -> CallerKey {
        CallerKey { service, id: self.info.id.clone() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Watchers {
    all: BTreeMap<WatcherId, Watcher>,
    subscribers: BTreeSet<(Option<ServiceName>, WatcherId)>,
    watcher_quota: Quota,
    subscription_quota: Quota,
    next_id: u64,
}

impl Watchers {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// Notes a change of one instance for the watchers of `name`, which is its service's name or one of its aliases.
    pub(super) fn mark(&mut self, name: &ServiceName, key: &InstanceKey, wakers: &mut Vec<Waker>) {
        let is_alias = *name != key.service;
        for id in Self::subscribers_of(&self.subscribers, name) {
            if let Some(watcher) = self.all.get_mut(&id)
                && (!is_alias || watcher.calls(name))
                && (watcher.info.may_discover)(&key.service)
            {
                watcher.mark(name, Some(key));
                wakers.extend(watcher.waker.take());
            }
        }
    }

    /// The callers that follow a name, each with whether it has acknowledged that version of the view, or was never told
    /// of the instance under that name.
    pub(super) fn callers_of(
        &self,
        service: &ServiceName,
        key: &InstanceKey,
        version: u64,
    ) -> impl Iterator<Item = (&WatcherInfo, bool)> {
        let watchers =
            Self::subscribers_of(&self.subscribers, service).filter_map(|id| self.all.get(&id));
        watchers.filter(|watcher| !watcher.info.observer).map(move |watcher| {
            // Until it acknowledges its first snapshot, it may be working from what another node told it.
            let has = |feed: &Feed| feed.acknowledged >= version.max(1);
            let told = *service == key.service
                || watcher.calls(service) && (watcher.info.may_discover)(&key.service);
            (&watcher.info, !told || watcher.feeds.get(service).is_none_or(has))
        })
    }

    fn subscribers_of<'a>(
        subscribers: &'a BTreeSet<(Option<ServiceName>, WatcherId)>,
        service: &ServiceName,
    ) -> impl Iterator<Item = WatcherId> + use<'a> {
        let of = |topic: Option<ServiceName>| {
            subscribers
                .range((topic.clone(), WatcherId(0))..=(topic, WatcherId(u64::MAX)))
                .map(|(_, id)| *id)
        };
        of(Some(service.clone())).chain(of(None))
    }
}

impl State {
    pub(crate) fn open_watch(&mut self, info: WatcherInfo) -> Result<WatcherId, Rejection> {
        let limit = self.rules.capacity.watchers;
        if !self.watchers.watcher_quota.take(info.client, limit) {
            return Err(Rejection::Full(format!(
                "this node has {limit} watchers; raise `capacity.watchers`"
            )));
        }
        let id = WatcherId(self.watchers.next_id);
        self.watchers.next_id += 1;
        let (subscriptions, feeds, queue) = Default::default();
        self.watchers.all.insert(id, Watcher { info, subscriptions, feeds, queue, waker: None });
        Ok(id)
    }

    /// Starts to follow a service, or with `None` all of them, beginning with a snapshot.
    pub(crate) fn subscribe(
        &mut self,
        id: WatcherId,
        service: Option<ServiceName>,
    ) -> Result<(), Rejection> {
        let names: Vec<_> = match &service {
            Some(service) => vec![service.clone()],
            None => self.services().map(|(name, _)| name.clone()).collect(),
        };
        let Some(watcher) = self.watchers.all.get(&id) else { return Ok(()) };
        let key = watcher.caller_key(service.clone());
        let stamp = self.mint_after(self.callers.stamp(&key));
        let watcher = self.watchers.all.get_mut(&id).expect("it was just found");
        let limit = self.rules.capacity.subscriptions;
        let is_new = !watcher.subscriptions.contains_key(&service);
        if is_new && watcher.subscriptions.len() >= limit {
            return Err(Rejection::Full(format!(
                "a watcher may follow {limit} services; raise `capacity.subscriptions`"
            )));
        }
        let limit = limit.max(self.rules.capacity.watchers.saturating_mul(MEAN_SUBSCRIPTIONS));
        if is_new && !self.watchers.subscription_quota.take(watcher.info.client, limit) {
            return Err(Rejection::Full(format!(
                "this node's watchers follow {limit} services in all; raise `capacity.watchers`"
            )));
        }
        for name in &names {
            if (watcher.info.may_discover)(name) {
                watcher.mark(name, None);
            }
        }
        if service.is_none() && !watcher.queue.contains(&None) {
            watcher.queue.push_back(None);
        }
        self.effects.wakers.extend(watcher.waker.take());
        watcher.subscriptions.insert(service.clone(), stamp);
        self.watchers.subscribers.insert((service, id));
        if !watcher.info.observer {
            let name = watcher.info.name.clone();
            self.caller_arrives(&key, stamp, name);
        }
        Ok(())
    }

    /// Stops following a service, or with `None` ends the subscription to all of them. No drain waits for it any more.
    pub(crate) fn unsubscribe(&mut self, id: WatcherId, service: Option<ServiceName>) {
        let Some(watcher) = self.watchers.all.get_mut(&id) else { return };
        let Some(stamp) = watcher.subscriptions.remove(&service) else { return };
        self.watchers.subscription_quota.give_back(watcher.info.client);
        let Watcher { subscriptions, feeds, queue, .. } = watcher;
        if !subscriptions.contains_key(&None) {
            match &service {
                Some(name) => _ = feeds.remove(name),
                None => feeds.retain(|name, _| subscriptions.contains_key(&Some(name.clone()))),
            }
            queue.retain(|name| name.as_ref().is_some_and(|name| feeds.contains_key(name)));
        }
        let key = watcher.caller_key(service.clone());
        self.watchers.subscribers.remove(&(service, id));
        self.caller_departs(&key, stamp, self.now.tick);
    }

    /// Ends a watch. Its process may still be calling what it last knew, so drains wait a while for it to come back.
    pub(crate) fn close_watch(&mut self, id: WatcherId) {
        let Some(mut watcher) = self.watchers.all.remove(&id) else { return };
        self.watchers.watcher_quota.give_back(watcher.info.client);
        for (service, stamp) in mem::take(&mut watcher.subscriptions) {
            self.watchers.subscription_quota.give_back(watcher.info.client);
            self.watchers.subscribers.remove(&(service.clone(), id));
            self.caller_departs(
                &watcher.caller_key(service),
                stamp,
                self.now.tick + self.rules.stream_span(),
            );
        }
    }

    pub(crate) fn acknowledge(&mut self, id: WatcherId, service: &ServiceName, revision: u64) {
        let gone = self.service(service).is_none();
        let Some(watcher) = self.watchers.all.get_mut(&id) else { return };
        let Some(feed) = watcher.feeds.get_mut(service) else { return };
        feed.acknowledged = feed.acknowledged.max(revision.min(feed.sent));
        if gone {
            watcher.forget_if_settled(service);
        }
        self.effects.drains_moved = true;
    }

    /// Takes a watcher's next update. If there is none, `waker` is woken when there is.
    pub(crate) fn next_update(&mut self, id: WatcherId, waker: &Waker) -> Option<Update> {
        let watcher = self.watchers.all.get_mut(&id)?;
        let Some(next) = watcher.queue.pop_front() else {
            watcher.waker = Some(waker.clone());
            return None;
        };
        let Some(name) = next else { return Some(Update::CaughtUp) };
        let feed = watcher.feeds.entry(name.clone()).or_default();
        feed.sent = self.version;
        let service = self.services.get(&name);
        let (mut listings, mut removals) = (Vec::new(), Vec::new());
        let pending = mem::take(&mut feed.pending);
        let snapshot = !matches!(pending, Pending::Instances(_));
        if !service.is_some_and(|service| service.is_listed()) {
            watcher.forget_if_settled(&name);
        }
        if let Pending::Instances(keys) = pending {
            for key in keys {
                let (entry, is_own) = (self.entry(&key), key.service == name);
                let gone = entry.map_or(ChangeKind::Lapsed, |entry| entry.change);
                match entry.and_then(|entry| entry.listing()) {
                    Some(listing) if is_own => listings.push(listing.clone()),
                    Some(listing) if self.aliases.has(&name, &key) => {
                        listings.push(listing.aliased(&key.service))
                    }
                    _ if is_own => removals.push((key.id, gone)),
                    _ => removals.push((key.to_string().into(), gone)),
                }
            }
        } else {
            listings.extend(service.into_iter().flat_map(|service| service.listings().cloned()));
            if watcher.calls(&name) {
                listings.extend(self.aliased(&name, &self.watchers.all[&id].info.may_discover));
            }
        }
        Some(Update::Service {
            service: name,
            revision: self.version,
            snapshot,
            listings,
            removals,
        })
    }
}
