//! Why a call failed, and how that is passed on over gRPC and HTTP.

use std::{error::Error, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use muster_net::cause::{WithCauses, causes};
use tonic::{Code, Status};
use tower::BoxError;

use crate::{
    balance::NoInstance,
    breaker::BreakerOpen,
    bulkhead::BulkheadFull,
    context::{Deadline, DeadlineExceeded, deadline::Timer},
    discovery::Instance,
    metrics::Ending,
    rate_limit::RateLimited,
};

/// A message lists this many attempts, so that it still fits in a header when a large service is down.
const ATTEMPTS_SHOWN: usize = 6;

/// A call to a service failed. The message names the service, the cause and each attempt:
///
/// ```text
/// call to stock failed: the client's `timeout` of 800ms passed; 2 attempts: 127.0.0.1:7001 (cannot connect:
/// Connection refused (os error 111)), 127.0.0.1:7002 (the client's `timeout` of 800ms passed)
/// ```
///
/// It converts into a [`Status`], and with the `server` feature it is an axum response.
pub struct CallError(Box<(ErrorKind, History)>);

/// What stopped a call: the cause of its last attempt's failure, if it made any.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The service's breaker is open.
    #[error("{0}")]
    BreakerOpen(BreakerOpen),
    /// Too many calls to the service are under way.
    #[error("{0}")]
    BulkheadFull(BulkheadFull),
    /// The service has its share of the connections that this process can open, and all are busy.
    #[error(
        "too many connections; the limit on open files (`ulimit -n`) sets how many there may be"
    )]
    TooManyConnections,
    /// There is no instance to call.
    #[error("{0}")]
    NoInstance(NoInstance),
    /// Time ran out.
    #[error("{}", match timer {
        Timer::Client => format!("the client's `timeout` of {after:?} passed"),
        Timer::Request => format!("the request's own timeout of {after:?} passed"),
        Timer::Inherited => format!("the caller's deadline, which left {after:.0?}, passed"),
        Timer::Attempt => format!("the `attempt-timeout` of {after:?} passed"),
        Timer::Connect => format!("the `connect-timeout` of {after:?} passed"),
    })]
    Timeout {
        /// Which limit it was.
        timer: Timer,
        /// How long that allowed.
        after: Duration,
    },
    /// No connection could be made.
    #[error("cannot connect: {}", WithCauses(.0.as_ref()))]
    Unreachable(BoxError),
    /// The instance turned the request away unread, as it does when it closes a connection.
    #[error("not accepted: {}", WithCauses(.0.as_ref()))]
    Declined(BoxError),
    /// The exchange broke off, and the request may have been processed.
    #[error("interrupted: {}", WithCauses(.0.as_ref()))]
    Interrupted(BoxError),
    /// An HTTP response's status was not a success.
    #[error("answered {status}")]
    Status {
        /// The status.
        status: StatusCode,
        /// The response's body. It is kept out of the message, since it may hold anything.
        body: Bytes,
    },
    /// The request could not be built, or its body failed.
    #[error("invalid request: {}", WithCauses(.0.as_ref()))]
    InvalidRequest(BoxError),
    /// The response's body is too large, or is not what was asked for.
    #[error("invalid response: {}", WithCauses(.0.as_ref()))]
    InvalidResponse(BoxError),
    /// One of the client's own [layers](super::ClientBuilder::layer) failed the call, with this error.
    #[error("stopped by a layer: {}", WithCauses(.0.as_ref()))]
    Layer(BoxError),
}

/// One failed attempt at one instance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Where it went.
    pub instance: Arc<Instance>,
    /// Whether the instance may have processed the request.
    pub sent: bool,
    /// How it ended.
    pub ending: String,
}

/// The service of a call and its failed attempts, for its error.
#[derive(Clone, Debug)]
pub(crate) struct History {
    pub(crate) service: Arc<str>,
    pub(crate) attempts: Vec<Attempt>,
    pub(super) callers_fault: bool,
}

impl History {
    pub(crate) fn new(service: &Arc<str>) -> Self {
        Self { service: service.clone(), attempts: Vec::new(), callers_fault: false }
    }

    pub(crate) fn note(&mut self, instance: &Arc<Instance>, sent: bool, ending: impl fmt::Display) {
        self.attempts.push(Attempt {
            instance: instance.clone(),
            sent,
            ending: ending.to_string(),
        });
    }

    pub(crate) fn end_with(self, kind: ErrorKind) -> CallError {
        CallError(Box::new((kind, self)))
    }
}

impl From<Deadline> for ErrorKind {
    fn from(passed: Deadline) -> Self {
        Self::Timeout { timer: passed.timer, after: passed.length }
    }
}

