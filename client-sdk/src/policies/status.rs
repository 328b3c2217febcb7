//! How the policies' errors are answered over gRPC and HTTP.

use std::time::Duration;

#[cfg(feature = "server")]
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::{NoError, PolicyError};
use crate::{
    balance::NoInstance,
    breaker::{BreakerOpen, Failure},
    bulkhead::BulkheadFull,
    context::DeadlineExceeded,
    rate_limit::RateLimited,
    retry::{Exhausted, KeySpent, StatefulError},
    status::{ToStatus, answerable},
};

answerable!(
    BreakerOpen,
    BulkheadFull,
    DeadlineExceeded,
    KeySpent,
    NoError,
    NoInstance,
    PolicyError,
    RateLimited
);

impl ToStatus for BreakerOpen {
    fn code(&self) -> Code {
        Code::Unavailable
    }
}

impl ToStatus for BulkheadFull {
    fn code(&self) -> Code {
        Code::Unavailable
    }
}

impl ToStatus for DeadlineExceeded {
    fn code(&self) -> Code {
        Code::DeadlineExceeded
    }
}

impl ToStatus for KeySpent {
    fn code(&self) -> Code {
        Code::FailedPrecondition
    }
}

impl ToStatus for NoError {
    fn code(&self) -> Code {
        match *self {}
    }
}

impl ToStatus for NoInstance {
    fn code(&self) -> Code {
        Code::Unavailable
    }

    fn summary(&self) -> Option<&'static str> {
        Some("no instance can be called")
    }
}

impl ToStatus for PolicyError {
    fn code(&self) -> Code {
        Code::Internal
    }

    fn summary(&self) -> Option<&'static str> {
        Some("a policy's settings cannot be used")
    }
}

impl ToStatus for RateLimited {
    fn code(&self) -> Code {
        Code::ResourceExhausted
    }

    fn retry_after(&self) -> Option<Duration> {
        RateLimited::retry_after(self)
    }
}

impl<E: Into<Status>> From<Failure<E>> for Status {
    fn from(failure: Failure<E>) -> Self {
        match failure {
            Failure::Open(open) => open.into(),
            Failure::Full(full) => full.into(),
            Failure::TimedOut(late) => late.into(),
            Failure::Error(error) => error.into(),
        }
    }
}

#[cfg(feature = "server")]
impl<E: IntoResponse> IntoResponse for Failure<E> {
    fn into_response(self) -> Response {
        match self {
            Self::Open(open) => open.into_response(),
            Self::Full(full) => full.into_response(),
            Self::TimedOut(late) => late.into_response(),
            Self::Error(error) => error.into_response(),
        }
    }
}

impl<E: Into<Status>> From<Exhausted<E>> for Status {
    fn from(exhausted: Exhausted<E>) -> Self {
        exhausted.error.into()
    }
}

#[cfg(feature = "server")]
impl<E: IntoResponse> IntoResponse for Exhausted<E> {
    fn into_response(self) -> Response {
        self.error.into_response()
    }
}

impl<E: Into<Status>> From<StatefulError<E>> for Status {
    fn from(error: StatefulError<E>) -> Self {
        match error {
            StatefulError::Failed(error) => error.into(),
            StatefulError::Exhausted(spent) => spent.into(),
        }
    }
}

#[cfg(feature = "server")]
impl<E: IntoResponse> IntoResponse for StatefulError<E> {
    fn into_response(self) -> Response {
        match self {
            Self::Failed(error) => error.into_response(),
            Self::Exhausted(spent) => spent.into_response(),
        }
    }
}
