//! An instance as a balancer's rules see it. Its health and its connections are kept in a record that outlives each
//! rebuild of the table.

use std::{
    any::Any,
    sync::{Arc, OnceLock, Weak, atomic::Ordering},
    time::{Duration, SystemTime},
};

use muster_proto::turbine::Total;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{
    Balancer, BalancerState,
    health::{EjectionRule, Health},
};
use crate::discovery::{Instance, Member};

/// The share of its calls that an instance starts its warm-up with.
const COLD: f64 = 0.1;
/// How many instances a silent one is compared with, so that the cost does not grow with the service.
const COMPARED: usize = 32;

/// An instance that a [`Rule`](super::Rule) may choose, with what the balancer knows about it.
#[derive(Clone, Debug)]
pub struct Candidate(Arc<Entry>);

#[derive(Debug)]
struct Entry {
    member: Arc<Member>,
    record: Arc<Record>,
    warmth: f64,
    ejection_rule: EjectionRule,
}

/// What lasts from one table to the next, for as long as the instance does.
#[derive(Debug)]
pub(super) struct Record {
    health: Mutex<Health>,
    balancer: Weak<BalancerState>,
    first_seen: Instant,
    /// How long it had been up by then. The wall clock is read only once, so warm-up survives its jumps.
    age_when_seen: Duration,
    attachment: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Record {
    pub(super) fn new(instance: &Instance, balancer: &Arc<BalancerState>, now: Instant) -> Self {
        let age = |since| SystemTime::now().duration_since(since).unwrap_or_default();
        Self {
            health: Mutex::default(),
            balancer: Arc::downgrade(balancer),
            first_seen: now,
            age_when_seen: instance.up_since.map_or(Duration::MAX, age),
            attachment: OnceLock::new(),
        }
    }

    fn warmth(&self, warm_up: Duration, now: Instant) -> f64 {
        let age = self.age_when_seen.saturating_add(now - self.first_seen);
        if age < warm_up { age.div_duration_f64(warm_up).max(COLD) } else { 1.0 }
    }
}

impl Candidate {
    pub(super) fn new(
        member: Arc<Member>,
        record: Arc<Record>,
        policy: &super::Policy,
        now: Instant,
    ) -> Self {
        let warmth = record.warmth(policy.warm_up, now);
        Self(Arc::new(Entry { member, record, warmth, ejection_rule: policy.into() }))
    }

    /// The instance.
    pub fn instance(&self) -> &Arc<Instance> {
        self.0.member.instance()
    }

    /// How many of this balancer's calls it is serving, less the `streaming` ones.
    pub fn in_flight(&self) -> u32 {
        self.health().in_flight
    }

    /// How many of this balancer's `streaming` calls it has open.
    pub fn streams(&self) -> u32 {
        self.health().streams
    }

    /// A moving average of how long it takes to start answering, once it has been called.
    pub fn latency(&self) -> Option<Duration> {
        self.health().latency()
    }

    /// How far its warm-up has come, from 0.1 to 1.
    pub fn warmth(&self) -> f64 {
        self.0.warmth
    }

    /// The calls that it has been sent, and when counting began.
    pub(crate) fn total(&self) -> (Instant, Total) {
        (self.0.record.first_seen, self.health().total)
    }

    /// A value that is kept with the instance and dropped with it, such as its connections. A balancer has one user,
    /// who must always ask for the same type.
    pub(crate) fn attachment<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let attachment = self.0.record.attachment.get_or_init(|| Box::new(make()));
        attachment.downcast_ref().expect("a balancer's attachments are all of one type")
    }

    /// The [`attachment`](Self::attachment), if it has been made.
    pub(crate) fn attached<T: Any>(&self) -> Option<&T> {
        self.0.record.attachment.get()?.downcast_ref()
    }

    pub(crate) fn balancer(&self) -> Option<Balancer> {
        Balancer::upgrade(&self.0.record.balancer)
    }

    /// Whether it has begun a good answer to any call since `time`.
    pub(crate) fn has_answered_since(&self, time: Instant) -> bool {
        self.health().last_answer > Some(time)
    }

    /// Ejects it until this is called again with `false`.
    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        let mut health = self.health();
        if health.frozen_since.is_some() == is_frozen {
            return;
        }
        health.frozen_since = is_frozen.then(Instant::now);
        drop(health);
        if is_frozen { self.note_ejection(true) } else { self.invalidate_table() }
    }

    pub(super) fn note_ejection(&self, unreachable: bool) {
        self.invalidate_table();
        let balancer = self.0.record.balancer.upgrade();
        if let Some(ejections) = balancer.as_ref().and_then(|it| it.ejections.get()) {
            ejections.fetch_add(1, Ordering::Relaxed);
        }
        let instance = self.instance();
        tracing::info!(instance = instance.id, address = %instance.address, unreachable, "ejected an instance");
    }

    pub(super) fn member(&self) -> &Member {
        &self.0.member
    }

    pub(super) fn health(&self) -> MutexGuard<'_, Health> {
        self.0.record.health.lock()
    }

    pub(super) fn ejection_rule(&self) -> EjectionRule {
        self.0.ejection_rule
    }

    pub(super) fn invalidate_table(&self) {
        if let Some(balancer) = self.0.record.balancer.upgrade() {
            balancer.health_changes.fetch_add(1, Ordering::Release);
        }
    }

    /// Whether some instance of the service has been answering its callers in time, since `since` too.
    pub(super) fn service_answers(&self, since: Instant) -> bool {
        self.0.record.balancer.upgrade().is_some_and(|balancer| {
            let answers = |it: &Self| it.health().answers_steadily(since, self.ejection_rule());
            balancer.table.load().in_service().take(COMPARED).any(answers)
        })
    }
}

/// Candidates are equal if they are the same instance in the same balancer.
impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.record, &other.0.record)
    }
}
