//! One error type for an axum handler that calls over gRPC, since tonic's `Status` is no axum response.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use tonic::{Code, Status};

use crate::{
    CallError, PolicyError,
    balance::NoInstance,
    breaker::{BreakerOpen, Failure},
    bulkhead::BulkheadFull,
    config::ConfigError,
    context::DeadlineExceeded,
    events::PublishError,
    locks::LockError,
    rate_limit::RateLimited,
    retry::{Exhausted, KeySpent},
};

/// What `?` makes of a gRPC client's [`Status`], or of one of the SDK's errors, in an axum handler.
///
/// ```
/// # use muster_harness::echo::{EchoClient, EchoRequest};
/// use muster_sdk::{grpc::Channel, server::HandlerError};
///
/// async fn greet(mut echo: EchoClient<Channel>) -> Result<String, HandlerError> {
///     Ok(echo.say(EchoRequest::new("hello")).await?.into_inner().text)
/// }
/// ```
///
/// The SDK's errors answer as they do alone. A status that the callee sent is 502, or 504 for `DEADLINE_EXCEEDED`, and its
/// message goes only to the log. It is about our request and not our caller's, so match on it where it should mean more.
#[derive(Debug)]
pub struct HandlerError(Box<Response>);

impl IntoResponse for HandlerError {
    fn into_response(self) -> Response {
        *self.0
    }
}

impl From<Status> for HandlerError {
    fn from(status: Status) -> Self {
        Self(Box::new(match CallError::of(&status) {
            Some(error) => error.to_response(),
            None => {
                tracing::warn!(code = ?status.code(), "a gRPC call failed: {}", status.message());
                let is_late = status.code() == Code::DeadlineExceeded;
                let answer =
                    if is_late { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
                (answer, "a call to another service failed").into_response()
            }
        }))
    }
}

macro_rules! from_responses {
    ($($error:ty),+) => {$(
        impl From<$error> for HandlerError {
            fn from(error: $error) -> Self {
                Self(Box::new(error.into_response()))
            }
        }
    )+};
}

from_responses!(
    BreakerOpen,
    BulkheadFull,
    CallError,
    ConfigError,
    DeadlineExceeded,
    KeySpent,
    LockError,
    NoInstance,
    PolicyError,
    PublishError,
    RateLimited,
    StatusCode
);

impl<E: Into<Self>> From<Failure<E>> for HandlerError {
    fn from(failure: Failure<E>) -> Self {
        match failure {
            Failure::Error(error) => error.into(),
            Failure::Open(error) => error.into(),
            Failure::Full(error) => error.into(),
            Failure::TimedOut(error) => error.into(),
        }
    }
}

impl<E: Into<Self>> From<Exhausted<E>> for HandlerError {
    fn from(exhausted: Exhausted<E>) -> Self {
        exhausted.error.into()
    }
}
