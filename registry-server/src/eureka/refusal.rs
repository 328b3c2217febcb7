//! Every way in which a request can fail, and what Eureka's clients need to hear for each.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use muster_net::cause::WithCauses;
use muster_server_kit::{Denied, HttpError};

use super::wire::ReadError;
use crate::model::Rejection;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Invalid(String),
    /// Also tells a client to register again.
    #[error("not found")]
    NotFound,
    #[error("this path does not take that method")]
    WrongMethod,
    #[error("Content-Type must be application/json or application/xml, in a known charset")]
    UnsupportedType,
    /// Not Eureka's 403, after which the Java client asks the same node for everything. A 503 makes it try the next.
    #[error("this node does not have the whole registry yet")]
    Starting,
    #[error("{}", WithCauses(.0))]
    Unavailable(Rejection),
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// A missing grant or an unreadable body, which every Muster server answers alike.
    #[error(transparent)]
    Common(#[from] HttpError),
}

impl Refusal {
    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) | Self::Unreadable(_) => StatusCode::BAD_REQUEST,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::UnsupportedType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Starting | Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Common(error) => error.status(),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            // Java clients parse any body on a 404 as an instance, fail, and so never register again.
            Self::NotFound => self.status().into_response(),
            Self::Common(error) => error.into_response(),
            _ => (self.status(), self.to_string()).into_response(),
        }
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(reason) => Self::Invalid(reason),
            Rejection::NotFound(_) => Self::NotFound,
            Rejection::Denied(denied) => denied.into(),
            Rejection::Starting => Self::Starting,
            Rejection::Full(_) | Rejection::OutOfTurn(_) | Rejection::NotSaved(_) => {
                Self::Unavailable(rejection)
            }
        }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::Common(denied.into())
    }
}
