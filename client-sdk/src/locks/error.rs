use std::{fmt, sync::Arc, time::Duration};

use tonic::Code;

use super::{BackendError, request::LONGEST_NAME};
use crate::status::{ToStatus, answerable};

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

answerable!(LockError, BackendError);

impl ToStatus for LockError {
    fn code(&self) -> Code {
        match self {
            Self::Held { .. } | Self::Lost { .. } => Code::Aborted,
            Self::Backend { cause, .. } => cause.code(),
            Self::NameTooLong(_) => Code::InvalidArgument,
            Self::InvalidLease(_) | Self::Argument(_) => Code::Internal,
        }
    }

    fn summary(&self) -> Option<&'static str> {
        if let Self::Backend { cause, .. } = self { cause.summary() } else { None }
    }
}

impl ToStatus for BackendError {
    fn code(&self) -> Code {
        if self.is_transient() { Code::Unavailable } else { Code::Internal }
    }

    fn summary(&self) -> Option<&'static str> {
        Some("the lock backend failed")
    }
}
