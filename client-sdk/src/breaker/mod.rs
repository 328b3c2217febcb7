//! Circuit breakers: stop calling what keeps failing, and try it again later.
//!
//! ```
//! use muster_sdk::breaker::{Breaker, Failure};
//!
//! # async fn rank() -> std::io::Result<Vec<u32>> { Err(std::io::Error::other("down")) }
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let ranking = Breaker::builder("ranking").build()?;
//! for _ in 0..20 {
//!     assert!(matches!(ranking.call(rank()).await, Err(Failure::Error(_))));
//! }
//! assert!(matches!(ranking.call(rank()).await, Err(Failure::Open(_))));
//!
//! let popular = ranking.call_or(rank(), |_why| async { Ok(vec![1, 2, 3]) }).await?;
//! assert_eq!(popular, [1, 2, 3]);
//! # Ok(()) }
//! ```

mod call;
mod circuit;
mod core;
mod error;
mod hystrix;
mod latency;
mod layer;
mod methods;
mod metrics;
mod settings;
mod stats;
mod window;

use std::sync::Arc;

use tokio::{sync::broadcast, time::Instant};

use self::core::{Admitted, Core};
pub use self::{
    call::{AnyError, Judge, Judged, When},
    circuit::{Mode, State},
    error::{BreakerOpen, Failure, NoError},
    latency::Latency,
    layer::{BreakerLayer, BreakerService},
    settings::BreakerBuilder,
    stats::{Breakers, Counts, Stats},
};
use crate::boilerplate::partial_debug;

/// A circuit breaker. Clones share its state.
///
/// It opens when at least 20 calls finished in the last 10 s and at least half of them failed.
/// After 5 s it admits a trial call, whose result alone closes or reopens it.
#[derive(Clone)]
pub struct Breaker(Arc<Core>);

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The callee did its job.
    Success,
    /// The callee failed.
    Failure,
    /// The callee took too long. Counts as a failure.
    Timeout,
    /// A full bulkhead turned the call away. Counts as a failure.
    Rejected,
    /// The result says nothing about the callee's health, as with a bad request.
    Ignored,
}

/// A change of a breaker's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    /// The state that it left.
    pub from: State,
    /// The state that it entered.
    pub to: State,
}

/// Permission to make one call, from [`Breaker::try_acquire`].
///
/// Dropping it unfinished counts as a cancellation: no failure is recorded, and if the call was a
/// trial, the next caller makes another.
#[derive(Debug)]
#[must_use = "report the call's outcome with `finish`"]
pub struct Permit {
    breaker: Breaker,
    call: Admitted,
}

impl Permit {
    /// Whether this call decides if the breaker closes. Finish a stream that does as soon as it
    /// shows that the callee is healthy.
    pub fn is_trial(&self) -> bool {
        self.call.is_trial
    }

    /// Takes the call's duration now and its outcome later, so that a long stream is not a slow call.
    pub fn stop_clock(&mut self) {
        self.call.ended.get_or_insert_with(Instant::now);
    }

    /// Records how the call ended.
    pub fn finish(mut self, outcome: Outcome) {
        self.call.outcome = Some(outcome);
    }

    pub(crate) fn finish_at(mut self, outcome: Outcome, now: Instant) {
        self.call.recorded = Some(now);
        self.finish(outcome);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.breaker.0.record(&self.call);
    }
}

impl Breaker {
    /// Starts from the default settings. `name` appears in errors, metrics and configuration keys.
    pub fn builder(name: impl AsRef<str>) -> BreakerBuilder {
        BreakerBuilder::new(name.as_ref())
    }

    /// The name given to [`builder`](Self::builder).
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Asks permission for one call that you make and judge yourself: a blocking one, or a stream.
    ///
    /// The breaker's `timeout` and bulkhead apply to [`call`](Self::call), not here.
    pub fn try_acquire(&self) -> Result<Permit, BreakerOpen> {
        self.clone().into_permit(Instant::now())
    }

    pub(crate) fn into_permit(self, now: Instant) -> Result<Permit, BreakerOpen> {
        Ok(Permit { call: self.0.admit(now)?, breaker: self })
    }

    /// The present state. An open breaker becomes half-open when a call arrives after its wait.
    pub fn state(&self) -> State {
        self.0.state()
    }

    /// Forces the breaker open or closed, whatever its settings say, until set to
    /// [`Mode::Automatic`] again. Its [`methods`](Self::methods) follow.
    pub fn set_mode(&self, mode: Mode) {
        self.0.set_mode(mode);
        self.methods().iter().for_each(|method| method.set_mode(mode));
    }

    /// Notices of the changes of state from now on. A reader over 32 behind loses the oldest.
    pub fn transitions(&self) -> broadcast::Receiver<Transition> {
        self.0.transitions.subscribe()
    }

    /// Counts and latencies, recent and since the breaker was built.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

partial_debug!(Breaker, name = self.0.name);
