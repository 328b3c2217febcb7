//! The error that handlers answer with. It converts to and from a gRPC status, so that both protocols share their
//! logic.

use std::fmt::Display;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use serde_json::json;
use tonic::Code;

/// A refusal with its cause. Over HTTP it is `{"status": 400, "error": "Bad Request", "message": "..."}`, which Spring
/// clients quote in their own errors; it converts to and from a gRPC status.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct HttpError {
    status: StatusCode,
    message: String,
}

/// Read from the top in either direction.
const EQUIVALENTS: [(StatusCode, Code); 12] = [
    (StatusCode::BAD_REQUEST, Code::InvalidArgument),
    (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
    (StatusCode::FORBIDDEN, Code::PermissionDenied),
    (StatusCode::NOT_FOUND, Code::NotFound),
    (StatusCode::CONFLICT, Code::Aborted),
    (StatusCode::CONFLICT, Code::AlreadyExists),
    (StatusCode::PAYLOAD_TOO_LARGE, Code::OutOfRange),
    (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted),
    (StatusCode::NOT_IMPLEMENTED, Code::Unimplemented),
    (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
    (StatusCode::GATEWAY_TIMEOUT, Code::DeadlineExceeded),
    (StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded),
];

impl HttpError {
    /// A refusal with this status.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// A 400.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A 404.
    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.status
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let body = json!({ "status": self.status.as_u16(), "error": self.status.canonical_reason(), "message": self.message });
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            // Browsers, and some HTTP stacks, send credentials only when challenged.
            let challenge = HeaderValue::from_static(r#"Basic realm="Muster", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl From<HttpError> for tonic::Status {
    fn from(error: HttpError) -> Self {
        let other =
            if error.status.is_client_error() { Code::InvalidArgument } else { Code::Internal };
        let code = EQUIVALENTS
            .iter()
            .find(|(status, _)| *status == error.status)
            .map_or(other, |&(_, code)| code);
        Self::new(code, error.message)
    }
}

impl From<tonic::Status> for HttpError {
    fn from(error: tonic::Status) -> Self {
        let status = EQUIVALENTS.iter().find(|(_, code)| *code == error.code());
        Self::new(
            status.map_or(StatusCode::INTERNAL_SERVER_ERROR, |&(status, _)| status),
            error.message(),
        )
    }
}
