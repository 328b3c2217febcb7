//! The limits on a call's time.

use std::time::Duration;

use tokio::time::Instant;

use super::{ErrorKind, Timer, is_most_of};
use crate::context::Context;

/// A callee is not blamed for missing a deadline that left it less than this. Otherwise one impatient caller could open
/// a breaker for all the others.
pub(super) const FAIR_CHANCE: Duration = Duration::from_millis(250);

/// A connection was given up before the `connect-timeout`, to leave time for another instance.
#[derive(Debug, thiserror::Error)]
#[error("no answer in {0:.0?}, and the deadline is near")]
pub(super) struct DeadlineNear(Duration);

/// A moment at which time runs out, and whose limit that is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub(crate) at: Instant,
    timer: Timer,
    length: Duration,
}

impl Limit {
    /// `None` if it is too far off to matter.
    pub(super) fn after(length: Duration, timer: Timer, now: Instant) -> Option<Self> {
        Some(Self { at: now.checked_add(length)?, timer, length })
    }

    /// For a setting in which zero means no limit.
    pub(crate) fn if_set(length: Duration, timer: Timer, now: Instant) -> Option<Self> {
        Self::after(length, timer, now).filter(|_| !length.is_zero())
    }

    pub(crate) fn inherited(context: &Context, now: Instant) -> Option<Self> {
        context.deadline().map(|at| Self { at, timer: Timer::Inherited, length: at - now })
    }

    /// Whether another process has set a deadline that is well short of the client's `own` limit.
    pub(crate) fn is_hurried(context: &Context, own: Option<Self>, now: Instant) -> bool {
        let remote = context.deadline().filter(|_| context.deadline_is_remote());
        remote.is_some_and(|at| own.is_none_or(|own| !is_most_of(at - now, own.length)))
    }

    pub(crate) fn sooner(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min_by_key(|limit| limit.at)
    }

    pub(super) fn passed(self) -> ErrorKind {
        ErrorKind::Timeout { timer: self.timer, after: self.length }
    }

    /// Waits for `work` until the limit, if there is one.
    pub(crate) async fn bound<T>(
        limit: Option<Self>,
        work: impl Future<Output = T> + Unpin,
    ) -> Result<T, ErrorKind> {
        match limit {
            Some(limit) => {
                tokio::time::timeout_at(limit.at, work).await.map_err(|_| limit.passed())
            }
            None => Ok(work.await),
        }
    }

    /// Waits for a connection. While there is `another` instance to try, it waits for only half of the time left, or an
    /// instance that has vanished without a word would fail every call whose deadline is under the `connect-timeout`.
    pub(crate) async fn leave_time_for<T>(
        another: bool,
        deadline: Option<Self>,
        connect: impl Future<Output = Result<T, ErrorKind>>,
    ) -> Result<T, ErrorKind> {
        let left = deadline.map(|deadline| deadline.at - Instant::now());
        let Some(left) = left.filter(|&left| another && left > FAIR_CHANCE) else {
            return connect.await;
        };
        let wait = (left / 2).max(FAIR_CHANCE);
        let silence = |_| DeadlineNear(wait).into();
        tokio::time::timeout(wait, connect)
            .await
            .map_err(silence)
            .map_err(ErrorKind::Unreachable)?
    }
}
