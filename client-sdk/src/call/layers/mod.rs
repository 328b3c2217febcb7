//! The layers of the call stack, one concern each.

mod admit;
mod attempt;
mod balance;
mod deadline;
mod retry;
mod trace;

use http::Response;

pub(super) use self::{
    admit::{Break, Confine},
    attempt::Attempt,
    balance::Balance,
    deadline::Deadline,
    retry::Retry,
    trace::Trace,
};
use super::{ErrorKind, Timer, answer::Answer, body::Flight, limit::FAIR_CHANCE, state::Call};
use crate::{balance::Outcome, breaker};

pub(super) type Reply = Result<Response<Box<Flight>>, ErrorKind>;

/// What each layer makes. Unlike a `tower::Service` its future may borrow the service and the call, so the whole stack
/// is one future with no boxes or clones inside.
pub(super) trait Step: Sync {
    fn call(&self, call: &mut Call<'_>) -> impl Future<Output = Reply> + Send;
}

/// What the way that a call or an attempt ended says about the callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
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
    pub(super) fn on_instance(self) -> Option<Outcome> {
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

impl From<Answer> for Blame {
    fn from(answer: Answer) -> Self {
        if answer.is_failure() { Self::Failure } else { Self::Success }
    }
}

impl From<&ErrorKind> for Blame {
    fn from(kind: &ErrorKind) -> Self {
        match kind {
            kind if kind.is_connect_failure() => Self::Unreachable,
            ErrorKind::Timeout { timer: Timer::Inherited, after } if *after < FAIR_CHANCE => {
                Self::Caller
            }
            ErrorKind::Timeout { .. } => Self::Timeout,
            ErrorKind::BulkheadFull(_) => Self::Crowded,
            ErrorKind::NoInstance(_) | ErrorKind::Declined(_) => Self::Unavailable,
            ErrorKind::InvalidRequest(_) => Self::Caller,
            _ => Self::Failure,
        }
    }
}
