//! Why a token or a login was not accepted.

use std::fmt::Display;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a token or a login was not accepted. No message holds a token or a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What the caller showed is not valid. The caller may be told why.
    #[error("{0}")]
    Invalid(&'static str),
    /// The provider refused, in these words.
    #[error("the provider refused: {0:?}")]
    Refused(String),
    /// Nothing could be decided, and a later try may succeed.
    #[error("cannot use {what}")]
    Unavailable {
        /// The endpoint or the file.
        what: String,
        /// What went wrong with it.
        source: BoxError,
    },
}

impl Error {
    pub(crate) fn unavailable(what: impl Display, source: impl Into<BoxError>) -> Self {
        Self::Unavailable { what: what.to_string(), source: source.into() }
    }
}
