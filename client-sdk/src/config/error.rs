//! Why configuration could not be read or applied.

use muster_net::cause::{Cause, WithCauses};
use tonic::Code;

use crate::status::{ToStatus, answerable};

/// Why configuration could not be read or applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A source cannot be reached, or does not parse.
    #[error("cannot read configuration from {name}: {reason}")]
    Unreadable {
        /// The source's name.
        name: String,
        /// The error and its causes.
        reason: String,
    },
    /// A value does not fit its type, or fails its check.
    #[error("invalid configuration: {reason}")]
    Invalid {
        /// The key, where it is written, and what was expected.
        reason: String,
    },
}

// Text rather than a chain, since one error goes to the log, the source and each caller who waits for a refresh.
impl ConfigError {
    pub(super) fn unreadable(name: impl Into<String>, cause: &Cause) -> Self {
        Self::Unreadable { name: name.into(), reason: WithCauses(cause).to_string() }
    }

    pub(super) fn invalid(cause: &Cause) -> Self {
        Self::Invalid { reason: WithCauses(cause).to_string() }
    }
}

impl ToStatus for ConfigError {
    fn code(&self) -> Code {
        Code::Internal
    }

    fn summary(&self) -> Option<&'static str> {
        Some("the configuration cannot be used")
    }
}

answerable!(ConfigError);
