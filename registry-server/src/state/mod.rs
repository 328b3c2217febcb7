//! The registry's rules, with no I/O and no clock of its own.
//!
//! A driver hands [`State`] the time, calls it, and carries out its [`Effects`]. A lone node is a cluster of one: every
//! listing is a merge of this node's own lease with what its peers have published, and [`entry`] is that merge.

mod callers;
mod changes;
mod clocks;
mod entry;
mod figures;
mod leases;
mod peers;
mod refill;
mod refresh;
mod replication;
mod rules;
mod service;
#[cfg(test)]
mod simulation;
mod storage;
mod summary;
#[cfg(test)]
mod tests;
mod timers;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    task::Waker,
};

pub(crate) use callers::DrainReport;
pub use changes::ChangeKind;
pub(crate) use changes::{Change, Event, RecentChanges};
pub(crate) use leases::{LeaseInfo, Origin};
pub(crate) use peers::{PeerInfo, PeerStatus};
pub(crate) use refresh::REFRESH_WAIT;
pub(crate) use rules::{BEACON_INTERVAL, CHANGE_WINDOW, Rules, SILENCE};
pub use service::Service;
pub(crate) use storage::{SavedInstance, Snapshot};
pub(crate) use summary::Summary;
pub use watch::Update;
pub(crate) use watch::{WatcherId, WatcherInfo};

use self::{
    callers::Callers,
    clocks::Clocks,
    entry::Entry,
    figures::{EntryCounts, Figures},
    leases::Preservation,
    peers::Peers,
    refill::Refill,
    refresh::Refreshes,
    replication::Outbox,
    service::Aliases,
    timers::Timers,
    watch::Watchers,
};
use crate::model::{InstanceKey, Listing, NodeId, Now, Rejection, ServiceName, StatusCounts, Tick};

/// What the driver must do after a call.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// The changes to the view, in order.
    pub(crate) events: Vec<Event>,
    /// Watchers that have an update to collect.
    pub(crate) wakers: Vec<Waker>,
    /// Something that a drain waits on has moved.
    pub(crate) drains_moved: bool,
    /// [`State::node_urls`] has changed.
    pub(crate) nodes_changed: bool,
    /// What a [`Snapshot`] holds has changed.
    pub(crate) snapshot_stale: bool,
    /// [`State::next_unsaved_edits`] has something new.
    pub(crate) edits_unsaved: bool,
}

/// One node's view of the registry.
#[derive(Debug, Default)]
pub(crate) struct State {
    node: NodeId,
    rules: Rules,
    now: Now,
    clocks: Clocks,
    /// Every service with an entry, listed or not.
    services: BTreeMap<ServiceName, Service>,
    aliases: Aliases,
    entries: usize,
    counts: StatusCounts,
    entry_counts: EntryCounts,
    change_counts: [u64; ChangeKind::ALL.len()],
    version: u64,
    /// Until then, the recent changes may lack some that a client saw elsewhere.
    changes_trusted_from: Tick,
    timers: Timers<InstanceKey>,
    peers: Peers,
    preservation: Preservation,
    refreshes: Refreshes,
    watchers: Watchers,
    callers: Callers,
    /// The caller id that stands for everyone who polls this node.
    poller_id: Arc<str>,
    outbox: Outbox,
    unsaved_edits: BTreeSet<InstanceKey>,
    /// How many reasons there are to refuse lists.
    list_pauses: usize,
    refill: Refill,
    leaving: bool,
    effects: Effects,
}

impl State {
    /// An empty view for the node that clients reach at `url`.
    pub(crate) fn new(node: NodeId, url: &str, rules: Rules, now: Now) -> Self {
        Self {
            node,
            rules,
            now,
            clocks: Clocks::new(node, now),
            version: 1,
            changes_trusted_from: now.tick + CHANGE_WINDOW,
            peers: Peers::new(url),
            poller_id: format!("polling {node}").into(),
            ..Self::default()
        }
    }

    /// Moves to `now` and does everything that has fallen due. Call it before anything else.
    pub(crate) fn advance(&mut self, now: Now) {
        self.now = now;
        self.clocks.advance(now);
        if self.leaving {
            return;
        }
        if self.peers.next_deadline() <= now.tick {
            self.review_peers();
        }
        while let Some((due, key)) = self.timers.pop_due(now.tick) {
            self.on_timer(&key, due);
        }
        self.expire_refreshes();
        self.expire_callers();
    }

