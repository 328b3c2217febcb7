//! The figures that breakers report, and the set of breakers that metrics and the aggregator read.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_proto::intervals::Cumulative;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Breaker, Latency, Outcome, State, core::Core};

/// One breaker's figures at one moment.
///
/// The totals only rise, so a reporter can send the difference between two readings and count
/// every call exactly once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The breaker's name.
    pub name: Arc<str>,
    /// The service that it calls.
    pub group: Arc<str>,
    /// Its state.
    pub state: State,
    /// Calls that were admitted and have not ended.
    pub in_flight: u64,
    /// The time that `recent` covers. The window slides in tenths, so this may be up to a tenth shorter.
    pub window: Duration,
    /// Calls that ended within the window.
    pub recent: Counts,
    /// Calls that ran and ended within the last minute.
    pub recent_latency: Latency,
    /// Calls since the breaker was built.
    pub total: Counts,
    /// Calls that ran since the breaker was built.
    pub total_latency: Latency,
}

/// What the reporter reads of a breaker.
pub(crate) struct Reading<'a> {
    pub(crate) name: &'a Arc<str>,
    pub(crate) group: &'a str,
    pub(crate) is_metered: bool,
    pub(crate) built: Instant,
    pub(crate) window: Duration,
    pub(crate) total: Cumulative,
    pub(crate) in_flight: u64,
}

impl Breaker {
    pub(crate) fn read(&self) -> Reading<'_> {
        let Core { name, group, is_metered, built, settings, .. } = &*self.0;
        let ((total, in_flight), window) = (self.0.total(), settings.with(|it| it.window));
        Reading { name, group, is_metered: *is_metered, built: *built, window, total, in_flight }
    }
}

/// Calls by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Succeeded.
    pub success: u64,
    /// Failed, other than by a timeout or a full bulkhead.
    pub failure: u64,
    /// Timed out.
    pub timeout: u64,
    /// Turned away by a full bulkhead.
    pub rejected: u64,
    /// Ended with a result that does not count.
    pub ignored: u64,
    /// Dropped by their caller.
    pub cancelled: u64,
    /// Refused by the open breaker.
    pub short_circuited: u64,
    /// Over the slow-call threshold. These are counted by their outcome too.
    pub slow: u64,
    /// Fallbacks that gave a value.
    pub fallback_success: u64,
    /// Fallbacks that failed.
    pub fallback_failure: u64,
}

impl Counts {
    /// `outcome` is `None` for a cancelled call.
    pub(super) fn record(&mut self, outcome: Option<Outcome>, slow: bool) {
        self.slow += u64::from(slow);
        match outcome {
            Some(Outcome::Success) => self.success += 1,
            Some(Outcome::Failure) => self.failure += 1,
            Some(Outcome::Timeout) => self.timeout += 1,
            Some(Outcome::Rejected) => self.rejected += 1,
            Some(Outcome::Ignored) => self.ignored += 1,
            None => self.cancelled += 1,
        }
    }

    pub(super) fn plus(self, other: &Self) -> Self {
        Self {
            success: self.success + other.success,
            failure: self.failure + other.failure,
            timeout: self.timeout + other.timeout,
            rejected: self.rejected + other.rejected,
            ignored: self.ignored + other.ignored,
            cancelled: self.cancelled + other.cancelled,
            short_circuited: self.short_circuited + other.short_circuited,
            slow: self.slow + other.slow,
            fallback_success: self.fallback_success + other.fallback_success,
            fallback_failure: self.fallback_failure + other.fallback_failure,
        }
    }

    /// The calls that count against the callee.
    pub fn errors(&self) -> u64 {
        self.failure + self.timeout + self.rejected
    }

    /// The calls that count at all: successes and errors.
    pub fn calls(&self) -> u64 {
        self.success + self.errors()
    }
}

/// A set of breakers to report on. Clones share it.
///
/// It is a [`Collector`](prometheus_client::collector::Collector) for Prometheus, and serves
/// [`hystrix_stream`](Self::hystrix_stream).
#[derive(Clone, Debug, Default)]
pub struct Breakers {
    by_name: Arc<Mutex<BTreeMap<Arc<str>, Breaker>>>,
    in_use: CancellationToken,
}

impl Breakers {
    /// Adds a breaker that was built alone, in place of any other of its name.
    pub fn insert(&self, breaker: &Breaker) {
        self.by_name.lock().insert(breaker.0.name.clone(), breaker.clone());
        self.in_use.cancel();
    }

    /// The breakers in order of name, each followed by those of its [methods](Breaker::methods).
    pub fn list(&self) -> Vec<Breaker> {
        self.by_name.lock().values().flat_map(Breaker::with_methods).collect()
    }

    pub(crate) fn get_or_insert(&self, name: Arc<str>, make: impl FnOnce() -> Breaker) -> Breaker {
        let make = || {
            self.in_use.cancel();
            make()
        };
        self.by_name.lock().entry(name).or_insert_with(make).clone()
    }

    /// A token that is cancelled once there is something to report.
    pub(crate) fn in_use(&self) -> &CancellationToken {
        &self.in_use
    }
}
