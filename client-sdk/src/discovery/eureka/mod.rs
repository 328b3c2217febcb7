//! A real Eureka in the registry's place. The watch and the lease each turn to it when their server answers HTTP but
//! not gRPC, and leave it as soon as gRPC is answered there.

mod lease;
mod mirror;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use muster_net::{Link, NotGrpc};
use muster_proto::eureka::{self, Format};
use tonic::{Code, Status};

pub(super) use self::{lease::EurekaLease, mirror::Mirror};

/// Room for 250,000 usual instances.
const MAX_REPLY_BYTES: usize = 256 << 20;

async fn call(
    link: &Link,
    method: Method,
    path: &str,
    body: String,
    timeout: Duration,
) -> Result<Response<Bytes>, Status> {
    let request = Request::builder()
        .method(method)
        .uri(format!("{}/{path}", eureka::prefix(link.url().path())))
        .header(ACCEPT, Format::Json.media_type())
        .header(CONTENT_TYPE, Format::Json.media_type())
        .body(body.into())
        .map_err(|error| Status::invalid_argument(format!("{}: {error}", link.url())))?;
    link.fetch_http(request, MAX_REPLY_BYTES, timeout).await
}

/// The failure for an answer that Eureka does not give to a request that succeeds.
fn unexpected(link: &Link, status: StatusCode) -> Status {
    let (code, advice) = match status {
        StatusCode::UNAUTHORIZED => (Code::Unauthenticated, "; check the user and password"),
        StatusCode::FORBIDDEN => (Code::PermissionDenied, "; check the user and password"),
        StatusCode::BAD_REQUEST => (Code::InvalidArgument, ""),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => (Code::Unavailable, ""),
        _ if status.is_server_error() => (Code::Unavailable, ""),
        _ => (Code::InvalidArgument, "; it is neither Muster's registry nor Eureka at that path"),
    };
    let message = format!("{} has no gRPC, and answers Eureka's API with {status}", link.url());
    NotGrpc::failure(code, message + advice)
}
