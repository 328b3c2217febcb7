use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use muster_harness::{
    echo::{EchoClient, EchoRequest},
    eventually,
};
use muster_net::ClientTls;
use muster_server_kit::Running;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tower::ServiceExt;

use crate::sample::{answer, fetch, link, start};

async fn raw(server: &Running, request: &str, then_close: bool) -> Result<String> {
    let mut socket = TcpStream::connect(server.local_addr()).await?;
    socket.write_all(request.as_bytes()).await?;
    if then_close {
        socket.shutdown().await?;
    }
    let mut status = [0; 12];
    socket.read_exact(&mut status).await?;
    Ok(String::from_utf8_lossy(&status[9..]).into_owned())
}

#[tokio::test]
async fn a_body_that_is_too_large_slow_or_short_gets_its_own_status() -> Result<()> {
    let server = start(json!({ "limits": { "body_timeout": "200ms" } })).await?;
    let post = |rest: &str| format!("POST /upload HTTP/1.1\r\nhost: localhost\r\n{rest}");
    assert_eq!(
        raw(&server, &post("content-length: 16\r\n\r\n0123456789abcdef"), false).await?,
        "200"
    );
    assert_eq!(raw(&server, &post("content-length: 17\r\n\r\n"), false).await?, "413");
    assert_eq!(
        raw(&server, &post("transfer-encoding: chunked\r\n\r\n11\r\n0123456789abcdefg\r\n"), false)
            .await?,
        "413"
    );
    assert_eq!(raw(&server, &post("content-length: 9\r\n\r\n01"), false).await?, "408");
    assert_eq!(raw(&server, &post("content-length: 9\r\n\r\n01"), true).await?, "400");
    Ok(())
}

#[tokio::test]
async fn a_grpc_stream_may_rest_between_messages_but_not_inside_one() -> Result<()> {
    let server = start(json!({ "limits": { "body_timeout": "200ms" } })).await?;
    let link = link(server.url(), ClientTls::default());

    let half_a_message =
        stream::iter([Ok::<_, tonic::Status>(Frame::data(Bytes::from_static(&[
            0, 0, 0, 0, 9, 1,
        ])))]);
    let body = tonic::body::Body::new(StreamBody::new(half_a_message.chain(stream::pending())));
    let request = http::Request::post("/muster.test.v1.Echo/Say")
        .header("content-type", "application/grpc")
        .body(body)?;
    let status =
        tonic::Status::from_header_map(link.clone().oneshot(request).await?.headers()).unwrap();
    assert_eq!(
        (status.code(), status.message()),
        (tonic::Code::DeadlineExceeded, "the request did not arrive within 200ms")
    );

    let unhurried = stream::iter([0, 600]).then(async |pause| {
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        EchoRequest::new("hi")
    });
    let replies: Vec<_> = EchoClient::new(link).chat(unhurried).await?.into_inner().collect().await;
    assert!(replies.len() == 2 && replies.iter().all(Result::is_ok), "{replies:?}");
    Ok(())
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_the_others_carry_on() -> Result<()> {
    let server = start(json!({ "limits": { "max_connections": 1 } })).await?;
    let mut first = TcpStream::connect(server.local_addr()).await?;
    // An idle connection would give way to the second.
    first
        .write_all(b"POST /upload HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n")
        .await?;
    let mut second = TcpStream::connect(server.local_addr()).await?;
    assert_eq!(second.read(&mut [0]).await?, 0);
    drop(first);
    eventually("room for a connection", async || {
        ensure!(fetch(&server, "/").send().await?.status() == 200);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_prefix_moves_http_and_leaves_grpc_at_the_root() -> Result<()> {
    let server = start(json!({ "path_prefix": "muster/" })).await?;
    assert_eq!(server.url().path(), "/muster");
    for (path, expected) in [
        ("/muster", 200),
        ("/muster/?a", 200),
        ("/muster/services/a", 200),
        ("/musterx", 404),
        ("/services/a", 404),
        ("/muster/none", 404),
    ] {
        let request = muster_harness::http().get(format!("http://{}{path}", server.local_addr()));
        assert_eq!(answer(request).await.0, expected, "{path}");
    }
    assert_eq!(crate::sample::say(server.url(), ClientTls::default()).await, Ok(()));
    Ok(())
}

#[tokio::test]
async fn a_connection_outlives_a_body_that_its_route_ignores() -> Result<()> {
    let server = start(json!({})).await?;
    let mut socket = TcpStream::connect(server.local_addr()).await?;
    let mut reply = [0; 1024];
    for _ in 0..3 {
        socket
            .write_all(b"GET /services/a HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n")
            .await?;
        let length = socket.read(&mut reply).await?;
        assert!(reply[..length].ends_with(b"anonymous"));
        socket.write_all(b"{}").await?;
    }
    socket
        .write_all(b"POST /upload HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n")
        .await?;
    let length = socket.read(&mut reply).await?;
    assert!(
        str::from_utf8(&reply[..length])?.contains("connection: close"),
        "a refusal says that it closes"
    );
    Ok(())
}
