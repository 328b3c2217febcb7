//! Why a read has no answer.

use std::{fmt, io, path::Path, sync::Arc};

/// Both edges turn this into their own status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReadError {
    /// The request itself is at fault.
    #[error("{0}")]
    Invalid(String),
    /// No such label, repository or file.
    #[error("{0}")]
    NotFound(String),
    /// The repository's content is at fault.
    #[error("{0}")]
    Broken(Arc<Fault>),
    /// The repository cannot be reached or read. Unlike the others, this may pass by itself.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Fault> for ReadError {
    fn from(fault: Fault) -> Self {
        Self::Broken(Arc::new(fault))
    }
}

impl ReadError {
    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::Unavailable(format!("cannot read {}: {error}", path.display()))
    }
}

impl From<git2::Error> for ReadError {
    fn from(error: git2::Error) -> Self {
        Self::Unavailable(format!("cannot read the repository: {}", error.message()))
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
