//! Choosing which instance of a service gets a call.
//!
//! `muster.grpc(..)`, `muster.http(..)` and `muster.tcp(..)` each hold a [`Balancer`], which their `balance` method
//! sets up. One also works alone, for any protocol, as a plain call or as a [`BalanceLayer`]:
//!
//! ```
//! use muster_sdk::{
//!     balance::{Balancer, Outcome, Rule},
//!     discovery::Roster,
//!     net::Address,
//! };
//!
//! let replicas = Roster::fixed([5432, 5433].map(|port| Address::new("127.0.0.1", port, false)));
//! let balancer = Balancer::builder("replicas", replicas).rule(Rule::RoundRobin).build()?;
//!
//! let first = balancer.choose()?;
//! let dead = first.instance().id.clone();
//! first.finish(Outcome::Unreachable);
//!
//! assert_eq!(balancer.skipped()[0].instance.id, dead);
//! assert_ne!(balancer.choose()?.instance().id, dead);
//! # Ok::<_, anyhow::Error>(())
//! ```
//!
//! Instances are narrowed in this order: those that are up, the subset, those not ejected, the canary split, the zone.
//! The [`Rule`] chooses among what is left. All that is worked out when something changes, so a choice costs the same
//! however many instances there are.

mod alias;
mod builder;
mod candidate;
mod choice;
mod health;
mod layer;
mod origin;
mod policy;
mod ring;
mod rule;
mod skipped;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicU64, AtomicUsize, Ordering},
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

pub use self::{
    builder::BalancerBuilder,
    candidate::Candidate,
    choice::{Choice, Outcome},
    layer::{BalanceLayer, BalanceService},
    policy::{Subset, Zones},
    rule::{CustomRule, Rule},
    skipped::{NoInstance, Reason, Skipped},
};
use self::{
    origin::Origin,
    policy::Policy,
    table::{Inputs, Table},
};
use crate::{
    config::Live,
    discovery::{Instance, Roster},
};

/// Spreads calls over a service's instances, and learns from how they end. Clones share what it has learnt.
#[derive(Clone, Debug)]
pub struct Balancer(Arc<BalancerState>);

#[derive(Debug)]
pub(crate) struct BalancerState {
    service: Arc<str>,
    policy: Live<Policy>,
    /// Counts ejections and early returns, each of which invalidates the table.
    health_changes: AtomicU64,
    /// Kept outside the table, so that a rebuild does not send round robin back to the first instance.
    turn: AtomicUsize,
    table: ArcSwap<Table>,
    /// Locked while the table is rebuilt.
    origin: Mutex<Origin>,
    /// Keeps the reporter going while a client outlives its `Muster`.
    reporting: OnceLock<Arc<DropGuard>>,
    ejections: OnceLock<Arc<AtomicU64>>,
}

impl Balancer {
    /// Starts a balancer for `service` over `roster`, which is `muster.discover(service)` or a [`Roster::fixed`].
    pub fn builder(service: &str, roster: Roster) -> BalancerBuilder {
        BalancerBuilder::new(service, roster)
    }

    fn new(service: Arc<str>, origin: Origin, policy: Live<Policy>) -> Self {
        Self(Arc::new(BalancerState {
            service,
            policy,
            health_changes: 0.into(),
            // Callers that start together should not all begin with the same instance.
            turn: fastrand::usize(..).into(),
            table: ArcSwap::default(),
            origin: Mutex::new(origin),
            reporting: OnceLock::new(),
            ejections: OnceLock::new(),
        }))
    }

    /// The service's name.
    pub fn service(&self) -> &Arc<str> {
        &self.0.service
    }

    /// Waits for the registry's first answer, unless the addresses are fixed. Until then there is nothing to choose.
    pub async fn settled(&self) {
        let source = self.table(Instant::now()).source();
        if let Some((roster, _)) = source {
            roster.settled().await;
        }
    }

    /// Chooses an instance for one call. When every instance is ejected it still chooses one, which may have recovered.
    pub fn choose(&self) -> Result<Choice, NoInstance> {
        self.choose_avoiding(None, &[], Instant::now())
    }

    /// Like [`choose`](Self::choose), with a key for [`Rule::ConsistentHash`] or a custom rule. A key also stays on one
    /// side of a canary split.
    pub fn choose_by(&self, key: impl AsRef<[u8]>) -> Result<Choice, NoInstance> {
        self.choose_avoiding(Some(key.as_ref()), &[], Instant::now())
    }

