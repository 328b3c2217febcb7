//! A model of what chitchat promises: each node's keys arrive in the order in which they were written, by any path, with
//! those that were overwritten left out. A message may stop anywhere.

use std::{collections::BTreeSet, rc::Rc};

use anyhow::Result;

use super::{Millis, STEP, World, checks::Beacon};
use crate::model::{Fact, NodeId};

#[derive(Clone)]
pub(super) enum Value {
    Fact(Fact),
    Beacon(Rc<Beacon>),
}

impl Value {
    fn replaces(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fact(Fact::Instance(one, _)), Self::Fact(Fact::Instance(other, _))) => {
                one == other
            }
            (Self::Fact(Fact::Caller(one, _)), Self::Fact(Fact::Caller(other, _))) => one == other,
            (Self::Beacon(_), Self::Beacon(_)) => true,
            _ => false,
        }
    }
}

/// What one node has published, or a copy of it, in version order.
#[derive(Clone)]
pub(super) struct Log {
    pub(super) url: Rc<str>,
    pub(super) entries: Vec<(u64, Value)>,
}

impl Log {
    pub(super) fn version(&self) -> u64 {
        self.entries.last().map_or(0, |(version, _)| *version)
    }

    pub(super) fn put(&mut self, version: u64, value: Value) {
        self.entries.retain(|(_, old)| !value.replaces(old));
        self.entries.push((version, value));
    }

    pub(super) fn facts(&self) -> Vec<Fact> {
        self.entries
            .iter()
            .filter_map(
                |(_, value)| if let Value::Fact(fact) = value { Some(fact.clone()) } else { None },
            )
            .collect()
    }

    pub(super) fn tally(&self) -> u64 {
        self.entries
            .iter()
            .filter(|(_, value)| matches!(value, Value::Fact(_)))
            .map(|(version, _)| version)
            .sum()
    }

    /// The last beacon, if this is exactly what the publisher had then.
    pub(super) fn beacon(&self) -> Option<Rc<Beacon>> {
        let (_, Value::Beacon(beacon)) = self.entries.last()? else { return None };
        (beacon.tally == self.tally()).then(|| beacon.clone())
    }
}

struct Message {
    arrives: Millis,
    machine: usize,
    /// It is lost if the machine has restarted.
    to: NodeId,
    publisher: NodeId,
    delta: Log,
}

pub(super) struct Network {
    loss: f64,
    cuts: BTreeSet<(usize, usize)>,
    in_flight: Vec<Message>,
}

impl Network {
    pub(super) fn new(loss: f64) -> Self {
        Self { loss, cuts: BTreeSet::new(), in_flight: Vec::new() }
    }

    /// Cuts one direction.
    pub(super) fn cut(&mut self, from: usize, to: usize) {
        self.cuts.insert((from, to));
    }

    pub(super) fn heal(&mut self) {
        self.cuts.clear();
    }

    pub(super) fn is_open(&self, from: usize, to: usize) -> bool {
        from != to && !self.cuts.contains(&(from, to))
    }
}

impl World {
    /// Sends a round over every open link, and delivers what is due in any order, checking after each message.
    pub(super) fn gossip(&mut self) -> Result<()> {
        let running = || {
            self.machines.iter().filter_map(|machine| Some((machine.index, machine.node.as_ref()?)))
        };
        for ((from, sender), (to, receiver)) in
            running().flat_map(|from| running().map(move |to| (from, to)))
        {
            if !self.network.is_open(from, to) {
                continue;
            }
            for (publisher, log) in &sender.logs {
                let has = receiver.logs.get(publisher).map_or(0, Log::version);
                let mut faulty = || self.rng.f64() < self.network.loss;
                let (lost, cut_short, delayed) = (faulty(), faulty(), faulty());
                if log.version() <= has || lost {
                    continue;
                }
                let mut entries: Vec<_> =
                    log.entries.iter().filter(|(version, _)| *version > has).cloned().collect();
                if cut_short {
                    entries.truncate(self.rng.usize(1..=entries.len()));
                }
                self.network.in_flight.push(Message {
                    arrives: self.now + if delayed { self.rng.u64(..5 * STEP) } else { 0 },
                    machine: to,
                    to: receiver.id,
                    publisher: *publisher,
                    delta: Log { url: log.url.clone(), entries },
                });
            }
        }
        let now = self.now;
        let mut due: Vec<_> =
            self.network.in_flight.extract_if(.., |message| message.arrives <= now).collect();
        self.rng.shuffle(&mut due);
        for Message { machine, to, publisher, delta, .. } in due {
            let Some(node) = self.machines[machine].node.as_mut().filter(|node| node.id == to)
            else {
                continue;
            };
            if node.receive(publisher, delta, now) {
                self.check_listings(machine)?;
            }
        }
        Ok(())
    }
}
