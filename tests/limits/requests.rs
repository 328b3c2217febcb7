//! Requests of an exact size.

use anyhow::{Result, ensure};
use axum::Router;
use muster_harness::Server;
use muster_sdk::net::{Dialer, Link};
use reqwest::{Client, RequestBuilder, Response};
use tokio::net::TcpListener;

/// `text`, with spaces after it up to `bytes`.
pub(crate) fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &" ".repeat(bytes - text.len())
}

pub(crate) fn http2() -> Result<Client> {
    let client = Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
    // Streams that are held open and never read must not use up the connection's window.
    Ok(client.http2_initial_connection_window_size(1 << 30).build()?)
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

/// Calls a gRPC method with `message`, filled up to `bytes` by a field that no contract has.
pub(crate) async fn call_padded(
    server: &Server,
    method: &str,
    message: impl prost::Message,
    bytes: usize,
) -> Result<()> {
    /// Field 1,000, of bytes.
    const TAG: [u8; 2] = [0xc2, 0x3e];
    let mut frame = [&[0][..], &u32::try_from(bytes)?.to_be_bytes()].concat();
    let end = frame.len() + bytes;
    message.encode(&mut frame)?;
    frame.extend(TAG);
    // Protobuf lets a small number take as many bytes as a large one, so the length always takes four.
    let filling = end - frame.len() - 4;
    frame.extend([0, 7, 14].map(|shift| (filling >> shift) as u8 | 0x80));
    frame.push((filling >> 21) as u8);
    frame.resize(end, 0);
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
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(port)
}