    /// The instances that get no calls just now, or hardly any, and why.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.table(Instant::now()).skipped()
    }

    pub(crate) fn reported_by(&self, reporting: Arc<DropGuard>) -> Weak<BalancerState> {
        self.0.reporting.get_or_init(|| reporting);
        Arc::downgrade(&self.0)
    }

    pub(crate) fn counting_ejections_in(&self, count: Arc<AtomicU64>) -> Weak<BalancerState> {
        self.0.ejections.get_or_init(|| count);
        Arc::downgrade(&self.0)
    }

    pub(crate) fn upgrade(shared: &Weak<BalancerState>) -> Option<Self> {
        shared.upgrade().map(Self)
    }

    /// Chooses one of `tried` only if there is no other.
    pub(crate) fn choose_avoiding(
        &self,
        key: Option<&[u8]>,
        tried: &[Candidate],
        now: Instant,
    ) -> Result<Choice, NoInstance> {
        self.choose_for(false, key, tried, now)
    }

    /// Like [`choose_avoiding`](Self::choose_avoiding), for a stream or another call.
    pub(crate) fn choose_for(
        &self,
        is_stream: bool,
        key: Option<&[u8]>,
        tried: &[Candidate],
        now: Instant,
    ) -> Result<Choice, NoInstance> {
        loop {
            let table = self.table(now);
            let select = |tried| {
                table.select(&rule::Query { key, tried, is_stream, now, turn: &self.0.turn })
            };
            let Some(candidate) = select(tried).or_else(|| select(&[])) else {
                return Err(NoInstance::new(&self.0.service, table.problem(), &table.skipped()));
            };
            // A withdrawn instance means that the roster has moved on, so the next table lacks it.
            if let Some(choice) = Choice::claim(candidate, is_stream, now) {
                return Ok(choice);
            }
        }
    }

    /// Whether any instance is left besides `tried`, even an ejected one.
    pub(crate) fn has_other(&self, tried: &[Candidate]) -> bool {
        self.table(Instant::now()).candidates().any(|candidate| !tried.contains(candidate))
    }

    /// Whether an instance that is not ejected is left besides `tried`.
    pub(crate) fn has_other_in_service(&self, tried: &[Candidate]) -> bool {
        self.table(Instant::now()).in_service().any(|candidate| !tried.contains(candidate))
    }

    /// The instances that may be called, ejected or not.
    pub(crate) fn candidates(&self) -> Vec<Candidate> {
        self.table(Instant::now()).candidates().cloned().collect()
    }

    /// The first value that `find` gives for an instance, ejected or not.
    pub(crate) fn find_map<T>(&self, find: impl FnMut(&Candidate) -> Option<T>) -> Option<T> {
        self.table(Instant::now()).candidates().find_map(find)
    }

    /// The instances that may be called, and whether each is ejected.
    pub(crate) fn callable(&self) -> Vec<(Arc<Instance>, bool)> {
        let table = self.table(Instant::now());
        let in_service = table.in_service().count();
        table
            .candidates()
            .enumerate()
            .map(|(at, it)| (it.instance().clone(), at >= in_service))
            .collect()
    }

    /// Completes once `instance` has left the roster, or its lease has lapsed.
    pub(crate) async fn unlisted(&self, instance: &Instance) {
        loop {
            let table = Guard::into_inner(self.table(Instant::now()));
            let Some((roster, version)) = table.source().filter(|_| table.lists(&instance.id))
            else {
                return;
            };
            drop(table);
            roster.newer_than(version).await;
        }
    }

    /// Forgets what was learnt about the instances, and lets go of their connections.
    pub(crate) fn start_afresh(&self) {
        let _rebuilding = self.0.origin.lock();
        self.0.table.store(Arc::default());
    }

    fn table(&self, now: Instant) -> Guard<Arc<Table>> {
        let table = self.0.table.load();
        if table.is_current(self.inputs(&table), now) {
            return table;
        }
        let mut origin = self.0.origin.lock();
        let old = self.0.table.load_full();
        // Read before what they count, so that a change during the build causes another.
        let inputs = self.inputs(&old);
        if !old.is_current(inputs, now) {
            let policy = self.0.policy.get();
            let roster = origin.roster(&policy.addresses, inputs.policy);
            let inputs = Inputs { roster: roster.version(), ..inputs };
            let mut table = Table::build(inputs, &roster.view(), &policy, &old, &self.0, now);
            table.roster = Some(roster);
            self.0.table.store(Arc::new(table));
        }
        self.0.table.load()
    }

    fn inputs(&self, table: &Table) -> Inputs {
        Inputs {
            roster: table.roster.as_ref().map_or(0, Roster::version),
            policy: self.0.policy.generation(),
            health: self.0.health_changes.load(Ordering::Acquire),
        }
    }
}
