//! The errors that end a request in the gateway, and the responses that they become: JSON like Spring's, or a gRPC
//! status.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use http_body_util::LengthLimitError;
use muster_net::cause::WithCauses;
use muster_sdk::{CallError, call::ErrorKind, context::Context};
use serde_json::json;
use tonic::Code;
use tower::BoxError;

/// A response, or why the gateway has none to pass on.
pub type Reply = Result<Response, Refusal>;

/// Why the gateway answers a request itself. The client learns only the status.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// 404.
    #[error("no route matches the request")]
    NoRoute,
    /// This status.
    #[error("refused with {0}")]
    Status(StatusCode),
    /// A call to a backend failed, which is logged.
    #[error(transparent)]
    Call(CallError),
    /// 503, for a reason that is logged.
    #[error(transparent)]
    Unavailable(BoxError),
    /// 504, though the backend is not at fault.
    #[error("the client's upload took the time that the route allows")]
    SlowUpload,
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        // The request's body is the client's, so its failure is no fault of the backend's.
        let ErrorKind::InvalidRequest(cause) = error.kind() else { return Self::Call(error) };
        match anyhow::Chain::new(&**cause).any(|cause| cause.is::<LengthLimitError>()) {
            true => Self::Status(StatusCode::PAYLOAD_TOO_LARGE),
            false => Self::BAD_REQUEST,
        }
    }
}

impl Refusal {
    pub(crate) const BAD_REQUEST: Self = Self::Status(StatusCode::BAD_REQUEST);

    /// The status that the client gets.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::Status(status) => *status,
            Self::Call(error) => error.gateway_status(),
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::SlowUpload => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    pub(crate) fn is_clients_fault(&self) -> bool {
        match self {
            Self::Call(error) => error.is_callers_fault(),
            other => matches!(other, Self::SlowUpload),
        }
    }

    /// The cause goes to the log, since it names addresses that the client should not learn.
    pub(crate) fn into_response(self, route: Option<&str>, path: &str, grpc: bool) -> Response {
        if matches!(self, Self::Call(_) | Self::Unavailable(_)) {
            tracing::warn!(route, "{}", WithCauses(&self));
        }
        let status = self.status();
        let reason = status.canonical_reason().unwrap_or_default();
        if grpc {
            let code = match status.as_u16() {
                400 => Code::InvalidArgument,
                401 => Code::Unauthenticated,
                403 => Code::PermissionDenied,
                404 => Code::Unimplemented,
                413 | 429 => Code::ResourceExhausted,
                502 | 503 => Code::Unavailable,
                504 => Code::DeadlineExceeded,
                _ => Code::Internal,
            };
            return tonic::Status::new(code, format!("the gateway says: {reason}")).into_http();
        }
        let body = json!({
            "timestamp": format!("{:.3}", jiff::Timestamp::now()),
            "path": path,
            "status": status.as_u16(),
            "error": reason,
            "requestId": Context::current().trace_id().map(|id| id.to_string()),
        });
        (status, Json(body)).into_response()
    }
}
