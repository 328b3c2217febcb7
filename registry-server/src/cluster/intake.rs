//! Passes what peers publish to the registry's state, as chitchat receives it.
//!
//! A peer that is being heard has its facts applied one by one. One that is new, or was silent, is first *admitted*: once
//! a beacon shows that the copy of its keys is complete, they all replace what was known of it in one step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use chitchat::{Chitchat, ChitchatId, KeyChangeEvent};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{beacon, keys};
use crate::{model::NodeId, registry::Registry};

/// Everything here runs under chitchat's lock, so the core gets each node's facts in order.
pub(super) struct Intake {
    registry: Registry,
    own: NodeId,
    /// Set while chitchat is being given a state that the core already has.
    pub(super) muted: AtomicBool,
    publishers: Mutex<BTreeMap<NodeId, Publisher>>,
    admission_due: Notify,
}

#[derive(Default)]
struct Publisher {
    last_beacon: u64,
    /// The core has been given its whole state since chitchat last threw any away.
    admitted: bool,
    /// Its beacon has arrived, and the core needs its whole state.
    due: bool,
}

impl Intake {
    pub(super) fn new(registry: Registry, own: NodeId) -> Self {
        let (muted, publishers, admission_due) = Default::default();
        Self { registry, own, muted, publishers, admission_due }
    }

    pub(super) fn on_key(&self, KeyChangeEvent { key, value, node }: KeyChangeEvent<'_>) {
        let node = NodeId(node.generation_id);
        if node == self.own || self.muted.load(Ordering::Relaxed) {
            return;
        }
        if key == beacon::KEY {
            self.on_beacon(node, beacon::version(value).unwrap_or(0));
        } else if let Some(fact) = keys::decode(key, value) {
            self.registry.with(|state| state.learn(node, fact));
        }
    }

    /// Chitchat has missed some node's withdrawals, and is fetching its state again. It does not say whose, or what went.
    pub(super) fn on_reset(&self) {
        self.publishers.lock().values_mut().for_each(|publisher| publisher.admitted = false);
    }

    pub(super) fn last_beacon(&self, node: NodeId) -> u64 {
        self.publishers.lock().get(&node).map_or(0, |publisher| publisher.last_beacon)
    }

    #[cfg(test)]
    pub(super) fn is_due(&self, node: NodeId) -> bool {
        self.publishers.lock().get(&node).is_some_and(|publisher| publisher.due)
    }

    /// Says whether the beacon is new. A dead node's last one goes on being relayed for a while.
    pub(super) fn note_beacon(&self, node: NodeId, version: u64) -> bool {
        let mut publishers = self.publishers.lock();
        let last = &mut publishers.entry(node).or_default().last_beacon;
        let is_new = version > *last;
        *last = version.max(*last);
        is_new
    }

    /// Gives the core one node's whole state.
    pub(super) fn admit<'a>(
        &self,
        id: &ChitchatId,
        entries: impl Iterator<Item = (&'a str, &'a str)>,
        silent_for: Duration,
    ) {
        let node = NodeId(id.generation_id);
        let facts = entries
            .filter(|(_, value)| !value.is_empty())
            .filter_map(|(key, value)| keys::decode(key, value))
            .collect();
        self.registry.with(|state| state.admit(node, &id.node_id, silent_for, facts));
        self.publishers.lock().entry(node).or_default().admitted = true;
    }

    /// Admits nodes as they catch up. A listener cannot, as it may not look at chitchat's state.
    pub(super) async fn keep_admitting(&self, engine: &tokio::sync::Mutex<Chitchat>) {
        loop {
            self.admission_due.notified().await;
            let engine = engine.lock().await;
            for (id, published) in engine.node_states() {
                let node = NodeId(id.generation_id);
                let take_due = |publisher: &mut Publisher| std::mem::take(&mut publisher.due);
                let due = self.publishers.lock().get_mut(&node).is_some_and(take_due);
                // If it is incomplete, another beacon is on its way.
                if due && beacon::is_complete(published) {
                    self.admit(id, published.key_values(), Duration::ZERO);
                }
            }
            let known: BTreeSet<_> =
                self.registry.with(|state| state.peers().map(|(node, _)| node).collect());
            self.publishers.lock().retain(|node, _| known.contains(node));
        }
    }

    fn on_beacon(&self, node: NodeId, version: u64) {
        if !self.note_beacon(node, version) {
            return;
        }
        let is_heard = self.registry.with(|state| state.hear(node));
        if let Some(publisher) =
            self.publishers.lock().get_mut(&node).filter(|it| !(is_heard && it.admitted))
        {
            publisher.due = true;
            self.admission_due.notify_one();
        }
    }
}
