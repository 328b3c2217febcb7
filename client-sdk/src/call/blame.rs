//! Whose fault a failed call is.
//!
//! An instance's ejection and its service's breaker affect every caller in the process. So a failure that one caller
//! can bring about, by a short deadline or by being slow itself, must count against neither.

use std::{io, sync::Arc, time::Duration};

use tokio::time::Instant;
use tower::BoxError;

use super::{ErrorKind, Timer, UploadTimer, status::CallStatus};
use crate::{balance::Outcome, breaker, context::Deadline};

/// A server may give up on a client that keeps it waiting this long.
pub(super) const STALL: Duration = Duration::from_secs(1);

/// A callee is not blamed for missing a deadline that left it less than this. Otherwise one impatient caller could open
/// a breaker for all the others.
const SHORTEST_FAIR_DEADLINE: Duration = Duration::from_millis(250);

/// A connection was given up before the `connect-timeout`, to leave time for another instance.
#[derive(Debug, thiserror::Error)]
#[error("no answer in {0:.0?}, and the deadline is near")]
struct DeadlineNear(Duration);

/// Waits for a connection. While there is `another` instance to try, it waits for only half of the time left, or an
/// instance that drops packets would fail every call whose deadline is under the `connect-timeout`.
pub(crate) async fn leave_time_for<T>(
    another: bool,
    deadline: Option<Deadline>,
    connect: impl Future<Output = Result<T, ErrorKind>>,
) -> Result<T, ErrorKind> {
    let left = deadline.map(|deadline| deadline.at - Instant::now());
    let Some(left) = left.filter(|&left| another && left > SHORTEST_FAIR_DEADLINE) else {
        return connect.await;
    };
    let wait = (left / 2).max(SHORTEST_FAIR_DEADLINE);
    let connected = tokio::time::timeout(wait, connect).await;
    connected.map_err(|_| ErrorKind::Unreachable(DeadlineNear(wait).into()))?
}

/// What the end of a call or an attempt says about the callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Success,
    Failure,
    Timeout,
    Unreachable,
    /// The service could not take the call, but no one instance is at fault.
    Unavailable,
    /// This process has too many calls or connections to the service.
    Rejected,
    Caller,
}

impl Blame {
    pub(crate) fn on_instance(self) -> Option<Outcome> {
        match self {
            Self::Success => Some(Outcome::Success),
            Self::Failure | Self::Timeout => Some(Outcome::Failure),
            Self::Unreachable => Some(Outcome::Unreachable),
            Self::Unavailable | Self::Rejected | Self::Caller => None,
        }
    }

    pub(super) fn on_service(self) -> breaker::Outcome {
        match self {
            Self::Success => breaker::Outcome::Success,
            Self::Failure | Self::Unreachable | Self::Unavailable => breaker::Outcome::Failure,
            Self::Timeout => breaker::Outcome::Timeout,
            Self::Rejected => breaker::Outcome::Rejected,
            Self::Caller => breaker::Outcome::Ignored,
        }
    }
}

/// What the caller of one call has done that could make it fail.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// The deadline came from another process, and is well short of the client's own limits.
    pub(super) short_deadline: bool,
    /// Present if the request's body is a stream.
    pub(super) upload: Option<UploadTimer>,
    /// It sent a gRPC request through an HTTP client.
    pub(super) chose_grpc: bool,
    /// It has left the response unread for a [`STALL`], or its own layer kept the attempt waiting.
    pub(super) slow: bool,
}

impl Caller {
    pub(crate) fn new(short_deadline: bool) -> Self {
        Self { short_deadline, ..Self::default() }
    }

    pub(super) fn blame_status(&self, status: CallStatus) -> Blame {
        match status {
            _ if !status.is_failure() => Blame::Success,
            _ if self.short_deadline && status.may_be_timeout() => Blame::Caller,
            // A gRPC stream may rightly be idle, and its status says whose fault the failure is.
            CallStatus::Http(_) if self.upload_is_stuck() => Blame::Caller,
            _ => Blame::Failure,
        }
    }

    pub(crate) fn blame_error(&self, kind: &ErrorKind) -> Blame {
        let upload_took = |limit| self.upload.as_ref().is_some_and(|it| it.explains_timeout(limit));
        match kind {
            ErrorKind::Unreachable(cause) if self.short_deadline && cause.is::<DeadlineNear>() => {
                Blame::Caller
            }
            ErrorKind::Unreachable(cause) if self.chose_grpc && is_handshake_failure(cause) => {
                Blame::Caller
            }
            kind if kind.is_connect_failure() => Blame::Unreachable,
            ErrorKind::Timeout { timer: Timer::Inherited, after }
                if self.short_deadline || *after < SHORTEST_FAIR_DEADLINE =>
            {
                Blame::Caller
            }
            ErrorKind::Timeout { after, .. } if self.slow || upload_took(*after) => Blame::Caller,
            ErrorKind::Timeout { .. } => Blame::Timeout,
            ErrorKind::Interrupted(_) if self.slow || self.upload_is_stuck() => Blame::Caller,
            ErrorKind::BulkheadFull(_) | ErrorKind::TooManyConnections => Blame::Rejected,
            ErrorKind::NoInstance(_) | ErrorKind::Declined(_) => Blame::Unavailable,
            ErrorKind::InvalidRequest(_) | ErrorKind::Layer(_) => Blame::Caller,
            _ => Blame::Failure,
        }
    }

    fn upload_is_stuck(&self) -> bool {
        self.upload.as_ref().is_some_and(UploadTimer::is_stuck)
    }
}

/// Whether the instance took the connection, and then did not agree on a protocol.
fn is_handshake_failure(cause: &BoxError) -> bool {
    use io::ErrorKind::{ConnectionReset, InvalidData, Other};
    let kind = cause.downcast_ref::<Arc<io::Error>>().map(|error| error.kind());
    matches!(kind, Some(ConnectionReset | InvalidData | Other))
}
