//! What a retry tells its listeners, and the reasons for which it gives up.

use std::{fmt, sync::Arc, time::Duration};

/// What a [listener](super::RetryBuilder::listener) is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The first attempt is about to begin.
    Started,
    /// An attempt failed, and another will follow.
    Retrying {
        /// The failed attempt's number, from 1.
        attempt: u32,
        /// Its error.
        error: &'a dyn fmt::Debug,
        /// The pause before the next.
        delay: Duration,
    },
    /// An attempt succeeded.
    Succeeded {
        /// The attempts made, this one included.
        attempts: u32,
    },
    /// An attempt failed, and was the last.
    GaveUp {
        /// The attempts made.
        attempts: u32,
        /// The last one's error.
        error: &'a dyn fmt::Debug,
        /// Why it was the last.
        reason: GiveUp,
    },
}

/// Why there was no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GiveUp {
    /// The predicate or the [`Policy`](super::Policy) said no.
    Policy,
    /// All attempts were used.
    Attempts,
    /// It would have begun after the time limit.
    TimeLimit,
    /// It would have begun after the caller's deadline.
    Deadline,
    /// The [`Budget`](super::Budget) is spent.
    Budget,
    /// The server said not to retry, or asked for a pause above `max_pushback`.
    Pushback,
}

impl GiveUp {
    pub(super) fn unless(self, allowed: bool) -> Result<(), Self> {
        if allowed { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for GiveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Policy => "the policy allows no retry",
            Self::Attempts => "no attempt is left",
            Self::TimeLimit => "the time limit is too near",
            Self::Deadline => "the caller's deadline is too near",
            Self::Budget => "the retry budget is spent",
            Self::Pushback => "the server pushed back",
        })
    }
}

type Listener = Arc<dyn Fn(Event<'_>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listeners(pub(super) Vec<Listener>);

impl Listeners {
    pub(super) fn notify(&self, event: Event<'_>) {
        self.0.iter().for_each(|listener| listener(event));
    }
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} listeners", self.0.len())
    }
}
