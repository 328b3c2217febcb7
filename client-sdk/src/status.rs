//! How the SDK's errors are answered when `?` passes them out of a tonic or axum handler.

use std::{fmt, time::Duration};

use http::HeaderMap;
use tonic::{Code, Status};

/// How a gRPC server says when to retry.
pub(crate) const GRPC_PUSHBACK: &str = "grpc-retry-pushback-ms";

/// The status in a gRPC response's trailers, or in its head if it has no body.
pub(crate) fn code_in(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// Whether the fault is the server's, and not the request's.
pub(crate) fn is_server_fault(code: Code) -> bool {
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(code, Unknown | DeadlineExceeded | Internal | Unavailable | DataLoss)
}

/// What an error means to the caller of the handler that met it.
pub(crate) trait ToStatus: fmt::Display {
    /// The HTTP status follows from this.
    fn code(&self) -> Code;

    /// When the caller may try again.
    fn retry_after(&self) -> Option<Duration> {
        None
    }

    /// Stands in for a message that may name addresses or files, since an HTTP response may leave the network that
    /// they belong to. The message then goes to the log.
    #[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only HTTP responses use it"))]
    fn summary(&self) -> Option<&'static str> {
        None
    }
}

/// Makes a [`ToStatus`] error convert into a [`Status`] and an axum response. For an error that always has the same
/// code, `answerable!(Error => Code, "an optional summary")` implements the trait too.
macro_rules! answerable {
    ($error:ty => $code:ident $(, $summary:literal)?) => {
        impl $crate::status::ToStatus for $error {
            fn code(&self) -> tonic::Code {
                tonic::Code::$code
            }

            $(fn summary(&self) -> Option<&'static str> {
                Some($summary)
            })?
        }

        $crate::status::answerable!($error);
    };
    ($($error:ty),+) => {$(
        impl From<$error> for tonic::Status {
            fn from(error: $error) -> Self {
                $crate::status::grpc_status(&error)
            }
        }

        #[cfg(feature = "server")]
        impl axum::response::IntoResponse for $error {
            fn into_response(self) -> axum::response::Response {
                $crate::status::http_response(&self)
            }
        }
    )+};
}

/// Makes an enum whose variants each hold an error, one of them the user's `E`, answer as that error does.
macro_rules! answerable_by_variant {
    ($name:ident: $($variant:ident),+) => {
        impl<E: Into<tonic::Status>> From<$name<E>> for tonic::Status {
            fn from(error: $name<E>) -> Self {
                match error {
                    $($name::$variant(error) => error.into()),+
                }
            }
        }

        #[cfg(feature = "server")]
        impl<E: axum::response::IntoResponse> axum::response::IntoResponse for $name<E> {
            fn into_response(self) -> axum::response::Response {
                match self {
                    $(Self::$variant(error) => error.into_response()),+
                }
            }
        }
    };
}

pub(crate) use answerable;
pub(crate) use answerable_by_variant;

pub(crate) fn grpc_status(error: &dyn ToStatus) -> Status {
    let mut status = Status::new(error.code(), error.to_string());
    if let Some(wait) = error.retry_after() {
        let millis = wait.as_nanos().div_ceil(1_000_000) as u64;
        status.metadata_mut().insert(GRPC_PUSHBACK, millis.into());
    }
    status
}

#[cfg(feature = "server")]
pub(crate) fn http_response(error: &dyn ToStatus) -> axum::response::Response {
    use axum::response::IntoResponse;
    use http::StatusCode;

    let status = match error.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Aborted => StatusCode::CONFLICT,
        Code::FailedPrecondition => StatusCode::UNPROCESSABLE_ENTITY,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let mut response = match error.summary() {
        Some(summary) => {
            tracing::warn!("{error}");
            (status, summary).into_response()
        }
        None => (status, error.to_string()).into_response(),
    };
    if let Some(wait) = error.retry_after() {
        let seconds = wait.as_nanos().div_ceil(1_000_000_000) as u64;
        response.headers_mut().insert(http::header::RETRY_AFTER, seconds.into());
    }
    response
}
