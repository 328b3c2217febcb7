//! Each protocol, streamed both ways, and connections that end.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, body::Body, extract::Request, response::Response, routing::post};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use muster_harness::{
    Ca,
    echo::{EchoClient, EchoRequest, Echoer},
    http,
    mirror::Backend,
    text_of,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, transport::Endpoint};

use crate::support::{Gateway, everything};

/// A request's body, of unknown length, and its other end.
pub(crate) fn pipe() -> (mpsc::Sender<Result<Bytes, Infallible>>, reqwest::Body) {
    let (feed, chunks) = mpsc::channel(1);
    feed.try_send(Ok(Bytes::new())).expect("it has room");
    (feed, reqwest::Body::wrap_stream(ReceiverStream::new(chunks)))
}

#[tokio::test]
async fn events_and_uploads_pass_one_by_one_and_are_never_held_whole() -> Result<()> {
    let echo =
        async |request: Request| ([("content-type", "text/event-stream")], request.into_body());
    let backend = Backend::serving(Router::new().route("/", post(echo))).await?;
    for filters in ["", "'Retry=3, 503, POST', CircuitBreaker"] {
        let gateway = Gateway::start(&backend.url(), &everything(filters)).await?;
        let (feed, body) = pipe();
        let mut response = http().post(gateway.url("/")).body(body).send().await?;
        // Each part must come back before the next is sent, and together they are more than a retry keeps.
        for part in
            [Bytes::from("data: 1\n\n")].into_iter().chain(vec![Bytes::from(vec![7; 60_000]); 40])
        {
            feed.send(Ok(part.clone())).await?;
            let mut back = Vec::new();
            while back.len() < part.len() {
                back.extend(response.chunk().await?.context("it ended")?);
            }
            assert_eq!(back, part);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_chunked_body_cannot_evade_request_size() -> Result<()> {
    let backend = Backend::mirror().await?;
    let gateway = Gateway::start(&backend.url(), &everything("RequestSize=1KB")).await?;
    for (chunks, status) in [(2, 200), (3, 413)] {
        let body = stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b'x'; 500]))).take(chunks);
        let response =
            http().post(gateway.url("/")).body(reqwest::Body::wrap_stream(body)).send().await?;
        assert_eq!(response.status(), status);
    }
    Ok(())
}

#[tokio::test]
async fn grpc_keeps_its_streams_and_statuses() -> Result<()> {
    let backend =
        Backend::serving(Router::new().fallback_service(Echoer::new("one").server())).await?;
    let gateway = Gateway::start(&backend.url(), &everything("")).await?;
    let mut client = EchoClient::new(Endpoint::new(gateway.url(""))?.connect_lazy());
    assert_eq!(client.say(EchoRequest::new("hi")).await?.into_inner().text, "hi");

    let (say, said) = mpsc::channel(1);
    let mut replies = client.chat(ReceiverStream::new(said)).await?.into_inner();
    for text in ["a", "b"] {
        say.send(EchoRequest::new(text)).await?;
        assert_eq!(replies.message().await?.context("it ended")?.text, text);
    }
    let failing =
        EchoRequest { times: 2, fail_with: Code::Aborted as i32, ..EchoRequest::new("x") };
    let replies: Result<Vec<_>, _> = client.repeat(failing).await?.into_inner().try_collect().await;
    assert_eq!(replies.unwrap_err().code(), Code::Aborted);

    let dead = Gateway::start("${dead}", &everything("")).await?;
    let status = EchoClient::new(Endpoint::new(dead.url(""))?.connect_lazy())
        .say(EchoRequest::new("hi"))
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    Ok(())
}

fn websocket_accepted() -> Response {
    let response = Response::builder().status(101).header("connection", "upgrade");
    response.header("upgrade", "websocket").body(Body::empty()).unwrap()
}

