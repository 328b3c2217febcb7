//! Whose fault a failed call is.
//!
//! An instance's ejection and its service's breaker affect every caller in the process. So a failure that one caller
//! can bring about, by a short deadline or by being slow itself, must count against neither.

use std::{io, sync::Arc, time::Duration};

use tower::BoxError;

use super::{
    ErrorKind, Timer, UploadTimer,
    answer::Answer,
    limit::{DeadlineNear, FAIR_CHANCE},
};
use crate::{balance::Outcome, breaker};

/// A server may give up on a client that keeps it waiting this long.
pub(super) const STALL: Duration = Duration::from_secs(1);

/// Whether a callee that had `time` had nearly all that `limit` allows it.
pub(crate) fn is_most_of(time: Duration, limit: Duration) -> bool {
    time >= limit - limit / 10
}

/// What the way that a call or an attempt ended says about the callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Success,
    Failure,
    Timeout,
    Unreachable,
    /// The service could not take the call, but no one instance is at fault.
    Unavailable,
    Crowded,
    Caller,
}

impl Blame {
    pub(crate) fn on_instance(self) -> Option<Outcome> {
        match self {
            Self::Success => Some(Outcome::Success),
            Self::Failure | Self::Timeout => Some(Outcome::Failure),
            Self::Unreachable => Some(Outcome::Unreachable),
            Self::Unavailable | Self::Crowded | Self::Caller => None,
        }
    }

    pub(super) fn on_service(self) -> breaker::Outcome {
        match self {
            Self::Success => breaker::Outcome::Success,
            Self::Failure | Self::Unreachable | Self::Unavailable => breaker::Outcome::Failure,
            Self::Timeout => breaker::Outcome::Timeout,
            Self::Crowded => breaker::Outcome::Rejected,
            Self::Caller => breaker::Outcome::Ignored,
        }
    }
}

/// What the caller of one call has done that could make it fail.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// The deadline came from another process, and is well short of the client's own limits.
    pub(super) hurried: bool,
    /// Present if the request's body is a stream.
    pub(super) upload: Option<UploadTimer>,
    /// It sent a gRPC request through an HTTP client.
    pub(super) chose_grpc: bool,
    /// It has left the response unread for a [`STALL`].
    pub(super) slow_reader: bool,
}

impl Caller {
    pub(crate) fn new(hurried: bool) -> Self {
        Self { hurried, ..Self::default() }
    }

    pub(super) fn blame_answer(&self, answer: Answer) -> Blame {
        match answer {
            _ if !answer.is_failure() => Blame::Success,
            _ if self.hurried && answer.may_be_timeout() => Blame::Caller,
            // A gRPC stream may rightly be idle, and its status says whose fault the failure is.
            Answer::Http(_) if self.upload_is_stuck() => Blame::Caller,
            _ => Blame::Failure,
        }
    }

    pub(crate) fn blame_error(&self, kind: &ErrorKind) -> Blame {
        let upload_took = |limit| self.upload.as_ref().is_some_and(|it| it.explains_timeout(limit));
        match kind {
            ErrorKind::Unreachable(cause) if self.hurried && cause.is::<DeadlineNear>() => {
                Blame::Caller
            }
            ErrorKind::Unreachable(cause) if self.chose_grpc && is_handshake_failure(cause) => {
                Blame::Caller
            }
            kind if kind.is_connect_failure() => Blame::Unreachable,
            ErrorKind::Timeout { timer: Timer::Inherited, after }
                if self.hurried || *after < FAIR_CHANCE =>
            {
                Blame::Caller
            }
            ErrorKind::Timeout { after, .. } if self.slow_reader || upload_took(*after) => {
                Blame::Caller
            }
            ErrorKind::Timeout { .. } => Blame::Timeout,
            ErrorKind::Interrupted(_) if self.slow_reader || self.upload_is_stuck() => {
                Blame::Caller
            }
            ErrorKind::BulkheadFull(_) | ErrorKind::TooManyConnections => Blame::Crowded,
            ErrorKind::NoInstance(_) | ErrorKind::Declined(_) => Blame::Unavailable,
            ErrorKind::InvalidRequest(_) => Blame::Caller,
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
