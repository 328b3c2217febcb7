//! Refusals, as JSON. A Spring client that cannot start quotes the body, so it names the cause.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use muster_server_kit::{Denied, HttpError};
use serde_json::json;

use crate::error::ReadError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Other(#[from] HttpError),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let error = match self {
            Self::Read(ReadError::Broken(fault)) => {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                let body = json!({
                    "status": status.as_u16(),
                    "error": status.canonical_reason(),
                    "message": fault.to_string(),
                    "commit": fault.commit,
                    "file": fault.file,
                    "line": fault.line,
                });
                return (status, Json(body)).into_response();
            }
            Self::Read(ReadError::Invalid(message)) => HttpError::bad_request(message),
            Self::Read(ReadError::NotFound(message)) => HttpError::not_found(message),
            Self::Read(ReadError::Unavailable(message)) => {
                HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
            Self::Denied(denied) => denied.into(),
            Self::Other(error) => error,
        };
        error.into_response()
    }
}