#[tokio::test]
async fn a_websockets_close_code_reaches_each_end() -> Result<()> {
    // Close frames with the code 4001, and with 4002 and a reason.
    const FROM_CLIENT: &[u8] = b"\x88\x82\0\0\0\0\x0f\xa1";
    const FROM_BACKEND: &[u8] = b"\x88\x05\x0f\xa2bye";
    let accept = async |request: Request| {
        tokio::spawn(async {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await?);
            let mut frame = [0; FROM_CLIENT.len()];
            socket.read_exact(&mut frame).await?;
            assert_eq!(frame, FROM_CLIENT);
            anyhow::Ok(socket.write_all(FROM_BACKEND).await?)
        });
        websocket_accepted()
    };
    let backend = Backend::serving(Router::new().fallback(accept)).await?;
    let gateway =
        Gateway::start(&backend.url().replace("http", "ws"), &everything("Retry, CircuitBreaker"))
            .await?;
    let open =
        |url| http().get(url).header("connection", "Upgrade").header("upgrade", "WebSocket").send();
    let mut socket = open(gateway.url("/chat")).await?.upgrade().await?;
    socket.write_all(FROM_CLIENT).await?;
    let mut rest = Vec::new();
    socket.read_to_end(&mut rest).await?;
    assert_eq!(rest, FROM_BACKEND);

    let dead = Gateway::start("${dead}", &everything("")).await?;
    assert_eq!(open(dead.url("/chat")).await?.status(), 502);
    Ok(())
}

#[tokio::test]
async fn a_websocket_counts_towards_the_limit_on_connections() -> Result<()> {
    let accept = async |request: Request| {
        tokio::spawn(async {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await?);
            anyhow::Ok(socket.read_to_end(&mut Vec::new()).await?)
        });
        websocket_accepted()
    };
    let backend = Backend::serving(Router::new().fallback(accept)).await?;
    let gateway = Gateway::with(&backend.url(), &everything(""), |settings| {
        settings.server.limits.max_connections = 1;
        Ok(())
    })
    .await?;
    let open = async || {
        let request = http().get(gateway.url("/chat")).header("connection", "upgrade");
        anyhow::Ok(request.header("upgrade", "websocket").send().await?.upgrade().await?)
    };
    let first = open().await?;
    assert!(open().await.is_err());
    drop(first);
    muster_harness::eventually("a free place", open).await.map(drop)
}

/// Answers once on each connection. It then closes it at once, or else when the next request has arrived.
async fn closing_backend(at_once: bool) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(socket).lines();
            while lines
                .next_line()
                .await
                .is_ok_and(|line| line.is_some_and(|line| !line.is_empty()))
            {}
            _ = lines.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await;
            if !at_once {
                tokio::spawn(async move { lines.next_line().await });
            }
        }
    });
    Ok(url)
}

#[tokio::test]
async fn a_pooled_connection_that_the_backend_closes_fails_no_request() -> Result<()> {
    let idle = Gateway::start(&closing_backend(true).await?, &everything("")).await?;
    let crossing = Gateway::start(&closing_backend(false).await?, &everything("")).await?;
    for _ in 0..10 {
        idle.check("POST / => ok").await?;
        crossing.check("GET / => ok").await?;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

#[tokio::test]
async fn tls_and_http2_work_on_both_sides() -> Result<()> {
    let (ca, backend) = (Ca::new()?, Backend::mirror().await?);
    let identity = ca.server()?;
    let secure = |settings: &mut muster_gateway::Settings| {
        settings.server.tls.cert = Some(identity.cert_path.clone());
        settings.server.tls.key = Some(identity.key_path.clone());
        settings.server.client_tls.ca = Some(ca.cert_path().to_owned());
        Ok(())
    };
    let inner = Gateway::with(&backend.url(), &everything(""), secure).await?;
    let outer =
        Gateway::with(&format!("https://{}", inner.addr()), &everything(""), secure).await?;
    let request =
        ca.https()?.post(format!("https://{}/a?b", outer.addr())).version(http::Version::HTTP_2);
    let seen =
        text_of(request.header("cookie", "a=1").header("cookie", "b=2").body("text")).await?;
    for line in ["sent POST /a?b", "> x-forwarded-proto: https", "> cookie: a=1; b=2", "body text"]
    {
        assert!(seen.contains(line), "no {line} in {seen}");
    }
    let stranger =
        Gateway::with(&format!("https://{}", inner.addr()), &everything(""), |settings| {
            settings.server.client_tls.ca = Some(identity.cert_path.with_extension("other"));
            Ok(std::fs::write(identity.cert_path.with_extension("other"), Ca::new()?.cert_pem())?)
        })
        .await?;
    stranger.check("GET / => status 502").await
}
