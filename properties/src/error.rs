//! Why a file does not parse or load.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use crate::{PlaceholderError, Position};

/// A mistake in a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ParseError {
    /// Where it is, unless it concerns the whole file.
    pub position: Option<Position>,
    /// What it is.
    pub problem: Problem,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        self.problem.fmt(f)
    }
}

/// The kinds of mistake. Their messages may name a key, but never quote a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The file breaks its format's grammar.
    #[error("{0}")]
    Syntax(String),
    /// A key or value holds bytes that are not text in the file's encoding.
    #[error("the text is not UTF-8; save the file as UTF-8")]
    Undecodable,
    /// One YAML mapping has the same key twice.
    #[error("the key `{0}` appears twice in one mapping")]
    DuplicateKey(String),
    /// A key that steers loading, such as `spring.config.import`, is misused.
    #[error("`{key}` {reason}")]
    Directive {
        /// The key, in its canonical spelling.
        key: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// A placeholder in a key that steers loading does not resolve.
    #[error(transparent)]
    Placeholder(PlaceholderError),
    /// The input is past a limit.
    #[error("over the limit of {limit} {what}")]
    Limit {
        /// The most that is allowed.
        limit: usize,
        /// What is counted.
        what: &'static str,
    },
}

impl Problem {
    pub(crate) fn syntax(message: impl Into<String>) -> Self {
        Self::Syntax(message.into())
    }

    pub(crate) fn at(self, position: impl Into<Option<Position>>) -> ParseError {
        ParseError { position: position.into(), problem: self }
    }
}

/// Fails if `count` is past `limit`.
pub(crate) fn within(count: usize, limit: usize, what: &'static str) -> Result<(), Problem> {
    if count <= limit { Ok(()) } else { Err(Problem::Limit { limit, what }) }
}

/// Why a file that exists cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Its content is wrong.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// It cannot be read.
    #[error(transparent)]
    Read(Arc<dyn Error + Send + Sync>),
}

impl Fault {
    /// A failure to read, with its cause.
    pub fn read(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Read(cause.into().into())
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::read(cause)
    }
}

/// A fault and its file. Displays as `shop.yml:3:6: what is wrong`.
#[derive(Clone, Debug, thiserror::Error)]
pub struct LoadError {
    /// The file, as it was asked of [`Files`](crate::Files).
    pub path: String,
    /// What is wrong with it.
    pub fault: Fault,
}

impl LoadError {
    pub(crate) fn new(path: &str, fault: impl Into<Fault>) -> Self {
        Self { path: path.to_owned(), fault: fault.into() }
    }

    /// The line at fault, if there is one.
    pub fn line(&self) -> Option<u32> {
        match &self.fault {
            Fault::Parse(error) => error.position.map(|position| position.line),
            Fault::Read(_) => None,
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fault {
            Fault::Parse(ParseError { position: Some(position), problem }) => {
                write!(f, "{}:{position}: {problem}", self.path)
            }
            fault => write!(f, "{}: {fault}", self.path),
        }
    }
}
