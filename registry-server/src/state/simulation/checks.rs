//! The invariants of a cluster.
//!
//! Beside each node the simulation tracks what a perfect registry would know in its place. That knowledge passes from
//! node to node when a beacon does, and owes nothing to what the nodes chose to publish.

use std::{collections::BTreeMap, sync::Arc, task::Waker};

use anyhow::{Context, Result, ensure};

use super::{
    CLIENTS, HOLD, Millis, World,
    client::{FIELDS, SHORTEST_LEASE, edited_value, serial_of},
    node::Node,
    rules,
};
use crate::{
    model::{InstanceKey, Lease, Listing, NodeId, Stamp, Status, Tick},
    state::{Change, State, Update, WatcherId, WatcherInfo, figures::EntryCounts},
};

/// The stamp and value of an edit.
pub(super) type Write = (Stamp, Option<u32>);

#[derive(Clone, Default)]
pub(super) struct Knowledge {
    /// For each client, the last serial that it has cancelled.
    pub(super) cancelled: [u32; CLIENTS],
    pub(super) edits: [[Write; FIELDS]; CLIENTS],
}

impl Knowledge {
    pub(super) fn merge(&mut self, other: &Self) {
        for client in 0..CLIENTS {
            self.cancelled[client] = self.cancelled[client].max(other.cancelled[client]);
            for field in 0..FIELDS {
                self.edits[client][field] =
                    self.edits[client][field].max(other.edits[client][field]);
            }
        }
    }
}

/// What a node's beacon stands for.
pub(super) struct Published {
    knows: Knowledge,
    sessions: BTreeMap<usize, u64>,
}

/// A beacon that a node has received.
pub(super) struct Beacon {
    version: u64,
    /// `None` if the node got it by joining, when it may already have been old.
    arrived_after: Option<Millis>,
    /// Its sender's, if all that came before it had arrived.
    sessions: BTreeMap<usize, u64>,
}

/// Listings by id.
type View = BTreeMap<Arc<str>, Listing>;

fn view_of(state: &State) -> View {
    state
        .services()
        .flat_map(|(_, service)| service.listings())
        .map(|listing| (listing.id.clone(), listing.clone()))
        .collect()
}

/// The clients that read one node: a caller that watches, and one that polls the recent changes.
pub(super) struct Readers {
    watcher: WatcherId,
    watched: View,
    polled: View,
    polled_at: Tick,
    /// The latest serial that the node has listed, for each client.
    newest: [u32; CLIENTS],
}

impl Readers {
    pub(super) fn new(state: &mut State, node: NodeId) -> Self {
        let info = WatcherInfo {
            id: node.to_string().into(),
            name: "watcher".into(),
            client: [127, 0, 0, 1].into(),
            observer: false,
            may_discover: Box::new(|_| true),
        };
        let watcher = state.open_watch(info).unwrap();
        state.subscribe(watcher, None).unwrap();
        Self {
            watcher,
            watched: View::new(),
            polled: View::new(),
            polled_at: state.now().tick,
            newest: [0; CLIENTS],
        }
    }

    pub(super) fn calls(&self, key: &InstanceKey) -> bool {
        self.watched.get(&key.id).is_some_and(|listing| listing.status() == Status::Up)
    }

    fn check(&mut self, state: &mut State) -> Result<()> {
        let view = view_of(state);
        while let Some(update) = state.next_update(self.watcher, Waker::noop()) {
            let Update::Service { service, revision, snapshot, listings, removals } = update else {
                continue;
            };
            if snapshot {
                self.watched.retain(|id, _| !id.starts_with(&*service));
            }
            self.watched.extend(listings.into_iter().map(|listing| (listing.id.clone(), listing)));
            removals.iter().for_each(|(id, _)| _ = self.watched.remove(id));
            state.acknowledge(self.watcher, &service, revision);
        }
        ensure!(self.watched == view, "a watcher's copy differs from the view");

        // A whole run is within the window, so a poller that saw all of it would hide a change that is dated too early.
        let since = std::mem::replace(&mut self.polled_at, state.now().tick);
        let is_new = |change: &Change| {
            state.services[&change.service].entries[&change.listing.id].changed_at >= since
        };
        for change in state.recent_changes().changes.into_iter().filter(is_new) {
            match change.kind.is_removal() {
                true => self.polled.remove(&change.listing.id),
                false => self.polled.insert(change.listing.id.clone(), change.listing),
            };
        }
        let agree = |(copy, listing): (&Listing, &Listing)| {
            copy.record == listing.record && copy.edits == listing.edits
        };
        let same =
            self.polled.len() == view.len() && self.polled.values().zip(view.values()).all(agree);
        ensure!(same, "the recent changes do not lead to the view");
        let counted = |status| view.values().filter(|listing| listing.status() == status).count();
        ensure!(
            Status::ALL.into_iter().all(|status| state.counts().of(status) == counted(status)),
            "the counts are wrong"
        );
        let mut entry_counts = EntryCounts::default();
        state.entries().for_each(|(.., entry)| {
            entry_counts.shift(EntryCounts::default(), EntryCounts::of(entry))
        });
        ensure!(state.entry_counts == entry_counts, "the counts of entries are wrong");
        Ok(())
    }
}

