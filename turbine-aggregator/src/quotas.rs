//! Limits the memory and the connections of each service that is read, and of each machine that reports.
//!
//! Every party has the same fixed quota, whatever the others use. `muster_net::Shares` is different: it divides one total.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use muster_proto::{
    ServiceName,
    turbine::{Problem, ProblemKind},
};
use parking_lot::Mutex;

use crate::reading::problem;

/// Room for over 10,000 instances of 20 commands each.
const MAX_BYTES: usize = 256 << 20;

/// Who uses memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Party {
    /// A service whose instances are read. Whoever may register it can add instances at will.
    Service(ServiceName),
    /// The address that reports come from. A reporter chooses its own names, and can open any number of streams.
    Reporter(IpAddr),
}

#[derive(Debug)]
pub(crate) struct Quotas {
    memory: Quota,
    connections: Quota,
}

impl Quotas {
    pub(crate) fn new(open_files: usize) -> Self {
        let quota = |limit| Quota { limit, used: Mutex::default() };
        Self { memory: quota(MAX_BYTES), connections: quota(open_files / 2) }
    }

    /// An empty reservation of a party's memory, counted in bytes.
    pub(crate) fn memory(&self, party: Party) -> Reservation {
        self.memory.reserve(party)
    }

    /// Reserves one connection to an instance of `service`.
    pub(crate) fn connection(&self, service: &ServiceName) -> Result<Reservation, Problem> {
        let mut reservation = self.connections.reserve(Party::Service(service.clone()));
        reservation.resize(1).map_err(|OverQuota| {
            let message = format!(
                "its service has {} connections, which is half of the aggregator's limit on open files",
                self.connections.limit
            );
            problem(ProblemKind::OverLimit, message)
        })?;
        Ok(reservation)
    }
}

#[derive(Debug)]
struct Quota {
    limit: usize,
    used: Mutex<HashMap<Party, Weak<AtomicUsize>>>,
}

impl Quota {
    fn reserve(&self, party: Party) -> Reservation {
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
        Reservation { used, limit: self.limit, amount: 0 }
    }
}

/// A part of one party's quota, which is given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    used: Arc<AtomicUsize>,
    limit: usize,
    amount: usize,
}

/// A party has used up its quota.
#[derive(Debug)]
pub(crate) struct OverQuota;

impl Reservation {
    /// Changes the reservation to `amount`. On failure it stays as it was.
    pub(crate) fn resize(&mut self, amount: usize) -> Result<(), OverQuota> {
        let resized = |used| Some(used - self.amount + amount).filter(|used| *used <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, resized).map_err(|_| OverQuota)?;
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}

pub(crate) fn out_of_memory() -> Problem {
    let message = format!(
        "the figures of its service, or of all that report from its address, would take over {} MiB",
        MAX_BYTES >> 20
    );
    problem(ProblemKind::OverLimit, message)
}
