//! The rule for whether and when to retry. A [`Retry`](super::Retry) and the SDK's clients both follow it, each with
//! its own limits.

use std::time::Duration;

use super::{Backoff, Budget, GiveUp, Pushback};

/// The limits on one operation's retries.
pub(crate) struct Limits<'a> {
    pub(crate) attempts: Option<u32>,
    pub(crate) backoff: &'a Backoff,
    pub(crate) budget: Option<&'a Budget>,
    pub(crate) max_pushback: Duration,
}

/// What is known about a failed attempt.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    pub(crate) retryable: bool,
    pub(crate) pushback: Option<Pushback>,
    /// The time until the deadline, if that applies to the next attempt.
    pub(crate) remaining: Option<Duration>,
}

impl Hints {
    pub(super) const NONE: Self = Self { retryable: true, pushback: None, remaining: None };
}

/// How far one operation's retries have come.
#[derive(Default)]
pub(crate) struct Schedule {
    pub(crate) failures: u32,
    /// The backoff's position, which a pushback resets.
    pauses: u32,
}

impl Schedule {
    /// Counts a failure, and returns the pause before the next attempt or why there is none. `check` is given the
    /// number of failures and the pause, and can refuse the retry.
    pub(crate) fn failed(
        &mut self,
        limits: Limits<'_>,
        hints: Hints,
        check: impl FnOnce(u32, Duration) -> Result<(), GiveUp>,
    ) -> Result<Duration, GiveUp> {
        self.failures = self.failures.saturating_add(1);
        GiveUp::Policy.unless(hints.retryable)?;
        GiveUp::Attempts.unless(limits.attempts.is_none_or(|limit| self.failures < limit))?;
        let delay = match hints.pushback {
            None => {
                self.pauses = self.pauses.saturating_add(1);
                limits.backoff.delay(self.pauses)
            }
            Some(Pushback::After(delay)) if delay <= limits.max_pushback => {
                self.pauses = 0;
                delay
            }
            Some(_) => return Err(GiveUp::Pushback),
        };
        check(self.failures, delay)?;
        GiveUp::Deadline.unless(hints.remaining.is_none_or(|remaining| delay < remaining))?;
        // This comes last, so that only a retry that happens is taken from the budget.
        GiveUp::Budget.unless(limits.budget.is_none_or(Budget::try_withdraw))?;
        Ok(delay)
    }
}