impl World {
    /// Passes knowledge along with the beacons that have arrived since the last step.
    pub(super) async fn follow_beacons(&mut self) {
        let now = self.now();
        for node in self.machines.iter_mut().filter_map(|machine| machine.node.as_mut()) {
            let (own_version, beacons) = node.cluster.versions().await;
            for (peer, version, is_applied) in beacons {
                let published = self.published.range((peer, 0)..(peer, version)).next_back();
                let published = published.map(|(_, it)| it).filter(|_| is_applied);
                published.inspect(|published| node.knows.merge(&published.knows));
                if node.beacons.get(&peer).is_none_or(|last| last.version != version) {
                    let sessions = published.map(|it| it.sessions.clone()).unwrap_or_default();
                    let beacon = Beacon { version, arrived_after: node.observed_at, sessions };
                    node.beacons.insert(peer, beacon);
                }
            }
            node.observed_at = node.registry.with(|state| state.is_serving()).then_some(now);
            let published =
                Published { knows: node.knows.clone(), sessions: node.sessions.clone() };
            self.published.insert((node.id, own_version), published);
        }
    }

    pub(super) fn check_nodes(&mut self, readers_lag: bool) -> Result<()> {
        for machine in 0..self.machines.len() {
            let Some(node) = &self.machines[machine].node else { continue };
            let mut newest = node.readers.newest;
            for (index, newest) in newest.iter_mut().enumerate() {
                let serial = node.registry.with(|state| self.check_listing(node, state, index));
                *newest = serial.with_context(|| self.describe(index, machine))?.max(*newest);
            }
            let Node { registry, readers, .. } = self.machines[machine].node.as_mut().unwrap();
            readers.newest = newest;
            // A reader that lags gets several changes merged.
            if !readers_lag || self.rng.u8(..8) == 0 {
                let checked = registry.with(|state| readers.check(state));
                checked.with_context(|| format!("on node {machine}"))?;
            }
        }
        Ok(())
    }

    /// What each node makes of a client, for the report of a failure on one of them.
    fn describe(&self, index: usize, failed: usize) -> String {
        let client = &self.clients[index];
        let nodes = self.nodes().map(|(machine, node)| {
            let entry = node.registry.with(|state| format!("{:?}", state.entry(&client.key)));
            format!("node {machine}, {:?}: {entry}\n", node.id)
        });
        format!("\n{client:?}\n{}on node {failed}", nodes.collect::<String>())
    }

    /// Gives the serial that is listed, or 0.
    fn check_listing(&self, node: &Node, state: &State, index: usize) -> Result<u32> {
        let key = &self.clients[index].key;
        let published = state.entry(key).and_then(|entry| entry.claim().lease);
        ensure!(
            published.is_none() || node.sessions.contains_key(&index),
            "a lease that was never renewed here went to peers"
        );
        let is_current = |lease: Lease| lease.record.weight > Some(node.knows.cancelled[index]);
        ensure!(published.is_none_or(is_current), "a cancelled lease is still published");
        let has_tombstone = state.entry(key).is_some_and(|entry| entry.tombstone().is_some());
        let may_have_gone = u128::from(self.now()) > rules().tombstone_life().as_millis();
        let is_cancelled = node.knows.cancelled[index] > 0;
        ensure!(!is_cancelled || has_tombstone || may_have_gone, "a cancel was forgotten");
        let Some(listing) = state.listing(key) else {
            ensure!(!self.must_list(node, index), "a renewing instance was dropped");
            return Ok(0);
        };
        let serial = serial_of(listing);
        ensure!(serial > node.knows.cancelled[index], "a cancelled instance is listed");
        ensure!(!self.calm || serial >= node.readers.newest[index], "an older record came back");
        for (field, known) in node.knows.edits[index].iter().enumerate() {
            let value = edited_value(listing, field);
            let is_later = |made: &(usize, usize, Write)| {
                (made.0, made.1, made.2.1) == (index, field, value) && made.2 > *known
            };
            ensure!(
                value == known.1 || self.edits_made.iter().any(is_later),
                "an acknowledged edit of field {field} was lost"
            );
        }
        Ok(serial)
    }

    /// Whether the node has heard of a lease that is still good, and has not been out of touch with it for too long.
    fn must_list(&self, node: &Node, index: usize) -> bool {
        let now = self.now();
        self.clients[index].sessions.iter().filter(|it| it.good_until > now).any(|session| {
            let holder_runs = self.nodes().any(|(_, holder)| holder.id == session.node);
            let bound = if holder_runs { HOLD } else { SHORTEST_LEASE };
            let beacon = node.beacons.get(&session.node);
            let heard = beacon.filter(|beacon| beacon.sessions.get(&index) == Some(&session.id));
            session.node == node.id
                || heard.and_then(|it| it.arrived_after).is_some_and(|after| now < after + bound)
        })
    }

    /// Some time after the last fault, every node hears the others, and lists exactly what is running, with every edit.
    pub(super) fn check_settled(&self) -> Result<()> {
        let hears_all = |node: &Node| node.registry.nodes().borrow().len() == self.machines.len();
        ensure!(self.nodes().all(|(_, node)| hears_all(node)), "a node does not hear all others");
        let view = |(_, node): (_, &Node)| node.registry.with(|state| view_of(state));
        let views: Vec<_> = self.nodes().map(view).collect();
        ensure!(views.iter().all(|view| *view == views[0]), "the views differ after healing");
        for (client, edits) in self.clients.iter().zip(&self.acknowledged.edits) {
            let (key, listing) = (&client.key, views[0].get(&client.key.id));
            let (listed, running) = (listing.map(serial_of), client.kind.map(|_| client.serial));
            ensure!(
                listed == running,
                "{key} is listed as {listed:?}, and is running as {running:?}"
            );
            let Some(listing) = listing else { continue };
            ensure!(!listing.suspect, "{key} is still suspect");
            ensure!(
                (0..FIELDS).all(|field| edited_value(listing, field) == edits[field].1),
                "an edit of {key} was lost"
            );
        }
        Ok(())
    }
}
