//! A response's status, over HTTP or gRPC, and whether it means that the instance failed.

use std::fmt;

use http::{HeaderMap, Response, StatusCode};
use tonic::Code;

use super::Protocol;
use crate::{
    metrics::Ending,
    status::{code_in, is_server_fault},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallStatus {
    Http(StatusCode),
    Grpc(Code),
    /// A gRPC response has begun, and its status comes last.
    InTrailers,
}

impl CallStatus {
    pub(super) fn of_head<B>(protocol: Protocol, response: &Response<B>) -> Self {
        match (protocol, code_in(response.headers())) {
            (Protocol::Grpc, Some(code)) => Self::Grpc(code),
            (Protocol::Grpc, None) if response.status() == StatusCode::OK => Self::InTrailers,
            _ => Self::Http(response.status()),
        }
    }

    /// The status once the body has ended, with or without trailers.
    pub(super) fn at_end(self, trailers: Option<&HeaderMap>) -> Self {
        match self {
            Self::InTrailers => Self::Grpc(trailers.and_then(code_in).unwrap_or(Code::Internal)),
            known => known,
        }
    }

    /// What metrics say of a call that ends now.
    pub(super) fn ending(self) -> Ending {
        match self {
            Self::Http(status) => Ending::Http(status),
            Self::Grpc(code) => Ending::Grpc(code),
            Self::InTrailers => Ending::CANCELLED,
        }
    }

    /// Whether the fault is the instance's, and not the request's.
    pub(super) fn is_failure(self) -> bool {
        match self {
            Self::Http(StatusCode::NOT_IMPLEMENTED | StatusCode::LOOP_DETECTED)
            | Self::InTrailers => false,
            Self::Http(status) => status.is_server_error(),
            Self::Grpc(code) => is_server_fault(code),
        }
    }

    /// Whether a server might answer so when the deadline that it was sent passes.
    pub(super) fn may_be_timeout(self) -> bool {
        matches!(
            self,
            Self::Http(StatusCode::GATEWAY_TIMEOUT)
                | Self::Grpc(Code::DeadlineExceeded | Code::Cancelled)
        )
    }
}

impl fmt::Display for CallStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(status) => write!(f, "answered {status}"),
            Self::Grpc(code) => write!(f, "answered {code:?}"),
            Self::InTrailers => f.write_str("began to answer"),
        }
    }
}
