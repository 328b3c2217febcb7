//! Machines, their disks, and the nodes that run on them. This plays the part of the driver.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use super::{
    Millis,
    checks::{Beacon, Knowledge, Readers},
    network::{Log, Value},
    rules,
};
use crate::{
    model::{Edits, InstanceKey, NodeId, Now, Tick},
    state::{Snapshot, State},
};

pub(super) const EPOCH: u64 = 1_700_000_000_000;

pub(super) struct Machine {
    pub(super) index: usize,
    /// How far its wall clock is ahead, in milliseconds.
    pub(super) skew: i64,
    pub(super) disk: Disk,
    pub(super) node: Option<Node>,
}

#[derive(Default)]
pub(super) struct Disk {
    pub(super) edits: BTreeMap<InstanceKey, Edits>,
    snapshot: Snapshot,
    saved_at: Millis,
    /// What the files ought to hold.
    pub(super) knows: Knowledge,
}

pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) state: State,
    /// Its own, and its copies of the others'.
    pub(super) logs: BTreeMap<NodeId, Log>,
    /// When the unbroken history that it has began.
    history_from: Millis,
    pub(super) facts_published: u64,
    /// What a perfect registry would know in its place.
    pub(super) knows: Knowledge,
    /// The clients that have registered or renewed here, each with the tenure in which it last did.
    pub(super) tenures: BTreeMap<usize, u64>,
    /// Each peer's latest beacon, and when it arrived.
    pub(super) beacons: BTreeMap<NodeId, (Rc<Beacon>, Millis)>,
    pub(super) readers: Readers,
}

/// What a serving node gives one that is starting.
pub(super) struct Offer {
    logs: Vec<(NodeId, Log, Duration)>,
    history_from: Millis,
}

impl Machine {
    pub(super) fn new(index: usize, skew: i64) -> Self {
        Self { index, skew, disk: Disk::default(), node: None }
    }

    pub(super) fn clock(&self, now: Millis) -> Now {
        Now { tick: Tick(now.cast_signed()), wall: (EPOCH + now).saturating_add_signed(self.skew) }
    }

    pub(super) fn start(&mut self, now: Millis, id: u64, offer: Option<Offer>) {
        let (id, url) = (NodeId(id), Rc::<str>::from(format!("http://node-{}", self.index)));
        let mut state = State::new(id, &url, rules(), self.clock(now));
        self.disk.edits.iter().for_each(|(key, edits)| _ = state.apply_saved_edits(key, edits));
        state.start_publishing();
        state.restore_removals(&self.disk.snapshot);
        let mut node = Node {
            id,
            readers: Readers::new(&mut state),
            state,
            logs: [(id, Log { url, entries: Vec::new() })].into(),
            history_from: offer.as_ref().map_or(now, |offer| offer.history_from),
            facts_published: 0,
            knows: self.disk.knows.clone(),
            tenures: BTreeMap::new(),
            beacons: BTreeMap::new(),
        };
        for (publisher, log, silent_for) in offer.into_iter().flat_map(|offer| offer.logs) {
            node.state.admit(publisher, &log.url, silent_for, log.facts());
            if let Some(beacon) = log.beacon().filter(|_| silent_for.is_zero()) {
                node.note_beacon(publisher, beacon, now);
            }
            node.logs.insert(publisher, log);
        }
        if node.history_from >= self.disk.saved_at {
            node.state.restore_leases(
                self.disk.snapshot.clone(),
                Duration::from_millis(now - self.disk.saved_at),
            );
        }
        self.node = Some(node);
    }

    pub(super) fn offer(&mut self, now: Millis) -> Option<Offer> {
        self.publish();
        let node = self.node.as_ref()?;
        let tick = node.state.now().tick;
        let peers = node.state.peers().map(|(id, peer)| (id, tick.since(peer.last_heard)));
        let logs = peers
            .chain([(node.id, Duration::ZERO)])
            .map(|(id, silent_for)| (id, node.logs[&id].clone(), silent_for));
        let history_from = if node.state.has_restored_leases() { now } else { node.history_from };
        Some(Offer { logs: logs.collect(), history_from })
    }

    pub(super) fn crash(&mut self) {
        self.node = None;
    }

    pub(super) fn advance(&mut self, now: Millis) {
        let clock = self.clock(now);
        if let Some(node) = &mut self.node {
            node.state.advance(clock);
            node.state.take_effects();
        }
    }

    pub(super) fn publish(&mut self) {
        let Some(node) = &mut self.node else { return };
        let facts = node.state.take_facts(usize::MAX);
        node.facts_published += facts.len() as u64;

        let log = node.logs.get_mut(&node.id).expect("a node has its own log");
        for fact in facts {
            log.put(log.version() + 1, Value::Fact(fact));
        }
        let beacon =
            Beacon { tally: log.tally(), knows: node.knows.clone(), tenures: node.tenures.clone() };
        log.put(log.version() + 1, Value::Beacon(Rc::new(beacon)));
    }

    /// Background writes lag, so they are made only `sometimes`.
    pub(super) fn save(&mut self, now: Millis, sometimes: bool) {
        let Some(node) = self.node.as_mut().filter(|_| sometimes) else { return };
        while let Some((key, edits)) = node.state.next_unsaved_edits() {
            match edits {
                Some(edits) => self.disk.edits.insert(key, Edits::clone(&edits)),
                None => self.disk.edits.remove(&key),
            };
        }
        (self.disk.snapshot, self.disk.saved_at, self.disk.knows) =
            (node.state.snapshot(), now, node.knows.clone());
    }
}

impl Node {
    /// Takes part of a publisher's log, and says whether the view changed.
    pub(super) fn receive(&mut self, publisher: NodeId, delta: Log, now: Millis) -> bool {
        let before = self.state.version();
        let log = self
            .logs
            .entry(publisher)
            .or_insert_with(|| Log { url: delta.url.clone(), entries: Vec::new() });
        let has = log.version();
        let mut beacon = None;
        for (version, value) in delta.entries.into_iter().filter(|(version, _)| *version > has) {
            log.put(version, value.clone());
            match value {
                Value::Fact(fact) => self.state.learn(publisher, fact),
                Value::Beacon(_) => {
                    beacon = log.beacon();
                    if !self.state.hear(publisher) && beacon.is_some() {
                        self.state.admit(publisher, &log.url, Duration::ZERO, log.facts());
                    }
                }
            }
        }
        if let Some(beacon) = beacon {
            self.note_beacon(publisher, beacon, now);
        }
        self.state.version() != before
    }

    fn note_beacon(&mut self, publisher: NodeId, beacon: Rc<Beacon>, now: Millis) {
        self.knows.merge(&beacon.knows);
        self.beacons.insert(publisher, (beacon, now));
    }
}
