//! Holds each service that is read, and each machine that reports, to a share of memory and of connections.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use muster_proto::turbine::{Problem, ProblemKind};
use parking_lot::Mutex;

use crate::reading::problem;

/// Room for over 10,000 instances of 20 commands each.
const MAX_BYTES: usize = 256 << 20;

/// Who uses memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Party {
    /// A service whose instances are read. Whoever may register it can add instances at will.
    Service(Arc<str>),
    /// The address that reports come from. A reporter chooses its own names, and can open any number of streams.
    Reporter(IpAddr),
}

#[derive(Debug)]
pub(crate) struct Shares {
    memory: Pool,
    connections: Pool,
}

impl Shares {
    pub(crate) fn new(open_files: usize) -> Self {
        Self { memory: Pool::new(MAX_BYTES), connections: Pool::new(open_files / 2) }
    }

    /// An empty claim on a party's memory, counted in bytes.
    pub(crate) fn memory(&self, party: Party) -> Claim {
        self.memory.claim(party)
    }

    /// A claim on one connection to an instance of `service`.
    pub(crate) fn connection(&self, service: &Arc<str>) -> Result<Claim, Problem> {
        let mut claim = self.connections.claim(Party::Service(service.clone()));
        claim.resize(1).map_err(|OverShare| {
            let message = format!(
                "its service has {} connections, which is half of the aggregator's limit on open files",
                self.connections.share
            );
            problem(ProblemKind::OverLimit, message)
        })?;
        Ok(claim)
    }
}

#[derive(Debug)]
struct Pool {
    share: usize,
    used: Mutex<HashMap<Party, Weak<AtomicUsize>>>,
}

impl Pool {
    fn new(share: usize) -> Self {
        Self { share, used: Mutex::default() }
    }

    fn claim(&self, party: Party) -> Claim {
        let mut parties = self.used.lock();
        if parties.len() == parties.capacity() {
            parties.retain(|_, used| used.strong_count() > 0);
            // So that the next sweep is as far off as this one was costly.
            let live = parties.len();
            parties.reserve(live);
        }
        let known = parties.entry(party).or_default();
        let used = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&used);
        Claim { used, share: self.share, held: 0 }
    }
}

/// A part of one party's share, which is given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    used: Arc<AtomicUsize>,
    share: usize,
    held: usize,
}

/// A party has used up its share.
#[derive(Debug)]
pub(crate) struct OverShare;

impl Claim {
    /// Holds `amount` from now on, or else what it held before.
    pub(crate) fn resize(&mut self, amount: usize) -> Result<(), OverShare> {
        let resized = |used| Some(used - self.held + amount).filter(|used| *used <= self.share);
        self.used.fetch_update(Relaxed, Relaxed, resized).map_err(|_| OverShare)?;
        self.held = amount;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.used.fetch_sub(self.held, Relaxed);
    }
}

pub(crate) fn out_of_memory() -> Problem {
    let message = format!(
        "the figures of its service, or of all that report from its address, would take over {} MiB",
        MAX_BYTES >> 20
    );
    problem(ProblemKind::OverLimit, message)
}
