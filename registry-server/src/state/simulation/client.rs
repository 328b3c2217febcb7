//! Instances that start, change, move between nodes, stop and crash, and the operator who edits them.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{CLIENTS, GRACE, Millis, World};
use crate::{
    model::{Edit, InstanceKey, LeaseKind, Listing, NodeId, Registration, Stamp, Status},
    state::Origin,
};

const RENEWAL_INTERVAL: Millis = 2_000;
pub(super) const SHORTEST_LEASE: Millis = 6_000;
const LONGEST_LEASE: Millis = 20_000;

#[derive(Debug)]
pub(super) struct Client {
    pub(super) key: InstanceKey,
    /// `None` while it is not running.
    pub(super) kind: Option<LeaseKind>,
    /// Counts its registrations. Each record carries it as its weight, so the checks need not trust stamps.
    pub(super) serial: u32,
    echo: Option<Stamp>,
    next_renewal: Millis,
    /// Its stays at nodes since it last started, the present one last.
    pub(super) tenures: Vec<Tenure>,
}

#[derive(Debug)]
pub(super) struct Tenure {
    pub(super) id: u64,
    pub(super) machine: usize,
    pub(super) node: NodeId,
    /// The node's lease lasts at least until then.
    pub(super) good_until: Millis,
}

impl Client {
    pub(super) fn new(index: usize) -> Self {
        let service = ["cart", "stock"][index % 2];
        let key = InstanceKey::new(service, &format!("{service}-{index}")).unwrap();
        Self { key, kind: None, serial: 0, echo: None, next_renewal: 0, tenures: Vec::new() }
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
        let running: Vec<_> =
            self.machines.iter().filter(|it| it.node.is_some()).map(|it| it.index).collect();
        let Some(any) = self.rng.choice(running) else { return };
        let client = &mut self.clients[index];
        let node_of = |machine: usize| self.machines[machine].node.as_ref().map(|node| node.id);
        let home = client
            .tenures
            .last()
            .filter(|it| node_of(it.machine) == Some(it.node))
            .map(|it| it.machine);
        match (client.kind, if eventful { self.rng.u8(..100) } else { u8::MAX }) {
            (None, 0..10) => {
                client.kind =
                    Some(if self.rng.bool() { LeaseKind::Stream } else { LeaseKind::Heartbeat });
                self.register(index, any);
            }
            (None, _) => {}
            (Some(_), 0..2) => self.cancel(index, home, any),
            (Some(_), 2) => {
                self.hang_up(index, home);
                (self.clients[index].kind, self.clients[index].tenures) = (None, Vec::new());
            }
            (Some(_), 3..6) => self.register(index, home.unwrap_or(any)),
            (Some(LeaseKind::Stream), roll) if home.is_none() || (6..10).contains(&roll) => {
                self.hang_up(index, home);
                self.register(index, any);
            }
            (Some(_), 6..10) => self.renew(index, any),
            (Some(_), _) if self.now >= client.next_renewal => {
                self.renew(index, home.unwrap_or(any))
            }
            (Some(_), _) => {}
        }
    }

    fn register(&mut self, index: usize, machine: usize) {
        let (client, node) =
            (&mut self.clients[index], self.machines[machine].node.as_mut().unwrap());
        client.serial += 1;
        let registration = Registration {
            host: "127.0.0.1".into(),
            weight: Some(client.serial),
            ..Registration::default()
        };
        let lease =
            Duration::from_millis(if self.rng.bool() { SHORTEST_LEASE } else { LONGEST_LEASE });
        let stamp = match client.kind {
            Some(LeaseKind::Stream) => node.state.attach(&client.key, registration, client.echo),
            _ => node.state.register(&client.key, registration, lease, Origin::Direct, client.echo),
        };
        client.echo = Some(stamp.unwrap());
        self.note_renewal(index, machine);
    }

    fn renew(&mut self, index: usize, machine: usize) {
        let (client, node) = (&self.clients[index], self.machines[machine].node.as_mut().unwrap());
        let renewed = match client.kind {
            Some(LeaseKind::Stream) => node.state.ping(&client.key, client.echo.unwrap()),
            _ => node.state.renew_since(&client.key, client.echo),
        };
        if renewed { self.note_renewal(index, machine) } else { self.register(index, machine) }
    }

    fn note_renewal(&mut self, index: usize, machine: usize) {
        let (client, node) =
            (&mut self.clients[index], self.machines[machine].node.as_mut().unwrap());
        client.next_renewal = self.now + RENEWAL_INTERVAL;
        let good_until =
            self.now + if client.kind == Some(LeaseKind::Stream) { GRACE } else { SHORTEST_LEASE };
        match client.tenures.last_mut().filter(|it| it.node == node.id && it.good_until > self.now)
        {
            Some(tenure) => tenure.good_until = good_until,
            None => {
                let id = self.rng.u64(..);
                client.tenures.push(Tenure { id, machine, node: node.id, good_until });
                node.tenures.insert(index, id);
            }
        }
    }

    fn hang_up(&mut self, index: usize, home: Option<usize>) {
        let client = &self.clients[index];
        if let (Some(LeaseKind::Stream), Some(home)) = (client.kind, home) {
            self.machines[home]
                .node
                .as_mut()
                .unwrap()
                .state
                .disconnect(&client.key, client.echo.unwrap());
        }
    }

    fn cancel(&mut self, index: usize, home: Option<usize>, any: usize) {
        let client = &mut self.clients[index];
        let stream = home.filter(|_| client.kind == Some(LeaseKind::Stream));
        let node = self.machines[stream.unwrap_or(any)].node.as_mut().unwrap();
        if stream.is_some() {
            node.state.detach(&client.key, client.echo.unwrap());
        } else {
            node.state.cancel(&client.key, client.echo).unwrap();
            // Without this, the next start could be at a node that has a slow clock and has not heard of the cancel. Then
            // nothing orders the two, and the instance may be dropped once and have to register again.
            client.echo = node
                .state
                .entry(&client.key)
                .and_then(|entry| entry.latest_stamp())
                .max(client.echo);
        }
        node.knows.cancelled[index] = client.serial;
        (client.kind, client.tenures) = (None, Vec::new());
    }

    pub(super) fn edit(&mut self) -> Result<()> {
        let (index, field) = (self.rng.usize(..CLIENTS), self.rng.usize(..FIELDS));
        let machine = self.rng.usize(..self.machines.len());
        let machine = &mut self.machines[machine];
        let (Some(node), key) = (&mut machine.node, &self.clients[index].key) else {
            return Ok(());
        };
        let value =
            (self.rng.u8(..3) > 0).then(|| self.rng.u32(..if field == 0 { 4 } else { u32::MAX }));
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
        let Ok(edits) = node.state.prepare_edit(key, edit) else { return Ok(()) };
        let write = (edits.stamp(), value);
        ensure!(
            write.0 > node.knows.edits[index][field].0,
            "an edit of {key} does not outrank one that its node knew"
        );
        machine.disk.edits.insert(key.clone(), edits.clone());
        node.state.apply_saved_edits(key, &edits);
        for knowledge in [&mut node.knows, &mut machine.disk.knows, &mut self.acknowledged] {
            knowledge.edits[index][field] = knowledge.edits[index][field].max(write);
        }
        self.edits_made.push((index, field, write));
        Ok(())
    }
}
