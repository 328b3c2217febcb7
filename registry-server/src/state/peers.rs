//! The other nodes and when each was last heard, which decides how long its leases and callers still count.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Rules, SILENCE, rules::PEER_MEMORY};
use crate::model::{NodeId, Tick};

/// Whether a peer is being heard, directly or through another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerStatus {
    Heard,
    /// It may be dead, or well and cut off.
    Silent,
    /// It is silent, and another node now answers at its URL. So it is dead, and nothing that it held is being renewed.
    Replaced,
}

#[derive(Debug, Clone)]
pub(crate) struct PeerInfo {
    pub(crate) url: Arc<str>,
    pub(crate) last_heard: Tick,
    pub(crate) status: PeerStatus,
}

#[derive(Debug, Default)]
pub(super) struct Peers {
    own_url: Arc<str>,
    pub(super) known: BTreeMap<NodeId, PeerInfo>,
}

impl Peers {
    pub(super) fn new(own_url: &str) -> Self {
        Self { own_url: own_url.into(), known: BTreeMap::new() }
    }

    /// The URLs of this node and of those being heard.
    pub(super) fn urls(&self) -> BTreeSet<Arc<str>> {
        let heard = self.known.values().filter(|peer| peer.status == PeerStatus::Heard);
        heard.map(|peer| peer.url.clone()).chain([self.own_url.clone()]).collect()
    }

    pub(super) fn is_heard(&self, node: NodeId) -> bool {
        self.known.get(&node).is_some_and(|peer| peer.status == PeerStatus::Heard)
    }

    /// Whether every node that may be alive has had the chance to hear what this one knows.
    pub(super) fn all_in_touch(&self) -> bool {
        self.known.values().all(|peer| peer.status != PeerStatus::Silent)
    }

    /// Until when to believe what `node` said of something that lasts for `life` unless it is renewed.
    pub(super) fn trusted_until(&self, node: NodeId, life: Duration, rules: &Rules) -> Tick {
        let Some(peer) = self.known.get(&node) else { return Tick(i64::MIN) };
        match peer.status {
            PeerStatus::Heard => Tick::NEVER,
            PeerStatus::Silent => peer.last_heard + life.max(rules.hold()),
            PeerStatus::Replaced => peer.last_heard + life,
        }
    }

    pub(super) fn admit(&mut self, node: NodeId, url: &str, last_heard: Tick, now: Tick) {
        let status =
            if last_heard + SILENCE > now { PeerStatus::Heard } else { PeerStatus::Silent };
        self.known.insert(node, PeerInfo { url: url.into(), last_heard, status });
    }

    pub(super) fn next_deadline(&self) -> Tick {
        let deadline = |peer: &PeerInfo| match peer.status {
            PeerStatus::Heard => peer.last_heard + SILENCE,
            PeerStatus::Silent | PeerStatus::Replaced => peer.last_heard + PEER_MEMORY,
        };
        self.known.values().map(deadline).min().unwrap_or(Tick::NEVER)
    }

    /// Works out each peer's status afresh, and gives those for which it changed.
    pub(super) fn review(&mut self, now: Tick) -> BTreeSet<NodeId> {
        let mut changed = BTreeSet::new();
        for (node, peer) in &mut self.known {
            if peer.status == PeerStatus::Heard && peer.last_heard + SILENCE <= now {
                tracing::warn!(peer = %peer.url, "a peer has fallen silent; its leases are now suspect");
                peer.status = PeerStatus::Silent;
                changed.insert(*node);
            }
        }
        let answering = self.urls();
        self.known.retain(|node, peer| {
            let remembered = peer.last_heard + PEER_MEMORY > now;
            let replaced = peer.status == PeerStatus::Silent && answering.contains(&peer.url);
            if replaced {
                peer.status = PeerStatus::Replaced;
            }
            if replaced || !remembered {
                changed.insert(*node);
            }
            remembered
        });
        changed
    }
}
