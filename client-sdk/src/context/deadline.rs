//! The rule for deadlines, which a [`Timeout`](super::Timeout), a breaker and the SDK's clients all follow: work ends
//! at its own limit or at the inherited deadline, whichever is first, and the error says which it was.

use std::time::Duration;

use tokio::time::Instant;

use super::Context;

/// The limits on a call's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// The client's `timeout`, which covers all attempts and the response's body.
    Client,
    /// The timeout set on this one request, in place of the client's.
    Request,
    /// The deadline of the request that is being served, or of a surrounding [`Context`].
    Inherited,
    /// The client's `attempt-timeout`, which covers one attempt until its answer begins.
    Attempt,
    /// The client's `connect-timeout`.
    Connect,
}

/// A moment at which time runs out, and which limit that is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    pub(crate) timer: Timer,
    pub(crate) length: Duration,
}

impl Deadline {
    /// `None` if it is too far off to matter.
    pub(crate) fn after(length: Duration, timer: Timer, now: Instant) -> Option<Self> {
        Some(Self { at: now.checked_add(length)?, timer, length })
    }

    /// For a setting in which zero means no limit.
    pub(crate) fn if_set(length: Duration, timer: Timer, now: Instant) -> Option<Self> {
        Self::after(length, timer, now).filter(|_| !length.is_zero())
    }

    pub(crate) fn sooner(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min_by_key(|deadline| deadline.at)
    }

    /// The sooner of `own` and the context's deadline. It is the error if it has passed, and the work must not begin.
    pub(crate) fn start(
        own: Option<Self>,
        context: &Context,
        now: Instant,
    ) -> Result<Option<Self>, Self> {
        let inherited = |at: Instant| Self { at, timer: Timer::Inherited, length: at - now };
        match Self::sooner(own, context.deadline().map(inherited)) {
            Some(deadline) if deadline.at <= now => Err(deadline),
            deadline => Ok(deadline),
        }
    }

    /// Whether another process has set a deadline that is well short of the work's `own`.
    pub(crate) fn is_cut_short(own: Option<Self>, context: &Context, now: Instant) -> bool {
        let remote = context.deadline().filter(|_| context.deadline_is_remote());
        remote.is_some_and(|at| own.is_none_or(|own| !is_most_of(at - now, own.length)))
    }

    /// Waits for `work`, until the deadline if there is one.
    pub(crate) async fn bound<T>(
        deadline: Option<Self>,
        work: impl Future<Output = T> + Unpin,
    ) -> Result<T, Self> {
        match deadline {
            Some(it) => tokio::time::timeout_at(it.at, work).await.map_err(|_| it),
            None => Ok(work.await),
        }
    }
}

/// Whether a callee that had `time` had nearly all that `limit` allows it.
pub(crate) fn is_most_of(time: Duration, limit: Duration) -> bool {
    time >= limit - limit / 10
}
