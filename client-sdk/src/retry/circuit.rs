//! Spring Retry's circuit-breaker policy.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{GiveUp, Hints, Policy, Retry, session::Session};
use crate::{
    boilerplate::partial_debug,
    breaker::{BreakerOpen, Failure},
};

/// Counts failures across calls, and refuses calls for a while once a [`Retry`]'s attempts are used
/// up within a window. Clones share it.
///
/// Each call makes one attempt, without a pause. Successes do not reset the count, and it closes
/// without a trial. A [`Breaker`](crate::breaker::Breaker), which judges by failure rate, suits busy
/// callers better.
pub struct Circuit<E> {
    retry: Retry,
    policy: Option<Policy<E>>,
    window: Duration,
    open_for: Duration,
    phase: Arc<Mutex<Phase<E>>>,
}

enum Phase<E> {
    Quiet,
    /// Since the first failure.
    Counting(Instant, Session<E>),
    Open(Instant),
}

impl Retry {
    /// A circuit that opens for `open_for` when this retry's attempts all fail within `window`.
    pub fn circuit<E>(&self, window: Duration, open_for: Duration) -> Circuit<E> {
        Circuit {
            retry: self.clone(),
            policy: None,
            window,
            open_for,
            phase: Arc::new(Mutex::new(Phase::Quiet)),
        }
    }
}

impl<E: fmt::Debug> Circuit<E> {
    /// Opens when `policy` says stop; see [`Retry::policy`].
    #[must_use]
    pub fn policy(mut self, policy: Policy<E>) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Runs `operation` unless the circuit is open.
    pub async fn run<T>(
        &self,
        operation: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure<E>> {
        self.admit()?;
        operation.await.map_err(|error| self.failed(error))
    }

    /// Like [`run`](Self::run), for blocking code.
    pub fn run_blocking<T>(
        &self,
        operation: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Failure<E>> {
        self.admit()?;
        operation().map_err(|error| self.failed(error))
    }

    fn admit(&self) -> Result<(), Failure<E>> {
        match *self.phase.lock() {
            Phase::Open(since) if since.elapsed() <= self.open_for => {
                Err(Failure::Open(BreakerOpen { name: self.retry.0.name.clone(), forced: false }))
            }
            _ => Ok(()),
        }
    }

    fn failed(&self, error: E) -> Failure<E> {
        let mut phase = self.phase.lock();
        let (since, mut session) = match std::mem::replace(&mut *phase, Phase::Quiet) {
            // The call began before the circuit opened.
            Phase::Open(since) if since.elapsed() <= self.open_for => {
                *phase = Phase::Open(since);
                return Failure::Error(error);
            }
            Phase::Counting(since, session) if since.elapsed() <= self.window => (since, session),
            _ => (Instant::now(), Session::begin(&self.retry, self.policy.clone())),
        };
        *phase = match session.failed(&error, Hints::NONE) {
            Ok(_) | Err(GiveUp::Budget) => Phase::Counting(since, session),
            Err(_) => Phase::Open(Instant::now()),
        };
        Failure::Error(error)
    }
}

impl<E> Clone for Circuit<E> {
    fn clone(&self) -> Self {
        Self {
            retry: self.retry.clone(),
            policy: self.policy.clone(),
            phase: self.phase.clone(),
            ..*self
        }
    }
}

partial_debug!(Circuit<E>, retry = self.retry);
