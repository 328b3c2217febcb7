//! Tracks who calls each service, across the cluster, so that a drain knows whose acknowledgement it still needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{State, timers::Timers};
use crate::model::{Caller, CallerKey, InstanceKey, NodeId, ServiceName, Stamp, Tick};

/// Where a caller was last known to be.
#[derive(Debug)]
struct Presence {
    node: NodeId,
    caller: Caller,
    /// For a caller of this node's own, when to stop expecting it.
    until: Tick,
    timer: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Callers {
    present: BTreeMap<CallerKey, Presence>,
    pub(super) timers: Timers<CallerKey>,
}

impl Callers {
    pub(super) fn stamp(&self, key: &CallerKey) -> Option<Stamp> {
        self.present.get(key).map(|presence| presence.caller.stamp)
    }

    pub(super) fn keys_at(&self, node: NodeId) -> BTreeSet<CallerKey> {
        self.present
            .iter()
            .filter(|(_, presence)| presence.node == node)
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub(super) fn published_by(&self, node: NodeId, key: &CallerKey) -> Option<Caller> {
        self.present
            .get(key)
            .filter(|presence| presence.node == node)
            .map(|presence| presence.caller.clone())
    }

    /// Those that follow this service by name, or follow all.
    fn of(&self, service: &ServiceName) -> impl Iterator<Item = (&CallerKey, &Caller)> {
        [Some(service.clone()), None].into_iter().flat_map(|service| {
            let from = self.present.range(CallerKey { service: service.clone(), id: "".into() }..);
            from.take_while(move |(key, _)| key.service == service)
                .map(|(key, presence)| (key, &presence.caller))
        })
    }
}

/// One node's account of a drain.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct DrainReport {
    /// The callers, on any node, that this node has no acknowledgement from: their names, by id.
    pub(crate) waiting: BTreeMap<Arc<str>, Arc<str>>,
    /// The ids of the callers that have acknowledged to this node.
    pub(crate) released: BTreeSet<Arc<str>>,
    /// Some callers poll, and may not have fetched the change yet.
    pub(crate) polled: bool,
}

impl State {
    /// Who may still be calling an instance that the write stamped `since` took out of traffic. `None` until this node
    /// has seen that write, and while the instance is `UP`.
    pub(crate) fn drain_report(&self, key: &InstanceKey, since: Stamp) -> Option<DrainReport> {
        let entry = self.entry(key).filter(|entry| entry.latest_stamp() >= Some(since))?;
        let withdrawal = entry.withdrawal.as_deref()?;
        let mut report = DrainReport::default();
        let aliases = entry.latest.as_ref().map(|it| self.rules.aliases(&key.service, &it.record));
        let names: Vec<_> = aliases.into_iter().flatten().chain([key.service.clone()]).collect();
        for (key, caller) in names.iter().flat_map(|name| self.callers.of(name)) {
            if caller.polls {
                report.polled = self.now.tick < withdrawal.at + self.rules.drain.polling_wait;
            } else {
                report.waiting.insert(key.id.clone(), caller.name.clone());
            }
        }
        let mut behind = BTreeSet::new();
        for (watcher, has_acknowledged) in
            names.iter().flat_map(|name| self.watchers.callers_of(name, key, withdrawal.version))
        {
            if has_acknowledged {
                report.released.insert(watcher.id.clone());
            } else {
                behind.extend((names.len() > 1).then_some(&watcher.id));
                report.waiting.insert(watcher.id.clone(), watcher.name.clone());
            }
        }
        // A caller that knows the instance by several names must let go of it under each.
        report.released.retain(|id| !behind.contains(id));
        report.waiting.retain(|id, _| !report.released.contains(id));
        Some(report)
    }

    /// Whether a caller on any node follows or polls this service by name. One that fetches every service shows nothing.
    pub(crate) fn is_called(&self, service: &ServiceName) -> bool {
        self.callers.of(service).next().is_some_and(|(key, _)| key.service.is_some())
    }

