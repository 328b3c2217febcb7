use std::{fmt, sync::Arc, time::Duration};

#[cfg(feature = "server")]
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::{BackendError, request::LONGEST_NAME};

/// Why a lock was not taken, or not kept.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// A rival had the lock for as long as the caller would wait.
    #[error("the lock {name:?} is held by another")]
    Held {
        /// The lock.
        name: Arc<str>,
    },
    /// The lock was held, and can no longer be relied on.
    #[error("the lock {name:?} was lost: {loss}")]
    Lost {
        /// The lock.
        name: Arc<str>,
        /// How.
        loss: Loss,
    },
    /// The backend failed.
    #[error("the lock {name:?} is unavailable: {cause}")]
    Backend {
        /// The lock.
        name: Arc<str>,
        /// How.
        cause: BackendError,
    },
    /// The name has this many bytes, which is too many.
    #[error("a lock's name has {0} bytes, and the limit is {LONGEST_NAME}")]
    NameTooLong(usize),
    /// The lease is too short or too long.
    #[error("a lock's lease must be from 100ms to 30 days, not {0:?}")]
    InvalidLease(Duration),
    /// `#[lock]` has no `key`, and an argument of its function cannot be written as JSON.
    #[error("cannot name a lock after an argument that is not JSON ({0}); give #[lock] a `key`")]
    Argument(Arc<serde_json::Error>),
}

/// How a lock was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Its fixed lease is about to end.
    Expired,
    /// No renewal was confirmed in time, so its lease is about to end.
    Unconfirmed,
    /// The backend no longer has it. A rival may hold it already.
    Removed,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its fixed lease ran out",
            Self::Unconfirmed => "its lease could not be renewed in time",
            Self::Removed => "the backend no longer has it",
        })
    }
}

impl LockError {
    fn code(&self) -> Code {
        match self {
            Self::Held { .. } | Self::Lost { .. } => Code::Aborted,
            Self::Backend { cause, .. } => cause.code(),
            Self::NameTooLong(_) => Code::InvalidArgument,
            Self::InvalidLease(_) | Self::Argument(_) => Code::Internal,
        }
    }
}

impl BackendError {
    fn code(&self) -> Code {
        if self.is_transient() { Code::Unavailable } else { Code::Internal }
    }
}

impl From<LockError> for Status {
    fn from(error: LockError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

impl From<BackendError> for Status {
    fn from(error: BackendError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

#[cfg(feature = "server")]
impl IntoResponse for LockError {
    fn into_response(self) -> Response {
        respond(self.code(), self.to_string())
    }
}

#[cfg(feature = "server")]
impl IntoResponse for BackendError {
    fn into_response(self) -> Response {
        respond(self.code(), self.to_string())
    }
}

#[cfg(feature = "server")]
fn respond(code: Code, message: String) -> Response {
    let status = match code {
        Code::Aborted => http::StatusCode::CONFLICT,
        Code::InvalidArgument => http::StatusCode::BAD_REQUEST,
        Code::Unavailable => http::StatusCode::SERVICE_UNAVAILABLE,
        _ => http::StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, message).into_response()
}
