//! How the policies' errors are answered over gRPC and HTTP.

#[cfg(feature = "server")]
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::{NoError, PolicyError};
use crate::{
    breaker::{BreakerOpen, Failure},
    bulkhead::BulkheadFull,
    context::DeadlineExceeded,
    rate_limit::RateLimited,
    retry::{Exhausted, Pushback, StatefulError},
};

macro_rules! answer {
    ($error:ty => $code:ident, $status:ident) => {
        answer!($error => $code, $status, |_| None);
    };
    ($error:ty => $code:ident, $status:ident, $wait:expr) => {
        impl From<$error> for Status {
            fn from(error: $error) -> Self {
                let mut status = Status::new(Code::$code, error.to_string());
                if let Some(wait) = $wait(&error) {
                    Pushback::write_grpc(wait, status.metadata_mut());
                }
                status
            }
        }

        #[cfg(feature = "server")]
        impl IntoResponse for $error {
            fn into_response(self) -> Response {
                let mut response = (http::StatusCode::$status, self.to_string()).into_response();
                if let Some(wait) = $wait(&self) {
                    Pushback::write_http(wait, response.headers_mut());
                }
                response
            }
        }
    };
}

answer!(BreakerOpen => Unavailable, SERVICE_UNAVAILABLE);
answer!(BulkheadFull => Unavailable, SERVICE_UNAVAILABLE);
answer!(DeadlineExceeded => DeadlineExceeded, GATEWAY_TIMEOUT);
answer!(RateLimited => ResourceExhausted, TOO_MANY_REQUESTS, RateLimited::retry_after);
answer!(PolicyError => Internal, INTERNAL_SERVER_ERROR);
answer!(NoError => Internal, INTERNAL_SERVER_ERROR);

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
            StatefulError::Exhausted(spent) => Status::failed_precondition(spent.to_string()),
        }
    }
}

#[cfg(feature = "server")]
impl<E: IntoResponse> IntoResponse for StatefulError<E> {
    fn into_response(self) -> Response {
        match self {
            Self::Failed(error) => error.into_response(),
            Self::Exhausted(spent) => {
                (http::StatusCode::UNPROCESSABLE_ENTITY, spent.to_string()).into_response()
            }
        }
    }
}
