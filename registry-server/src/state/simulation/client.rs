//! Instances that start, change, move between nodes, stop and crash, and the operator who edits and drains them.
//!
//! They call each node's state directly, so that the simulation knows exactly what was acknowledged, and when.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{CLIENTS, GRACE, Millis, World, drains::Drain, node::Node};
use crate::{
    model::{Edit, InstanceKey, LeaseKind, Listing, NodeId, Registration, Stamp, Status},
    state::Origin,
};

pub(super) const RENEWAL_INTERVAL: Millis = 2_000;
pub(super) const SHORTEST_LEASE: Millis = 4_000;
const LONGEST_LEASE: Millis = 8_000;
const LARGE_RECORD_BYTES: usize = 24 * 1024;

#[derive(Debug)]
pub(super) struct Client {
    pub(super) key: InstanceKey,
    /// `None` while it is not running.
    pub(super) kind: Option<LeaseKind>,
    /// Counts its registrations. Each record carries it as its weight, so the checks need not trust stamps.
    pub(super) serial: u32,
    echo: Option<Stamp>,
    next_renewal: Millis,
    /// Those since it last started, the present one last.
    pub(super) sessions: Vec<Session>,
}

/// A time for which a client renews at one node without a break.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) id: u64,
    pub(super) node: NodeId,
    /// The node's lease lasts at least until then.
    pub(super) good_until: Millis,
}

impl Client {
    pub(super) fn new(index: usize) -> Self {
        let service = ["cart", "stock"][index % 2];
        let key = InstanceKey::new(service, &format!("{service}-{index}")).unwrap();
        Self { key, kind: None, serial: 0, echo: None, next_renewal: 0, sessions: Vec::new() }
    }
}

pub(super) fn serial_of(listing: &Listing) -> u32 {
    listing.record.weight.expect("every record has a serial")
}

/// The fields that operators edit. Each value is a number, or `None` if it is cleared.
pub(super) const FIELDS: usize = 3;

pub(super) fn edited_value(listing: &Listing, field: usize) -> Option<u32> {
    let edits = listing.edits.as_ref()?;
    match field {
        0 => edits.status().map(|status| status as u32),
        1 => edits.weight(),
        _ => edits.metadata().next().map(|(_, value)| value.parse().unwrap()),
    }
}

impl World {
    pub(super) fn run_client(&mut self, index: usize, eventful: bool) {
        let running: Vec<_> = self.nodes().map(|(machine, _)| machine).collect();
        let Some(any) = self.rng.choice(running) else { return };
        let (client, home) = (&self.clients[index], self.home(index));
        // The last two change seldom, so that they stay at one node through a whole partition.
        let is_resting = index >= CLIENTS - 2 && client.kind.is_some() && self.rng.u8(..10) > 0;
        match (client.kind, if eventful && !is_resting { self.rng.u8(..100) } else { u8::MAX }) {
            (None, 0..10) => self.start_client(index, any),
            (None, _) => {}
            (Some(_), 0..2) => self.cancel(index, any),
            (Some(_), 2) => {
                self.hang_up(index);
                (self.clients[index].kind, self.clients[index].sessions) = (None, Vec::new());
            }
            (Some(_), 3..6) => self.register(index, home.unwrap_or(any)),
            (Some(LeaseKind::Stream), roll) if home.is_none() || (6..10).contains(&roll) => {
                self.hang_up(index);
                self.register(index, any);
            }
            (Some(_), 6..10) => self.renew(index, any),
            (Some(_), _) if self.now() >= client.next_renewal => {
                self.renew(index, home.unwrap_or(any))
            }
            (Some(_), _) => {}
        }
    }

    pub(super) fn start_client(&mut self, index: usize, machine: usize) {
        if self.clients[index].kind.is_none() {
            self.clients[index].kind = self.rng.choice([LeaseKind::Stream, LeaseKind::Heartbeat]);
            self.register(index, machine);
        }
    }

    /// The machine of the node that a client last renewed at, if that node is still running.
    fn home(&self, index: usize) -> Option<usize> {
        let last = self.clients[index].sessions.last()?;
        self.nodes().find(|(_, node)| node.id == last.node).map(|(machine, _)| machine)
    }

    fn node(&self, machine: usize) -> &Node {
        self.machines[machine].node.as_ref().unwrap()
    }

    fn register(&mut self, index: usize, machine: usize) {
        self.clients[index].serial += 1;
        // Random bytes, since chitchat compresses its messages.
        let is_large = self.large_records && self.rng.bool();
        let mut attachment = vec![0; if is_large { LARGE_RECORD_BYTES } else { 0 }];
        self.rng.fill(&mut attachment);
        let lease =
            Duration::from_millis(self.rng.choice([SHORTEST_LEASE, LONGEST_LEASE]).unwrap());
        let Client { ref key, kind, serial, echo, .. } = self.clients[index];
        // A new id can take over the edits of another at its address, so each has its own port.
        let (host, port, weight) = ("127.0.0.1".into(), 8080 + index as u16, Some(serial));
        let registration =
            Registration { host, port, weight, attachment, ..Registration::default() };
        let stamp = self.node(machine).registry.with(|state| match kind {
            Some(LeaseKind::Stream) => state.attach(key, registration, echo),
            _ => state.register(key, registration, lease, Origin::Direct, echo),
        });
        self.clients[index].echo = Some(stamp.unwrap());
        self.note_renewal(index, machine);
    }

