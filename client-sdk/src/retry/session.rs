//! One retried operation, with its policy and its listeners. The async, blocking and stateful loops all ask it what
//! follows a failure.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Attempt, Event, GiveUp, Hints, Limits, Policy, Retry, Schedule, Settings};
use crate::context::Context;

pub(super) struct Session<E> {
    retry: Retry,
    settings: Arc<Settings>,
    policy: Option<Policy<E>>,
    began: Instant,
    schedule: Schedule,
}

impl<E: fmt::Debug> Session<E> {
    pub(super) fn begin(retry: &Retry, policy: Option<Policy<E>>) -> Self {
        let settings = retry.0.settings.get();
        if let Some(budget) = &settings.budget {
            budget.deposit();
        }
        retry.0.listeners.notify(Event::Started);
        Self {
            retry: retry.clone(),
            settings,
            policy,
            began: Instant::now(),
            schedule: Schedule::default(),
        }
    }

    pub(super) fn failures(&self) -> u32 {
        self.schedule.failures
    }

    /// The context for the next attempt.
    pub(super) fn context(&self) -> Context {
        Context::current().with_attempt(self.schedule.failures.saturating_add(1))
    }

    pub(super) fn succeeded(&self) {
        self.retry
            .0
            .listeners
            .notify(Event::Succeeded { attempts: self.schedule.failures.saturating_add(1) });
    }

    /// The pause before the next attempt, or why there is none.
    pub(super) fn failed(&mut self, error: &E, hints: Hints) -> Result<Duration, GiveUp> {
        let next = self.decide(error, hints);
        let (name, attempts) = (&*self.retry.0.name, self.schedule.failures);
        // The error is left out of the log: only its owner knows whether it holds secrets.
        self.retry.0.listeners.notify(match next {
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
        let Self { settings, policy, began, schedule, .. } = self;
        let limits = Limits {
            attempts: settings.attempts.or(settings.default_attempts.filter(|_| policy.is_none())),
            backoff: &settings.backoff,
            budget: settings.budget.as_ref(),
            max_pushback: settings.max_pushback,
        };
        schedule.failed(limits, hints, |number, delay| {
            let attempt = Attempt { error, number, elapsed: began.elapsed(), delay };
            GiveUp::Policy.unless(policy.as_mut().is_none_or(|policy| policy.allows(&attempt)))?;
            let in_time = settings.time_limit.is_none_or(|it| attempt.next_begins_within(it));
            GiveUp::TimeLimit.unless(in_time)
        })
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
