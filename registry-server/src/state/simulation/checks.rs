//! What must hold. Beside each core runs an ideal of what it should know, which travels with the beacons and owes nothing
//! to what the core chose to publish.

use std::{collections::BTreeMap, sync::Arc, task::Waker};

use anyhow::{Context, Result, ensure};

use super::{
    CLIENTS, HOLD, Millis, World,
    client::{FIELDS, SHORTEST_LEASE, edited_value, serial_of},
    node::Node,
};
use crate::{
    model::{Lease, Listing, Stamp, Status, Tick},
    state::{Change, State, Update, WatcherId, WatcherInfo, figures::Census},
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

pub(super) struct Beacon {
    pub(super) tally: u64,
    pub(super) knows: Knowledge,
    pub(super) tenures: BTreeMap<usize, u64>,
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

/// The clients that read one node: a watcher, and one that polls the recent changes.
pub(super) struct Readers {
    watcher: WatcherId,
    watched: View,
    polled: View,
    polled_at: Tick,
    /// The latest serial that the node has listed, for each client.
    newest: [u32; CLIENTS],
}

impl Readers {
    pub(super) fn new(state: &mut State) -> Self {
        let info = WatcherInfo {
            id: "watcher".into(),
            name: "watcher".into(),
            client: [127, 0, 0, 1].into(),
            observer: true,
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

    fn check(&mut self, state: &mut State) -> Result<()> {
        let view = view_of(state);
        while let Some(update) = state.next_update(self.watcher, Waker::noop()) {
            let Update::Service { service, snapshot, listings, removals, .. } = update else {
                continue;
            };
            if snapshot {
                self.watched.retain(|id, _| !id.starts_with(&*service));
            }
            self.watched.extend(listings.into_iter().map(|listing| (listing.id.clone(), listing)));
            removals.iter().for_each(|(id, _)| _ = self.watched.remove(id));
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
        let mut census = Census::default();
        state.entries().for_each(|(.., entry)| census.shift(Census::default(), Census::of(entry)));
        ensure!(state.census == census, "the census is wrong");
        Ok(())
    }
}

impl World {
    pub(super) fn check(&mut self) -> Result<()> {
        for index in 0..self.machines.len() {
            self.check_listings(index)?;
            // Readers lag, so that several changes are merged.
            if let Some(node) = self.machines[index].node.as_mut().filter(|_| self.rng.u8(..8) == 0)
            {
                node.readers.check(&mut node.state).with_context(|| format!("on node {index}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn check_listings(&mut self, machine: usize) -> Result<()> {
        for index in 0..CLIENTS {
            let Some(node) = &self.machines[machine].node else { break };
            let serial =
                self.check_listing(node, index).with_context(|| self.describe(index, machine))?;
            let newest = &mut self.machines[machine].node.as_mut().unwrap().readers.newest[index];
            *newest = serial.max(*newest);
        }
        Ok(())
    }

    /// What each node makes of a client, for the report of a failure on one of them.
    fn describe(&self, index: usize, failed: usize) -> String {
        let client = &self.clients[index];
        let nodes = self.machines.iter().filter_map(|machine| {
            let (index, node) = (machine.index, machine.node.as_ref()?);
            Some(format!("node {index}, {:?}: {:?}\n", node.id, node.state.entry(&client.key)))
        });
        format!("\n{client:?}\n{}on node {failed}", nodes.collect::<String>())
    }

    /// Gives the serial that is listed, or 0.
    fn check_listing(&self, node: &Node, index: usize) -> Result<u32> {
        let key = &self.clients[index].key;
        let published = node.state.entry(key).and_then(|entry| entry.claim().lease);
        ensure!(
            published.is_none() || node.tenures.contains_key(&index),
            "a lease that was never renewed here went to peers"
        );
        let is_current = |lease: Lease| lease.record.weight > Some(node.knows.cancelled[index]);
        ensure!(published.is_none_or(is_current), "a cancelled lease is still held");
        let Some(listing) = node.state.listing(key) else {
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
        self.clients[index].tenures.iter().filter(|tenure| tenure.good_until > self.now).any(
            |tenure| {
                let holder_runs = self.machines[tenure.machine]
                    .node
                    .as_ref()
                    .is_some_and(|holder| holder.id == tenure.node);
                let bound: Millis = if holder_runs { HOLD } else { SHORTEST_LEASE };
                let heard = node
                    .beacons
                    .get(&tenure.node)
                    .filter(|(beacon, _)| beacon.tenures.get(&index) == Some(&tenure.id));
                tenure.node == node.id
                    || heard.is_some_and(|(_, arrived)| self.now < arrived + bound)
            },
        )
    }

    /// Long after the last fault, every node lists exactly what is running, with every edit.
    pub(super) fn check_settled(&self) -> Result<()> {
        let views: Vec<_> = self
            .machines
            .iter()
            .map(|machine| view_of(&machine.node.as_ref().unwrap().state))
            .collect();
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
