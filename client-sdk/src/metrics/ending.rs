//! How a call ended, and the labels that say so.

use http::StatusCode;
use tonic::Code;

use super::recorder::{Labels, Side};
use crate::status::is_server_fault;

/// gRPC's own names, in the order of their numbers.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Grpc(Code),
    Http(StatusCode),
    /// There was no whole answer, for this reason. A gRPC call has the code all the same.
    Error(&'static str, Code),
}

impl Ending {
    pub(crate) const CANCELLED: Self = Self::Error("cancelled", Code::Cancelled);

    pub(super) fn add_labels(self, is_grpc: bool, side: Side, labels: &mut Labels) {
        let (status, is_error) = if is_grpc {
            let code = self.code();
            let is_servers = is_server_fault(code) || code == Code::Unimplemented;
            let is_error = if side == Side::Server { is_servers } else { code != Code::Ok };
            labels.push(("rpc_response_status_code", CODES[code as usize].into()));
            (CODES[code as usize].to_owned(), is_error)
        } else if let Self::Http(status) = self {
            labels.push(("http_response_status_code", status.as_str().into()));
            let is_error =
                status.is_server_error() || side == Side::Client && status.is_client_error();
            (status.as_str().to_owned(), is_error)
        } else {
            (String::new(), false)
        };
        match self {
            Self::Error(reason, _) => labels.push(("error_type", reason.into())),
            _ if is_error => labels.push(("error_type", status)),
            _ => {}
        }
    }

    /// The ending as a gRPC caller sees it, which turns a plain HTTP answer into a code.
    pub(super) fn for_grpc(self) -> Self {
        if let Self::Http(_) = self { Self::Grpc(self.code()) } else { self }
    }

    fn code(self) -> Code {
        match self {
            Self::Grpc(code) | Self::Error(_, code) => code,
            Self::Http(status) => match status.as_u16() {
                400 => Code::Internal,
                401 => Code::Unauthenticated,
                403 => Code::PermissionDenied,
                404 => Code::Unimplemented,
                429 | 502..=504 => Code::Unavailable,
                _ => Code::Unknown,
            },
        }
    }
}
