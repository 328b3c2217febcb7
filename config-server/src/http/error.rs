//! Refusals, as JSON. A Spring client that cannot start quotes the body, so it names the cause.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use muster_server_kit::{Denied, HttpError};
use serde_json::json;

use crate::{cipher::CipherError, error::ReadError};

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Cipher(#[from] CipherError),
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
            Self::Read(ReadError::Refused(message)) => {
                HttpError::new(StatusCode::FORBIDDEN, message)
            }
            Self::Read(error) => {
                HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error.with_causes())
            }
            Self::Cipher(error) => return cipher_error(&error),
            Self::Denied(denied) => denied.into(),
            Self::Other(error) => error,
        };
        error.into_response()
    }
}

/// Spring's encryption endpoints have a format of their own.
fn cipher_error(error: &CipherError) -> Response {
    let mut description = error.to_string();
    let (code, status) = match error {
        CipherError::NoPublicKey => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        CipherError::NoKey => (StatusCode::NOT_FOUND, "NO_KEY"),
        CipherError::UnknownAlias(_) | CipherError::Locked(_) => {
            (StatusCode::BAD_REQUEST, "BAD_REQUEST")
        }
        CipherError::Aes(_) | CipherError::Rsa(_) => (StatusCode::INTERNAL_SERVER_ERROR, "ERROR"),
        CipherError::Undecryptable => {
            description = "Text not encrypted with this key".into();
            (StatusCode::BAD_REQUEST, "INVALID")
        }
    };
    (code, Json(json!({ "status": status, "description": description }))).into_response()
}
