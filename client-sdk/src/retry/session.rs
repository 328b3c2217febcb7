//! The decisions of one retried operation. The async, blocking and stateful loops all ask here.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Attempt, Event, GiveUp, Policy, Pushback, Retry, Settings};
use crate::context::Context;

pub(super) struct Session<E> {
    retry: Retry,
    settings: Arc<Settings>,
    policy: Option<Policy<E>>,
    began: Instant,
    failures: u32,
    /// The backoff's position, which a pushback sets back.
    pauses: u32,
}

/// What the caller knows about an error.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub(super) retryable: bool,
    pub(super) pushback: Option<Pushback>,
    /// The time until the deadline, if it binds the next attempt.
    pub(super) remaining: Option<Duration>,
}

impl Hints {
    pub(super) const NONE: Self = Self { retryable: true, pushback: None, remaining: None };
}

impl<E: fmt::Debug> Session<E> {
    pub(super) fn begin(retry: &Retry, policy: Option<Policy<E>>) -> Self {
        let settings = retry.0.settings.get();
        if let Some(budget) = &settings.budget {
            budget.deposit();
        }
        retry.0.listeners.tell(Event::Started);
        Self {
            retry: retry.clone(),
            settings,
            policy,
            began: Instant::now(),
            failures: 0,
            pauses: 0,
        }
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    /// The context for the next attempt.
    pub(super) fn context(&self) -> Context {
        Context::current().with_attempt(self.failures.saturating_add(1))
    }

    pub(super) fn succeeded(&self) {
        self.retry.0.listeners.tell(Event::Succeeded { attempts: self.failures.saturating_add(1) });
    }

    /// The pause before the next attempt, or why there is none.
    pub(super) fn failed(&mut self, error: &E, hints: Hints) -> Result<Duration, GiveUp> {
        self.failures = self.failures.saturating_add(1);
        let next = self.decide(error, hints);
        let (name, attempts) = (&*self.retry.0.name, self.failures);
        // The error is left out of the log: only its owner knows whether it holds secrets.
        self.retry.0.listeners.tell(match next {
            Ok(delay) => {
                tracing::debug!(retry = name, attempts, ?delay, "retrying");
                Event::Retrying { attempt: attempts, error, delay }
            }
            Err(reason) => {
                tracing::debug!(retry = name, attempts, %reason, "giving up");
                Event::GaveUp { attempts, error, reason }
            }
        });
        next
    }

    fn decide(&mut self, error: &E, hints: Hints) -> Result<Duration, GiveUp> {
        let unless = |stop: bool, reason| if stop { Err(reason) } else { Ok(()) };
        let settings = &*self.settings;
        unless(!hints.retryable, GiveUp::Policy)?;
        let limit =
            settings.attempts.or(settings.default_attempts.filter(|_| self.policy.is_none()));
        unless(limit.is_some_and(|limit| self.failures >= limit), GiveUp::Attempts)?;
        let delay = match hints.pushback {
            None => {
                self.pauses = self.pauses.saturating_add(1);
                settings.backoff.delay(self.pauses)
            }
            Some(Pushback::After(delay)) if delay <= settings.max_pushback => {
                self.pauses = 0;
                delay
            }
            Some(_) => return Err(GiveUp::Pushback),
        };
        let attempt =
            Attempt { error, number: self.failures, elapsed: self.began.elapsed(), delay };
        unless(
            self.policy.as_mut().is_some_and(|policy| !policy.allows(&attempt)),
            GiveUp::Policy,
        )?;
        unless(
            settings.time_limit.is_some_and(|limit| !attempt.next_begins_within(limit)),
            GiveUp::TimeLimit,
        )?;
        unless(hints.remaining.is_some_and(|remaining| delay >= remaining), GiveUp::Deadline)?;
        // Last, so that only a retry that happens is paid for.
        unless(
            settings.budget.as_ref().is_some_and(|budget| !budget.try_withdraw()),
            GiveUp::Budget,
        )?;
        Ok(delay)
    }
}

/// Lets other tasks run even when there is no delay, or a loop of instant failures would starve them.
pub(super) async fn pause(delay: Duration) {
    if delay.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(delay).await }
}

/// Both calling `operation` and polling its future happen in `context`.
pub(super) fn attempt<F: Future>(
    context: Context,
    operation: impl FnOnce() -> F,
) -> impl Future<Output = F::Output> {
    context.scope(async { operation().await })
}
