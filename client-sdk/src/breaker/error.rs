//! Why a call through a breaker gave no value, and how that is passed on over gRPC and HTTP.

use std::sync::Arc;

use crate::{
    bulkhead::BulkheadFull,
    context::DeadlineExceeded,
    status::{answerable, answerable_by_variant},
};

/// The breaker refused the call without making it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("circuit breaker `{name}` is {}", if *.forced { "forced open" } else { "open" })]
pub struct BreakerOpen {
    pub(crate) name: Arc<str>,
    pub(crate) forced: bool,
}

answerable!(BreakerOpen => Unavailable);

impl BreakerOpen {
    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// The error of a call that was never made: see [`Failure::flatten`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoError {}

answerable!(NoError => Internal);

/// Why a call through a breaker gave no value. A fallback receives this.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure<E = NoError> {
    /// The breaker is open, so the call was not made.
    #[error(transparent)]
    Open(BreakerOpen),
    /// The breaker's bulkhead is full, so the call was not made.
    #[error(transparent)]
    Full(BulkheadFull),
    /// The call outlasted the breaker's timeout and was dropped.
    #[error(transparent)]
    TimedOut(DeadlineExceeded),
    /// The call returned this error.
    #[error("{0}")]
    Error(#[source] E),
}

impl<E> Failure<E> {
    /// The call's own error, or the breaker's converted into the same type.
    ///
    /// `anyhow::Error`, boxed errors and `tonic::Status` have the conversion. Give your own error
    /// type a variant with `#[from] Failure`.
    pub fn flatten(self) -> E
    where
        E: From<Failure>,
    {
        match self {
            Self::Open(open) => Failure::Open(open).into(),
            Self::Full(full) => Failure::Full(full).into(),
            Self::TimedOut(late) => Failure::TimedOut(late).into(),
            Self::Error(error) => error,
        }
    }
}

answerable_by_variant!(Failure: Open, Full, TimedOut, Error);