    /// When [`State::advance`] next has something to do.
    pub(crate) fn next_deadline(&self) -> Tick {
        if self.leaving {
            return Tick::NEVER;
        }
        let timers = self.timers.next().min(self.refreshes.timers.next());
        timers.min(self.callers.timers.next()).min(self.peers.next_deadline())
    }

    pub(crate) fn take_effects(&mut self) -> Effects {
        mem::take(&mut self.effects)
    }

    /// Stops all expiry. A node that is shutting down has sent its clients away, and must not take that for their death.
    pub(crate) fn leave(&mut self) {
        self.leaving = true;
        self.abandon_refreshes();
    }

    /// Refuses lists until the matching [`State::resume_lists`].
    pub(crate) fn pause_lists(&mut self) {
        self.list_pauses += 1;
    }

    pub(crate) fn resume_lists(&mut self) {
        self.list_pauses -= 1;
        if self.is_serving() {
            self.clocks.restored.clear();
            self.refill_if_blank();
        }
    }

    /// Whether the view is complete enough to be listed. Writes are taken either way.
    pub(crate) fn is_serving(&self) -> bool {
        self.list_pauses == 0
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    /// Rises with every change of the view.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn counts(&self) -> StatusCounts {
        self.counts
    }

    /// The services that have a listed instance, by name.
    pub(crate) fn services(&self) -> impl Iterator<Item = (&ServiceName, &Service)> {
        self.services.iter().filter(|(_, service)| service.is_listed())
    }

    /// The service with this lower-case name, if it has a listed instance.
    pub(crate) fn service(&self, name: &str) -> Option<&Service> {
        self.services.get(name).filter(|service| service.is_listed())
    }

    pub(crate) fn listing(&self, key: &InstanceKey) -> Option<&Listing> {
        self.entry(key)?.listing()
    }

    /// The instances of other services that have this alias, among the services that `may_discover` allows.
    pub(crate) fn aliased(
        &self,
        alias: &ServiceName,
        may_discover: impl Fn(&str) -> bool,
    ) -> Vec<Listing> {
        self.aliases
            .instances(alias)
            .filter(|key| may_discover(&key.service))
            .filter_map(|key| Some(self.listing(key)?.aliased(&key.service)))
            .collect()
    }

    /// The version of the view in which the instances with this alias last changed, or 0 if there are none.
    pub(crate) fn alias_version(&self, alias: &ServiceName) -> u64 {
        self.aliases.version(alias)
    }

    /// The service of each instance that has this alias.
    pub(crate) fn alias_owners(&self, alias: &ServiceName) -> impl Iterator<Item = &ServiceName> {
        self.aliases.instances(alias).map(|key| &key.service)
    }

    pub(crate) fn figures(&self) -> Figures {
        Figures {
            serving: self.is_serving(),
            services: self.services().count(),
            instances: self.counts,
            entries: self.entry_counts,
            changes: self.change_counts,
            watchers: self.watchers.len(),
            preservation_left: (self.entry_counts.preserved > 0)
                .then(|| self.preservation.until.since(self.now.tick)),
        }
    }

    /// How many instances this node knows anything of, listed or not. Background work is paced by it.
    pub(crate) fn size(&self) -> u32 {
        self.entries.try_into().unwrap_or(u32::MAX)
    }

    fn entry(&self, key: &InstanceKey) -> Option<&Entry> {
        self.services.get(&key.service)?.entries.get(&key.id).map(|entry| &**entry)
    }

    fn entry_mut(&mut self, key: &InstanceKey) -> Option<&mut Entry> {
        self.services.get_mut(&key.service)?.entries.get_mut(&key.id).map(|entry| &mut **entry)
    }

    /// Each entry, after its service and id.
    fn entries(&self) -> impl Iterator<Item = (&ServiceName, &Arc<str>, &Entry)> {
        self.services.iter().flat_map(|(name, service)| {
            service.entries.iter().map(move |(id, entry)| (name, id, &**entry))
        })
    }

    fn keys_where(&self, wanted: impl Fn(&Entry) -> bool) -> BTreeSet<InstanceKey> {
        self.entries()
            .filter(|(.., entry)| wanted(entry))
            .map(|(service, id, _)| InstanceKey::of(service, id))
            .collect()
    }

    /// Refuses a client's write that would take an entry past the limit. Peers' claims are always taken, or views would
    /// differ.
    fn check_room_for(&self, key: &InstanceKey) -> Result<(), Rejection> {
        let limit = self.rules.capacity.instances;
        if self.entries < limit || self.entry(key).is_some() {
            return Ok(());
        }
        Err(Rejection::Full(format!(
            "the registry holds {limit} instances, counting recently removed ones; raise `capacity.instances`"
        )))
    }
}