    /// Notes that a caller which cannot acknowledge has fetched a service, or with `None` any number of them.
    pub(crate) fn note_poll(&mut self, service: Option<&ServiceName>) {
        let key = CallerKey { service: service.cloned(), id: self.poller_id.clone() };
        let until = self.now.tick + self.rules.drain.polling_wait;
        let exists = |name| {
            self.services.contains_key(name) || self.aliases.instances(name).next().is_some()
        };
        if let Some(presence) = self.callers.present.get_mut(&key) {
            presence.until = until;
        } else if service.is_none_or(exists) {
            // Only services that exist are noted, or requests for made-up names would fill the table.
            let caller = Caller { stamp: self.mint_after(None), name: "".into(), polls: true };
            self.place_caller(&key, self.node, caller, until);
            self.effects.snapshot_stale = true;
        }
    }

    /// The services that callers are polling, where `None` is all of them.
    pub(crate) fn polled_services(&self) -> Vec<Option<ServiceName>> {
        let polled = self.callers.present.iter().filter(|(_, presence)| presence.caller.polls);
        polled.map(|(key, _)| key.service.clone()).collect()
    }

    pub(super) fn caller_arrives(&mut self, key: &CallerKey, stamp: Stamp, name: Arc<str>) {
        self.place_caller(key, self.node, Caller { stamp, name, polls: false }, Tick::NEVER);
    }

    /// Stops expecting a caller at `until`, unless it has arrived somewhere again since `stamp`.
    pub(super) fn caller_departs(&mut self, key: &CallerKey, stamp: Stamp, until: Tick) {
        self.effects.drains_moved = true;
        if let Some(presence) =
            self.callers.present.get_mut(key).filter(|presence| presence.caller.stamp == stamp)
        {
            presence.until = until;
            self.review_caller(key);
        }
    }

    pub(super) fn learn_caller(&mut self, node: NodeId, key: &CallerKey, caller: Option<Caller>) {
        let known = self.callers.present.get(key);
        match caller {
            Some(caller) if known.is_none_or(|known| known.caller.stamp <= caller.stamp) => {
                self.place_caller(key, node, caller, Tick::NEVER);
            }
            None if known.is_some_and(|known| known.node == node) => self.forget_caller(key),
            _ => {}
        }
    }

    pub(super) fn expire_callers(&mut self) {
        while let Some((due, key)) = self.callers.timers.pop_due(self.now.tick) {
            if let Some(presence) =
                self.callers.present.get_mut(&key).filter(|presence| presence.timer == due)
            {
                presence.timer = Tick::NEVER;
                self.review_caller(&key);
            }
        }
    }

    /// Forgets a caller whose time is up, or else sets its timer.
    pub(super) fn review_caller(&mut self, key: &CallerKey) {
        let Some(presence) = self.callers.present.get_mut(key) else { return };
        let until = if presence.node == self.node {
            presence.until
        } else {
            let life = if presence.caller.polls {
                self.rules.drain.polling_wait
            } else {
                self.rules.orphan_span()
            };
            self.peers.trusted_until(presence.node, life, &self.rules)
        };
        if until <= self.now.tick {
            self.forget_caller(key);
        } else {
            self.callers.timers.set(&mut presence.timer, until, || key.clone());
        }
    }

    fn place_caller(&mut self, key: &CallerKey, node: NodeId, caller: Caller, until: Tick) {
        self.forget_caller(key);
        self.callers
            .present
            .insert(key.clone(), Presence { node, caller, until, timer: Tick::NEVER });
        if node == self.node {
            self.outbox.note_caller(key);
        }
        self.review_caller(key);
    }

    fn forget_caller(&mut self, key: &CallerKey) {
        self.effects.drains_moved = true;
        if let Some(presence) = self.callers.present.remove(key) {
            self.effects.snapshot_stale |= presence.caller.polls;
            if presence.node == self.node {
                self.outbox.note_caller(key);
            }
        }
    }
}
