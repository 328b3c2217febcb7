//! What this node tells its peers, and what it does with what they tell it.
//!
//! The carrier must deliver each node's facts in order, though it may skip any that a later one replaces.

use std::{collections::BTreeSet, iter, sync::Arc, time::Duration};

use super::{CHANGE_WINDOW, PeerInfo, PeerStatus, State, entry::Entry};
use crate::model::{CallerKey, Claim, Fact, InstanceKey, NodeId};

/// The subjects on which this node has unpublished changes.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// A node with no peers keeps no outbox.
    pub(super) open: bool,
    instances: BTreeSet<InstanceKey>,
    callers: BTreeSet<CallerKey>,
}

impl Outbox {
    pub(super) fn note_instance(&mut self, key: &InstanceKey) {
        if self.open {
            self.instances.insert(key.clone());
        }
    }

    pub(super) fn note_caller(&mut self, key: &CallerKey) {
        if self.open {
            self.callers.insert(key.clone());
        }
    }
}

impl State {
    /// Starts to publish, beginning with all that is known so far.
    pub(crate) fn start_publishing(&mut self) {
        if !self.outbox.open {
            self.outbox = Outbox {
                open: true,
                instances: self.keys_where(|entry| entry.claim() != Claim::default()),
                callers: self.callers.keys_at(self.node),
            };
        }
    }

    pub(crate) fn has_facts(&self) -> bool {
        !self.outbox.instances.is_empty() || !self.outbox.callers.is_empty()
    }

    /// Takes up to `limit` of the facts that peers have not been told.
    pub(crate) fn take_facts(&mut self, limit: usize) -> Vec<Fact> {
        let next = || {
            if let Some(key) = self.outbox.callers.pop_first() {
                let caller = self.callers.published_by(self.node, &key);
                return Some(Fact::Caller(key, caller));
            }
            let key = self.outbox.instances.pop_first()?;
            let claim = self.entry(&key).map(Entry::claim).unwrap_or_default();
            Some(Fact::Instance(key, claim))
        };
        iter::from_fn(next).take(limit).collect()
    }

    /// Notes that a peer is alive, and that all it has published has arrived. `false` means that it does not count yet,
    /// and that the carrier should [`admit`](State::admit) it.
    pub(crate) fn hear(&mut self, node: NodeId) -> bool {
        let heard = self.peers.known.get_mut(&node).filter(|it| it.status == PeerStatus::Heard);
        heard.map(|peer| peer.last_heard = self.now.tick).is_some()
    }

    /// Takes one new fact from a peer. Rule 5: a new or returning peer counts only once it has caught up, since half of
    /// its facts could list an instance that the other half removes.
    pub(crate) fn learn(&mut self, node: NodeId, fact: Fact) {
        if self.hear(node) {
            self.take_fact(node, fact);
        }
    }

    /// Takes everything that a peer has published, in place of what was known of it.
    pub(crate) fn admit(
        &mut self,
        node: NodeId,
        url: &str,
        silent_for: Duration,
        facts: Vec<Fact>,
    ) {
        let (was_known, was_heard) =
            (self.peers.known.contains_key(&node), self.peers.is_heard(node));
        self.peers.admit(node, url, self.now.tick - silent_for, self.now.tick);
        let has_lease =
            |fact: &Fact| matches!(fact, Fact::Instance(_, claim) if claim.lease.is_some());
        if !was_heard && self.peers.is_heard(node) {
            tracing::info!(peer = url, facts = facts.len(), "a peer has caught up");
            if was_known || facts.iter().any(has_lease) {
                // Rule 8: its clients may have seen changes that are missing from this node's recent ones.
                self.changes_trusted_from = self.now.tick + CHANGE_WINDOW;
                self.version += 1;
            }
        }

        let mut missing = self.keys_where(|entry| entry.has_claim_from(node));
        let mut gone = self.callers.keys_at(node);
        for fact in facts {
            match &fact {
                Fact::Instance(key, _) => missing.remove(key),
                Fact::Caller(key, _) => gone.remove(key),
            };
            self.take_fact(node, fact);
        }
        let withdrawn = missing.into_iter().map(|key| Fact::Instance(key, Claim::default()));
        for fact in withdrawn.chain(gone.into_iter().map(|key| Fact::Caller(key, None))) {
            self.take_fact(node, fact);
        }
        self.review_peers();
        self.effects.nodes_changed = true;
    }

    /// What still stands of a long-silent peer's claims. Its tombstones and edits are among this node's own by now.
    pub(crate) fn leases_of(&self, node: NodeId) -> Vec<Fact> {
        let leases = self.entries().filter_map(|(service, id, entry)| {
            let claim = Claim { lease: Some(entry.lease_of(node)?.clone()), ..Claim::default() };
            Some(Fact::Instance(InstanceKey::of(service, id), claim))
        });
        leases.collect()
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = (NodeId, &PeerInfo)> {
        self.peers.known.iter().map(|(node, peer)| (*node, peer))
    }

    /// The URLs of the nodes that clients may use, this one included.
    pub(crate) fn node_urls(&self) -> BTreeSet<Arc<str>> {
        self.peers.urls()
    }

    pub(super) fn review_peers(&mut self) {
        self.clocks.count_votes(self.now.tick);
        for node in self.peers.review(self.now.tick) {
            for key in self.keys_where(|entry| entry.has_claim_from(node)) {
                self.update(&key, |_| {});
            }
            for key in self.callers.keys_at(node) {
                self.review_caller(&key);
            }
            self.effects.nodes_changed = true;
            self.effects.drains_moved = true;
        }
    }

    fn take_fact(&mut self, node: NodeId, fact: Fact) {
        match fact {
            Fact::Instance(key, claim) => {
                let stamps = [
                    claim.lease.as_ref().map(|lease| lease.record.stamp),
                    claim.tombstone.map(|tombstone| tombstone.stamp),
                    claim.edits.as_ref().map(|edits| edits.stamp()),
                ];
                self.note_stamp(&key, stamps.into_iter().flatten().max().unwrap_or_default());
                self.update(&key, |entry| entry.take_claim(node, claim));
            }
            Fact::Caller(key, caller) => self.learn_caller(node, &key, caller),
        }
    }
}
