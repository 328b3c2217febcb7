//! Requests of an exact size.

use std::convert::Infallible;

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    response::IntoResponse,
};
use futures_util::{FutureExt, StreamExt, stream};
use muster_harness::Server;
use muster_net::{Dialer, Link, Listener};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response};
use tokio::net::TcpListener;
use tower::ServiceExt;

/// `text`, with spaces after it up to `bytes`.
pub(crate) fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &" ".repeat(bytes - text.len())
}

pub(crate) fn http2_builder() -> ClientBuilder {
    Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge()
}

pub(crate) fn http2() -> Result<Client> {
    // Streams that are held open and never read must not use up the connection's window.
    Ok(http2_builder().http2_initial_connection_window_size(1 << 30).build()?)
}

pub(crate) fn post(server: &Server, path: &str, media_type: &str) -> Result<RequestBuilder> {
    Ok(http2()?.post(server.url() + path).header("content-type", media_type))
}

/// The response, with its body unread. Any status but 2xx is an error that quotes the body.
pub(crate) async fn open(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    ensure!(response.status().is_success(), "{}: {}", response.status(), response.text().await?);
    Ok(response)
}

pub(crate) fn link(server: &Server) -> Result<Link> {
    Ok(Link::new(server.url().parse()?, Dialer::default()))
}

/// The gRPC frame of `message`, filled up to `bytes` by a field that no contract has. It comes in pieces that take no memory.
fn padded_frame(message: &impl prost::Message, bytes: usize) -> Vec<Result<Bytes, Infallible>> {
    /// Field 1,000, of bytes.
    const TAG: [u8; 2] = [0xc2, 0x3e];
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let mut head =
        [&[0][..], &(bytes as u32).to_be_bytes(), &message.encode_to_vec(), &TAG].concat();
    // Protobuf lets a small number take as many bytes as a large one, so the length always takes four.
    let filling = bytes - message.encoded_len() - TAG.len() - 4;
    head.extend([0, 7, 14].map(|shift| (filling >> shift) as u8 | 0x80));
    head.push((filling >> 21) as u8);
    let zeros = (0..filling).step_by(ZEROS.len()).map(|at| &ZEROS[..ZEROS.len().min(filling - at)]);
    [head.into()].into_iter().chain(zeros.map(Bytes::from_static)).map(Ok).collect()
}

/// Answers a streaming gRPC call with `message`, filled up to `bytes`.
pub(crate) fn reply_padded(
    message: &impl prost::Message,
    bytes: usize,
) -> axum::response::Response {
    let frames = stream::iter(padded_frame(message, bytes)).chain(stream::pending());
    ([("content-type", "application/grpc")], Body::from_stream(frames)).into_response()
}

/// Calls a gRPC method with `message`, filled up to `bytes`.
pub(crate) async fn call_padded(
    server: &Server,
    method: &str,
    message: impl prost::Message,
    bytes: usize,
) -> Result<()> {
    let frame: Vec<u8> =
        padded_frame(&message, bytes).into_iter().flatten().collect::<Vec<_>>().concat();
    let response = open(post(server, method, "application/grpc")?.body(frame)).await?;
    match tonic::Status::from_header_map(response.headers()) {
        Some(refusal) => Err(refusal.into()),
        None => Ok(()),
    }
}

/// Serves `routes` until the test ends, and returns the port.
pub(crate) async fn serve(routes: Router) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let answer = move |request, _| routes.clone().oneshot(request).map(|Ok(response)| response);
    tokio::spawn(Listener::tcp(listener, None).serve(answer, std::future::pending()));
    Ok(port)
}
