//! What every server's port allows.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_harness::Server;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    KIB, MIB,
    registry::node,
    requests::{http2, open, padded},
    trial::Sides,
};

const HEAD: &str = "GET /actuator/health HTTP/1.1\r\nhost: localhost\r\n";
/// Over HTTP/1.1 the size is checked between reads, and one read can double it.
const HEAD_BYTES: Sides = Sides { within: 64 * KIB, past: 128 * KIB + 1 };
const MAX_STREAMS: usize = 2048;

limits! {
    head: node(), HEAD_BYTES, "431" => async |node, bytes| {
        send_head(node, padded(&format!("{HEAD}padding:"), bytes - 4) + "\r\n").await
    };
    headers: node(), 100, "431" => async |node, count| {
        send_head(node, HEAD.to_owned() + &"another: one\r\n".repeat(count - 1)).await
    };
    streams: node(), MAX_STREAMS, "waits for its turn" => async |node, count| {
        let client = http2()?;
        let tail = || open(client.get(node.url() + "/events"));
        let mut tails = Vec::new();
        for _ in 0..count.min(MAX_STREAMS) {
            tails.push(tail().await?);
        }
        if count > MAX_STREAMS {
            timeout(Duration::from_millis(300), tail()).await.context("it waits for its turn")??;
        }
        Ok(())
    };
}

/// Many clients read nothing until they have sent everything.
#[tokio::test]
async fn a_client_that_sends_all_of_a_refused_body_gets_the_refusal() -> Result<()> {
    let (node, body) = (node().await?, " ".repeat(32 * MIB));
    let head =
        "POST /eureka/apps/cart HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    assert_eq!(send(&node, request).await.unwrap_err().to_string(), "HTTP/1.1 413");
    Ok(())
}

async fn send_head(server: &Server, lines: String) -> Result<()> {
    send(server, lines + "\r\n").await
}

async fn send(server: &Server, request: String) -> Result<()> {
    exchange(&mut TcpStream::connect(server.addr()).await?, request).await
}

pub(crate) async fn ask_for_health(socket: &mut TcpStream) -> Result<()> {
    exchange(socket, HEAD.to_owned() + "\r\n").await
}

async fn exchange(socket: &mut TcpStream, request: String) -> Result<()> {
    socket.write_all(request.as_bytes()).await?;
    let mut status = [0; 12];
    socket.read_exact(&mut status).await?;
    ensure!(status == *b"HTTP/1.1 200", "{}", status.escape_ascii());
    Ok(())
}