impl ErrorKind {
    /// For an error from the dialer, which was given `timeout`.
    pub(crate) fn of_dial(error: &Arc<std::io::Error>, timeout: Duration) -> Self {
        match error.kind() {
            std::io::ErrorKind::TimedOut if error.raw_os_error().is_none() => {
                Self::Timeout { timer: Timer::Connect, after: timeout }
            }
            // `ENFILE` and `EMFILE`, which are this machine's trouble and not the instance's.
            _ if cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24)) => {
                Self::TooManyConnections
            }
            kind if error.to_string().contains("certificate not valid for name") => {
                let advice =
                    "if it names the service and not the host, set the client's `identity`";
                Self::Unreachable(
                    Arc::new(std::io::Error::new(kind, format!("{error}; {advice}"))).into(),
                )
            }
            _ => Self::Unreachable(error.clone().into()),
        }
    }

    /// What metrics say of a call that this ended.
    pub(super) fn ending(&self) -> Ending {
        let reason = match self {
            Self::BreakerOpen(_) => "breaker_open",
            Self::BulkheadFull(_) => "bulkhead_full",
            Self::TooManyConnections => "too_many_connections",
            Self::NoInstance(_) => "no_instance",
            Self::Unreachable(_) | Self::Timeout { timer: Timer::Connect, .. } => "unreachable",
            Self::Timeout { .. } => "timeout",
            Self::Declined(_) => "declined",
            Self::Interrupted(_) => "interrupted",
            Self::InvalidRequest(_) => "invalid_request",
            Self::InvalidResponse(_) => "invalid_response",
            Self::Layer(_) => "layer",
            Self::Status { status, .. } => return Ending::Http(*status),
        };
        Ending::Error(reason, self.statuses().0)
    }

    pub(super) fn is_connect_failure(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Timeout { timer: Timer::Connect, .. })
    }

    fn statuses(&self) -> (Code, StatusCode) {
        match self {
            Self::BreakerOpen(_)
            | Self::BulkheadFull(_)
            | Self::TooManyConnections
            | Self::NoInstance(_) => (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Self::Timeout { timer: Timer::Connect, .. }
            | Self::Unreachable(_)
            | Self::Declined(_)
            | Self::Interrupted(_) => (Code::Unavailable, StatusCode::BAD_GATEWAY),
            Self::Timeout { .. } => (Code::DeadlineExceeded, StatusCode::GATEWAY_TIMEOUT),
            Self::Status { status, .. } if matches!(status.as_u16(), 429 | 502..=504) => {
                (Code::Unavailable, StatusCode::BAD_GATEWAY)
            }
            // The callee's 401 or 404 is about our request, and would mislead our own caller.
            Self::Status { .. } | Self::InvalidResponse(_) => {
                (Code::Internal, StatusCode::BAD_GATEWAY)
            }
            Self::Layer(cause) if cause.is::<DeadlineExceeded>() => {
                (Code::DeadlineExceeded, StatusCode::GATEWAY_TIMEOUT)
            }
            Self::Layer(it)
                if it.is::<BreakerOpen>() || it.is::<BulkheadFull>() || it.is::<RateLimited>() =>
            {
                (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
            }
            Self::InvalidRequest(cause) | Self::Layer(cause) => {
                let code = cause.downcast_ref().map_or(Code::Internal, Status::code);
                (code, StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    }
}

impl CallError {
    /// The error behind a status that a [`Channel`](crate::grpc::Channel) made. `None` if the server sent the status.
    pub fn of(status: &Status) -> Option<&Self> {
        causes(status).find_map(|error| {
            error.downcast_ref().or_else(|| Some(&**error.downcast_ref::<Arc<Self>>()?))
        })
    }

    /// What stopped the call.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.0
    }

    /// The service that was called.
    pub fn service(&self) -> &str {
        &self.0.1.service
    }

    /// Every attempt, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.1.attempts
    }

    /// Whether any instance may have processed the request. If not, it is safe to make again, whatever it does.
    pub fn was_sent(&self) -> bool {
        // A layer can fail a call at any point, also after its response.
        self.attempts().iter().any(|it| it.sent) || matches!(self.kind(), ErrorKind::Layer(_))
    }

    /// Whether the caller brought the failure about, by a short deadline, a bad request or its own slowness. It then
    /// says nothing about the service, and a breaker of your own should ignore it.
    pub fn is_callers_fault(&self) -> bool {
        self.0.1.callers_fault
            || matches!(self.kind(), ErrorKind::InvalidRequest(_) | ErrorKind::Layer(_))
    }

    /// The status that the service answered with, if that is the error.
    pub fn status(&self) -> Option<StatusCode> {
        match self.kind() {
            ErrorKind::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// The status that a server or proxy should answer with when it fails because of this: 500, 502, 503 or 504.
    pub fn gateway_status(&self) -> StatusCode {
        self.kind().statuses().1
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call to {} failed: {}", self.service(), self.kind())?;
        let attempts = match self.attempts() {
            [] => return Ok(()),
            [only] if only.ending == self.kind().to_string() => {
                return write!(f, "; 1 attempt: {}", only.instance.address);
            }
            attempts => attempts,
        };
        let plural = if attempts.len() == 1 { "" } else { "s" };
        write!(f, "; {} attempt{plural}", attempts.len())?;
        let hidden = attempts.len().saturating_sub(ATTEMPTS_SHOWN);
        let mut separator = if hidden > 0 { ", the last of them:" } else { ":" };
        for attempt in &attempts[hidden..] {
            write!(f, "{separator} {} ({})", attempt.instance.address, attempt.ending)?;
            separator = ",";
        }
        Ok(())
    }
}

/// The message, since the fields include a response's body and the instances' metadata, which do not belong in a log.
impl fmt::Debug for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CallError").field(&self.to_string()).finish()
    }
}

impl Error for CallError {}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let mut status = Status::new(error.kind().statuses().0, error.to_string());
        status.set_source(Arc::new(error));
        status
    }
}

/// Answers with [`gateway_status`](CallError::gateway_status). The details go to the log, since the response may leave
/// the network that the addresses belong to.
#[cfg(feature = "server")]
impl axum::response::IntoResponse for CallError {
    fn into_response(self) -> axum::response::Response {
        self.to_response()
    }
}

#[cfg(feature = "server")]
impl CallError {
    pub(crate) fn to_response(&self) -> axum::response::Response {
        use axum::response::IntoResponse;
        tracing::warn!("{self}");
        (self.gateway_status(), format!("call to {} failed", self.service())).into_response()
    }
}
