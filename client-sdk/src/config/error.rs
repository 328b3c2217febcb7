use std::error::Error;

/// Any error, from a source or from a function that derives a value.
pub type BoxError = Box<dyn Error + Send + Sync>;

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

impl ConfigError {
    pub(super) fn unreadable(name: impl Into<String>, cause: &(dyn Error + 'static)) -> Self {
        Self::Unreadable { name: name.into(), reason: with_causes(cause) }
    }

    pub(super) fn invalid(cause: &(dyn Error + 'static)) -> Self {
        Self::Invalid { reason: with_causes(cause) }
    }
}

/// Text rather than a chain, since one error goes to the log, the source and each caller who waits for a refresh.
fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl From<ConfigError> for tonic::Status {
    fn from(error: ConfigError) -> Self {
        Self::internal(error.to_string())
    }
}

#[cfg(feature = "server")]
impl axum::response::IntoResponse for ConfigError {
    fn into_response(self) -> axum::response::Response {
        (http::StatusCode::INTERNAL_SERVER_ERROR, self.to_string()).into_response()
    }
}
