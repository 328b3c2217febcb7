//! Clients and backends that are slow, hung or unusual.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::Body,
    extract::Request,
    response::AppendHeaders,
    routing::{any, get, post},
};
use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::try_join_all,
    stream::{self, FuturesUnordered},
};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use muster_harness::{PATIENCE, http, mirror::Backend};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::support::{Gateway, everything};

/// A connection on which `text` has been sent.
async fn sent(gateway: &Gateway, text: &str) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(gateway.addr()).await?;
    socket.write_all(text.as_bytes()).await?;
    Ok(socket)
}

/// What arrives up to and including `end`, in lower case.
async fn read_until(socket: &mut TcpStream, end: &str) -> Result<String> {
    let mut text = String::new();
    while !text.ends_with(end) {
        let byte = timeout(PATIENCE, socket.read_u8()).await?.with_context(|| text.clone())?;
        text.push(byte.to_ascii_lowercase().into());
    }
    Ok(text)
}

async fn head(socket: &mut TcpStream) -> Result<String> {
    read_until(socket, "\r\n\r\n").await
}

#[tokio::test]
async fn slow_uploads_do_not_open_a_routes_breaker_but_a_slow_backend_does() -> Result<()> {
    let routes = Router::new()
        .route("/upload", post(async |body: Bytes| body))
        .route("/hang", get(std::future::pending::<()>));
    let backend = Backend::serving(routes).await?;
    for limit in [
        "spring.cloud.gateway.httpclient.response-timeout: 1s",
        "resilience4j.timelimiter.configs.default.timeoutDuration: 1s",
    ] {
        let routes =
            format!("{}\n{limit}\nmuster.breaker.all.window: 10m", everything("CircuitBreaker"));
        let gateway = Gateway::start(&backend.url(), &routes).await?;
        let time_out = async |request: &str| {
            let answer = head(&mut sent(&gateway, request).await?).await?;
            ensure!(answer.starts_with("http/1.1 504"), "{answer}");
            Ok(())
        };
        let upload = "POST /upload HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\nabc";
        try_join_all((0..25).map(|_| time_out(upload))).await?;
        gateway.check("POST /upload | body whole => status 200").await?;
        try_join_all((0..20).map(|_| time_out("GET /hang HTTP/1.1\r\nhost: a\r\n\r\n"))).await?;
        gateway.check("POST /upload | body whole => status 503").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_status_that_a_clients_deadline_caused_does_not_open_the_breaker() -> Result<()> {
    let in_time = async |headers: HeaderMap| match headers.contains_key("grpc-timeout") {
        true => StatusCode::GATEWAY_TIMEOUT,
        false => StatusCode::OK,
    };
    let backend = Backend::serving(Router::new().fallback(in_time)).await?;
    let breaker = "{name: CircuitBreaker, args: {statusCodes: 504}}";
    let gateway = Gateway::start(&backend.url(), &everything(breaker)).await?;
    for _ in 0..25 {
        let response = http().get(gateway.url("/")).header("grpc-timeout", "20S").send().await?;
        assert_eq!(response.status(), 504);
    }
    gateway.check("GET / => status 200").await
}

#[tokio::test]
async fn a_hung_backend_holds_no_more_than_half_of_the_clients_connections() -> Result<()> {
    let hung = Backend::serving(Router::new().fallback(std::future::pending::<()>)).await?;
    let well = Backend::mirror().await?;
    // Over HTTP/2 the backend takes a single connection, so only the waiting clients are at stake.
    let routes = format!(
        "muster.client.default.http2: true\nspring.cloud.gateway.routes:
- {{uri: '{}', predicates: [Path=/hung]}}
- {{uri: '${{backend}}', predicates: [Path=/well]}}",
        hung.url()
    );
    let gateway = Gateway::with(&well.url(), &routes, |settings| {
        settings.server.limits.max_connections = 40;
        Ok(())
    })
    .await?;
    let ask =
        async |_| head(&mut sent(&gateway, "GET /hung HTTP/1.1\r\nhost: a\r\n\r\n").await?).await;
    let mut answers: FuturesUnordered<_> = (0..30).map(ask).collect();
    for _ in 0..10 {
        let answer = answers.next().await.context("none is left")??;
        assert!(answer.starts_with("http/1.1 503"), "{answer}");
    }
    gateway.check("GET /well => status 200").await
}

#[tokio::test]
async fn a_reply_with_many_cookies_passes() -> Result<()> {
    let cookie = |number| ("set-cookie", format!("c{number}={}", "x".repeat(200)));
    let cookies = async move || AppendHeaders((0..110).map(cookie));
    let backend = Backend::serving(Router::new().fallback(cookies)).await?;
    for http2 in [false, true] {
        let routes = format!("{}\nmuster.client.default.http2: {http2}", everything(""));
        let gateway = Gateway::start(&backend.url(), &routes).await?;
        let answer = head(&mut sent(&gateway, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await?).await?;
        assert_eq!(answer.matches("set-cookie").count(), 110, "{answer:.200}");
    }
    Ok(())
}

#[tokio::test]
async fn the_backend_decides_whether_an_announced_upload_is_sent() -> Result<()> {
    let refuse = async |_unread: Request| {
        sleep(Duration::from_millis(50)).await;
        StatusCode::PAYLOAD_TOO_LARGE
    };
    let routes =
        Router::new().route("/no", post(refuse)).route("/yes", post(async |body: Bytes| body));
    let backend = Backend::serving(routes).await?;
    let gateway = Gateway::start(&backend.url(), &everything("")).await?;
    let announce = async |path: &str| {
        let rest = "HTTP/1.1\r\nhost: a\r\nexpect: 100-Continue\r\ncontent-length: 4\r\n\r\n";
        sent(&gateway, &format!("POST {path} {rest}")).await
    };
    let answer = head(&mut announce("/no").await?).await?;
    assert!(answer.starts_with("http/1.1 413"), "{answer}");

    let mut socket = announce("/yes").await?;
    assert_eq!(head(&mut socket).await?, "http/1.1 100 continue\r\n\r\n");
    socket.write_all(b"file").await?;
    assert!(read_until(&mut socket, "file").await?.starts_with("http/1.1 200"));
    Ok(())
}

#[tokio::test]
async fn trailers_pass_both_ways_over_http1() -> Result<()> {
    let echo = async |body: Body| {
        let trailers = body.collect().await.unwrap().trailers().cloned().unwrap_or_default();
        let frames = [Frame::data(Bytes::from("data")), Frame::trailers(trailers)];
        let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>));
        ([("trailer", "x-sum"), ("connection", "close")], Body::new(body))
    };
    let backend = Backend::serving(Router::new().fallback(echo)).await?;
    for http2 in [false, true] {
        let routes = format!("{}\nmuster.client.default.http2: {http2}", everything(""));
        let gateway = Gateway::start(&backend.url(), &routes).await?;
        let request = "POST / HTTP/1.1\r\nhost: a\r\nconnection: te\r\nte: gzip, trailers\r\n\
            trailer: x-sum\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\nx-sum: 7\r\n\r\n";
        let mut socket = sent(&gateway, request).await?;
        head(&mut socket).await?;
        assert_eq!(head(&mut socket).await?, "4\r\ndata\r\n0\r\nx-sum: 7\r\n\r\n");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_retry_after_is_left_to_the_client() -> Result<()> {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let busy = any(async move || {
        counted.fetch_add(1, Relaxed);
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "4")])
    });
    let backend = Backend::serving(Router::new().fallback(busy)).await?;
    let gateway = Gateway::start(&backend.url(), &everything("Retry=3")).await?;
    let response = http().get(gateway.url("/")).send().await?;
    assert_eq!(response.headers()["retry-after"], "4");
    assert_eq!(requests.load(Relaxed), 1);
    Ok(())
}
