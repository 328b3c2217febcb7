//! Tells a server that speaks only plain HTTP, such as Eureka or Spring Cloud Config, from a Muster server that is down.

use std::{error::Error, io, sync::Arc};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use rustls::AlertDescription;
use tonic::{Code, Status};

use crate::{ServerUrl, cause::causes};

/// The cause of a failed call when the server is there, and answers HTTP but not gRPC.
#[derive(Debug, thiserror::Error)]
#[error("the server answers HTTP but not gRPC")]
pub struct NotGrpc;

impl NotGrpc {
    /// Whether this is why a call on a [`Link`](crate::Link) failed.
    pub fn caused(failure: &Status) -> bool {
        failure.source().is_some_and(<dyn Error>::is::<Self>)
    }

    /// A failure that is known to come from such a server.
    pub fn failure(code: Code, message: String) -> Status {
        let mut failure = Status::new(code, message);
        failure.set_source(Arc::new(Self));
        failure
    }

    /// `status` is that of its answer to the call, if it took the call over HTTP/2.
    pub(crate) fn at(url: &ServerUrl, status: Option<StatusCode>) -> Status {
        // As gRPC's own clients read these statuses.
        let code = match status {
            Some(StatusCode::UNAUTHORIZED) => Code::Unauthenticated,
            Some(StatusCode::FORBIDDEN) => Code::PermissionDenied,
            Some(StatusCode::NOT_FOUND) => Code::Unimplemented,
            _ => Code::Unavailable,
        };
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let message = format!(
            "{url} answers HTTP{status} but not gRPC: it is no Muster server, but perhaps Eureka, \
             Spring Cloud Config or a proxy that does not pass gRPC on"
        );
        Self::failure(code, message)
    }
}

pub(crate) fn is_grpc_response<B>(response: &Response<B>) -> bool {
    let media_type = response.headers().get(CONTENT_TYPE);
    response.headers().contains_key("grpc-status")
        || media_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
}

/// The server took the connection, and HTTP/2 did not begin. Tomcat just closes it, as does a server that is stopping.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct NoHttp2(io::Error);

impl NoHttp2 {
    pub(crate) fn wrap(error: io::Error) -> io::Error {
        io::Error::other(Self(error))
    }

    pub(crate) fn caused(error: &io::Error) -> bool {
        let refusal = rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol);
        causes(error).any(|cause| cause.is::<Self>() || cause.downcast_ref() == Some(&refusal))
    }
}
