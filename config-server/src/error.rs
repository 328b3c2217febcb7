//! Why a read has no answer. The HTTP and gRPC edges each turn this into a status of their own.

use std::{error::Error, fmt, io, path::Path, sync::Arc};

use muster_net::cause::WithCauses;

/// Why a read has no answer. The client is told the message and its causes, so they must quote no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The request itself is at fault.
    #[error("{0}")]
    Invalid(String),
    /// No such label, repository or file.
    #[error("{0}")]
    NotFound(String),
    /// The source will not show this to the client, or to the server on its behalf.
    #[error("{0}")]
    Refused(String),
    /// The source's content is at fault.
    #[error("{0}")]
    Broken(Arc<Fault>),
    /// The source cannot be reached or read. Unlike the others, this may pass by itself.
    #[error(transparent)]
    Unavailable(Arc<dyn Error + Send + Sync>),
}

impl From<Fault> for ReadError {
    fn from(fault: Fault) -> Self {
        Self::Broken(Arc::new(fault))
    }
}

impl From<tokio::task::JoinError> for ReadError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::caused("the read was cut short".into(), error)
    }
}

impl ReadError {
    /// The source cannot be reached or read, because of `error`.
    pub fn unavailable(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unavailable(Arc::from(error.into()))
    }

    pub(crate) fn caused(what: String, cause: impl Into<anyhow::Error>) -> Self {
        Self::unavailable(cause.into().context(what))
    }

    pub(crate) fn unreadable(path: &Path, error: io::Error) -> Self {
        Self::caused(format!("cannot read {}", path.display()), error)
    }

    pub(crate) fn with_causes(&self) -> String {
        WithCauses(self).to_string()
    }
}

/// A file that does not load, or a value in it that does not decrypt. It never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// The commit that brought the fault. `None` for a plain folder or an uncommitted edit.
    pub commit: Option<String>,
    /// The path within the repository or folder.
    pub file: String,
    /// Counted from 1, in the newest version of the file.
    pub line: Option<u32>,
    /// What is wrong.
    pub message: String,
}

impl Fault {
    /// Whether it is the same mistake, whichever commit and line it is in.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.file == other.file && self.message == other.message
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        if let Some(commit) = &self.commit {
            write!(f, ", in commit {commit}")?;
        }
        write!(f, ": {}", self.message)
    }
}
