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
use super::{ErrorKind, blame::Blame, body::Flight, state::Call};

pub(super) type Reply = Result<Response<Box<Flight>>, ErrorKind>;

/// What each layer makes. Unlike a `tower::Service` its future may borrow the service and the call, so the whole stack
/// is one future with no boxes or clones inside.
pub(super) trait Step: Sync {
    fn call(&self, call: &mut Call<'_>) -> impl Future<Output = Reply> + Send;
}