    fn renew(&mut self, index: usize, machine: usize) {
        let client = &self.clients[index];
        let renewed = self.node(machine).registry.with(|state| match client.kind {
            Some(LeaseKind::Stream) => state.ping(&client.key, client.echo.unwrap()),
            _ => state.renew_since(&client.key, client.echo),
        });
        if renewed { self.note_renewal(index, machine) } else { self.register(index, machine) }
    }

    fn note_renewal(&mut self, index: usize, machine: usize) {
        let now = self.now();
        let (client, node) =
            (&mut self.clients[index], self.machines[machine].node.as_mut().unwrap());
        client.next_renewal = now + RENEWAL_INTERVAL;
        let good_until =
            now + if client.kind == Some(LeaseKind::Stream) { GRACE } else { SHORTEST_LEASE };
        match client.sessions.last_mut().filter(|it| it.node == node.id && it.good_until > now) {
            Some(session) => session.good_until = good_until,
            None => {
                let id = self.rng.u64(..);
                client.sessions.push(Session { id, node: node.id, good_until });
                node.sessions.insert(index, id);
            }
        }
    }

    fn hang_up(&self, index: usize) {
        let Client { key, kind, echo, .. } = &self.clients[index];
        if let (Some(LeaseKind::Stream), Some(home)) = (kind, self.home(index)) {
            self.node(home).registry.with(|state| state.disconnect(key, echo.unwrap()));
        }
    }

    /// Cancels on the client's stream if it has one, and otherwise at the machine `any`.
    pub(super) fn cancel(&mut self, index: usize, any: usize) {
        let (home, client) = (self.home(index), &mut self.clients[index]);
        let stream = home.filter(|_| client.kind == Some(LeaseKind::Stream));
        let node = self.machines[stream.unwrap_or(any)].node.as_mut().unwrap();
        node.registry.with(|state| {
            if stream.is_some() {
                return state.detach(&client.key, client.echo.unwrap());
            }
            state.cancel(&client.key, client.echo).unwrap();
            // Without this, the next start could be at a node that has a slow clock and has not heard of the cancel. Then
            // nothing orders the two, and the instance may be dropped once and have to register again.
            client.echo =
                state.entry(&client.key).and_then(|it| it.latest_stamp()).max(client.echo);
        });
        node.knows.cancelled[index] = client.serial;
        (client.kind, client.sessions) = (None, Vec::new());
    }

    pub(super) fn edit_at_random(&mut self) -> Result<()> {
        let (index, field) = (self.rng.usize(..CLIENTS), self.rng.usize(..FIELDS));
        let machine = self.rng.usize(..self.machines.len());
        let value =
            (self.rng.u8(..3) > 0).then(|| self.rng.u32(..if field == 0 { 4 } else { u32::MAX }));
        self.edit(index, machine, field, value)
    }

    pub(super) fn drain(&mut self, index: usize, machine: usize) -> Result<()> {
        self.edit(index, machine, 0, Some(Status::Draining as u32))
    }

    /// An edit that takes the instance out of traffic also starts a drain.
    fn edit(&mut self, index: usize, at: usize, field: usize, value: Option<u32>) -> Result<()> {
        let (machine, key) = (&mut self.machines[at], &self.clients[index].key);
        let Some(node) = &mut machine.node else { return Ok(()) };
        let edit = match field {
            0 => Edit {
                status: Some(value.map(|value| Status::ALL[value as usize])),
                ..Edit::default()
            },
            1 => Edit { weight: Some(value), ..Edit::default() },
            _ => Edit {
                metadata: [("note".into(), value.map(|value| value.to_string()))].into(),
                ..Edit::default()
            },
        };
        let drains = edit.status.flatten().is_some_and(|status| status != Status::Up);
        let Ok(edits) = node.registry.with(|it| it.prepare_edit(key, edit)) else { return Ok(()) };
        let write = (edits.stamp(), value);
        ensure!(
            write.0 > node.knows.edits[index][field].0,
            "an edit of {key} does not outrank one that its node knew"
        );
        machine.files.edits.insert(key.clone(), edits.clone());
        node.registry.with(|state| state.apply_saved_edits(key, &edits));
        self.drains.extend(drains.then(|| Drain::start(node, key, edits.stamp())));
        for knowledge in [&mut node.knows, &mut machine.files.knows, &mut self.acknowledged] {
            knowledge.edits[index][field] = knowledge.edits[index][field].max(write);
        }
        self.edits_made.push((index, field, write));
        Ok(())
    }
}
