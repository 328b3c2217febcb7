//! Why a lock was not taken or kept, and how that is answered when `?` passes it out of a tonic or axum handler.

use std::{fmt, sync::Arc, time::Duration};

use tonic::{Code, Status};

use crate::BackendError;

/// Far above any real key, and far below what would break a ZooKeeper connection.
pub(crate) const MAX_NAME_BYTES: usize = 4096;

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
    #[error("a lock's name has {0} bytes, and the limit is {MAX_NAME_BYTES}")]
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

impl From<LockError> for Status {
    fn from(error: LockError) -> Self {
        let code = match &error {
            LockError::Held { .. } | LockError::Lost { .. } => Code::Aborted,
            LockError::Backend { cause, .. } => Self::from(cause.clone()).code(),
            LockError::NameTooLong(_) => Code::InvalidArgument,
            LockError::InvalidLease(_) | LockError::Argument(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

impl From<BackendError> for Status {
    fn from(error: BackendError) -> Self {
        let code = if error.is_transient() { Code::Unavailable } else { Code::Internal };
        Self::new(code, error.to_string())
    }
}

#[cfg(feature = "axum")]
mod response {
    use axum::{
        http::StatusCode,
        response::{IntoResponse, Response},
    };

    use super::*;

    impl IntoResponse for LockError {
        fn into_response(self) -> Response {
            let status = match &self {
                Self::Held { .. } | Self::Lost { .. } => StatusCode::CONFLICT,
                Self::Backend { cause, .. } => return backend_failed(cause, &self),
                Self::NameTooLong(_) => StatusCode::BAD_REQUEST,
                Self::InvalidLease(_) | Self::Argument(_) => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, self.to_string()).into_response()
        }
    }

    impl IntoResponse for BackendError {
        fn into_response(self) -> Response {
            backend_failed(&self, &self)
        }
    }

    /// The message names addresses, so it goes to the log and not to the client.
    fn backend_failed(cause: &BackendError, message: &dyn fmt::Display) -> Response {
        tracing::warn!("{message}");
        let status = match cause.is_transient() {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, "the lock backend failed").into_response()
    }
}
