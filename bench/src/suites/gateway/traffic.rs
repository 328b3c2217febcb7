//! The gateway beside nginx and HAProxy: CPU for each kind of traffic, latency at a fixed rate, and memory for idle connections.

use std::{
    any::Any,
    cell::RefCell,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::{
    Request, StatusCode,
    header::{CONNECTION, HOST, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE},
};
use http_body_util::{BodyExt, Empty};
use hyper::{
    client::conn::{http1, http2},
    upgrade::Upgraded,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use muster_harness::{Ca, PATIENCE, echo::EchoRequest};
use muster_net::{Address, Alpn, ClientTls, Dialer, Io};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    REPLY_BYTES,
    backends::{Backends, CLIENT_FRAME, LARGE_BYTES, SERVER_FRAME, UPLOAD_BYTES, WEBSOCKET_KEY},
    generators::Traffic,
    proxies::{Proxy, Setup},
};
use crate::{
    connection::Http,
    load::CONNECTIONS,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Row, Target, quantile},
};

const SMALL: Traffic<'_> = Traffic {
    path: "/service-0/item",
    connections: CONNECTIONS,
    streams: None,
    headers: &[],
    body: None,
    reply_bytes: REPLY_BYTES,
};
const LARGE: Traffic<'_> =
    Traffic { path: "/service-0/large", connections: 8, reply_bytes: LARGE_BYTES, ..SMALL };
const CHEAPEST: Target = Target::Share(1.0);
const REQUESTS_PER_MILLISECOND: usize = 5;

pub(super) async fn run(
    plan: Plan,
    reports: &mut Vec<Report>,
    folder: &Path,
    backends: &Backends,
) -> Result<()> {
    let ca = Ca::new()?;
    let setups = [None, Some(&ca)].map(|ca| Setup { folder, backends, ca });
    let (plain, tls) = (setups[0].start().await?, setups[1].start().await?);
    let (upload, message) = (folder.join("upload"), folder.join("message"));
    fs::write(&upload, vec![b'x'; UPLOAD_BYTES])?;
    fs::write(&message, grpc_message())?;
    let upload =
        Traffic { path: "/service-1/upload", body: Some(&upload), reply_bytes: 0, ..SMALL };
    let multiplexed = Traffic { connections: 8, streams: Some(16), ..SMALL };
    let grpc = Traffic {
        path: "/muster.test.v1.Echo/Say",
        headers: &["content-type: application/grpc", "te: trailers"],
        body: Some(&message),
        ..multiplexed
    };
    let rows = [
        ("1 KB, 1 connection", &plain, Traffic { connections: 1, ..SMALL }),
        ("1 KB, 32 connections", &plain, SMALL),
        ("1 KB, 1,000 connections", &plain, Traffic { connections: 1000, ..SMALL }),
        (
            "A new connection for each request",
            &plain,
            Traffic { headers: &["Connection: close"], ..SMALL },
        ),
        ("64 KB upload", &plain, upload),
        ("TLS, 1 KB", &tls, SMALL),
        ("TLS and HTTP/2, 1 KB", &tls, multiplexed),
        ("1 MB download", &plain, LARGE),
        ("TLS and HTTP/2, 1 MB", &tls, Traffic { streams: Some(1), ..LARGE }),
        ("TLS and gRPC, 1 KB each way", &tls, grpc),
    ];

    let report = reports.push_mut(Report::new("Gateway, by kind of traffic", &[MUSTER]));
    for (label, proxies, traffic) in rows {
        let send = async |proxy: &Proxy, time| traffic.send(folder, &proxy.url(), time).await;
        compare_cpu(plan, report, label, proxies, send).await;
    }
    compare_cpu(plan, report, "WebSocket, 1 KB each way", &plain, exchange_frames).await;
    let label = format!("p99 at {REQUESTS_PER_MILLISECOND},000 requests a second, ms");
    compare(plan, report, &label, &plain, p99_at_a_fixed_rate).await;
    drop((plain, tls));

    let report =
        reports.push_mut(Report::new("Gateway: memory for each idle connection", &[MUSTER]));
    let kinds = [
        ("HTTP/1.1, KiB", &setups[0], Idle::Http1),
        ("TLS, KiB", &setups[1], Idle::Http1),
        ("TLS and HTTP/2, KiB", &setups[1], Idle::Http2),
        ("WebSocket, KiB", &setups[0], Idle::WebSocket),
    ];
    for (label, setup, kind) in kinds {
        // New processes have no freed memory to use again.
        for proxy in setup.start().await? {
            let each = kibibytes_each(plan, &proxy, setup.ca, kind).await;
            report.sampled(label, proxy.name, each.map(|it| vec![it])).target(Target::AtMost(16.0));
        }
    }
    Ok(())
}

/// `send` returns how many requests were answered.
async fn compare_cpu(
    plan: Plan,
    report: &mut Report,
    label: &str,
    proxies: &[Proxy; 3],
    send: impl AsyncFn(&Proxy, Duration) -> Result<u64>,
) {
    let micros_each = async |proxy: &Proxy, time| {
        let before = proxy.cpu_time()?;
        let answered = send(proxy, time).await?;
        Ok((proxy.cpu_time()? - before).as_secs_f64() * 1e6 / answered as f64)
    };
    compare(plan, report, &format!("{label}, CPU µs"), proxies, micros_each).await.target(CHEAPEST);
}

/// Measures the proxies in turns, after a short lead-in that fills their pools.
async fn compare<'r>(
    plan: Plan,
    report: &'r mut Report,
    label: &str,
    proxies: &[Proxy; 3],
    measure: impl AsyncFn(&Proxy, Duration) -> Result<f64>,
) -> &'r mut Row {
    let time = Duration::from_millis(plan.pick(600, 250));
    let mut outcomes = Vec::new();
    for proxy in proxies {
        outcomes.push(measure(proxy, Duration::from_millis(250)).await.map(|_| Vec::new()));
    }
    for _ in 0..plan.rounds() {
        for (proxy, outcome) in proxies.iter().zip(&mut outcomes) {
            let Ok(samples) = outcome else { continue };
            match measure(proxy, time).await {
                Ok(sample) => samples.push(sample),
                Err(error) => *outcome = Err(error),
            }
        }
    }
    for (proxy, outcome) in proxies.iter().zip(outcomes) {
        report.sampled(label, proxy.name, outcome);
    }
    report.row(label)
}

/// One request of 1 KB, in gRPC's framing.
fn grpc_message() -> Vec<u8> {
    let message = EchoRequest::new("x".repeat(REPLY_BYTES)).encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

async fn get_small(http: &mut Http) -> Result<()> {
    let length = http.get(SMALL.path).await?.len();
    ensure!(length == REPLY_BYTES, "the reply had {length} bytes");
    Ok(())
}

/// A request never waits for an earlier one: if all connections are busy, it opens another.
async fn p99_at_a_fixed_rate(proxy: &Proxy, time: Duration) -> Result<f64> {
    let idle = try_join_all((0..CONNECTIONS).map(|_| Http::connect(proxy.addr()))).await?;
    let idle = RefCell::new(idle);
    let ticks = tokio::time::interval(Duration::from_millis(1));
    let ticks = stream::unfold(ticks, async |mut ticks| Some((ticks.tick().await, ticks)));
    let due = ticks.flat_map(|_| stream::repeat(Instant::now()).take(REQUESTS_PER_MILLISECOND));
    let send = async |due| {
        let reused = idle.borrow_mut().pop();
        let mut http = match reused {
            Some(http) => http,
            None => Http::connect(proxy.addr()).await?,
        };
        get_small(&mut http).await?;
        idle.borrow_mut().push(http);
        anyhow::Ok(millis_since(due))
    };
    let count = time.as_millis() as usize * REQUESTS_PER_MILLISECOND;
    let millis: Vec<_> = due.take(count).map(send).buffer_unordered(count).try_collect().await?;
    Ok(quantile(&millis, 0.99))
}

async fn dial(proxy: &Proxy, dialer: &Dialer, is_secure: bool, alpn: Alpn) -> Result<Io> {
    let address = Address::new("127.0.0.1", proxy.addr().port(), is_secure);
    Ok(dialer.dial(&address, alpn, PATIENCE).await?.io)
}

struct WebSocket(TokioIo<Upgraded>);

impl WebSocket {
    async fn open(proxy: &Proxy) -> Result<Self> {
        let io = dial(proxy, &Dialer::default(), false, Alpn::Http1).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection.with_upgrades());
        let request = Request::get("/service-1/socket")
            .header(HOST, proxy.addr().to_string())
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, 13)
            .header(SEC_WEBSOCKET_KEY, WEBSOCKET_KEY);
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        ensure!(response.status() == StatusCode::SWITCHING_PROTOCOLS, "{response:?}");
        Ok(Self(TokioIo::new(hyper::upgrade::on(response).await?)))
    }

    async fn exchange(&mut self) -> Result<()> {
        const MESSAGE: [u8; REPLY_BYTES] = [b'x'; REPLY_BYTES];
        self.0.write_all(&[&CLIENT_FRAME[..], &MESSAGE].concat()).await?;
        let mut reply = [0; SERVER_FRAME.len() + REPLY_BYTES];
        self.0.read_exact(&mut reply).await?;
        ensure!(reply.strip_prefix(&SERVER_FRAME) == Some(&MESSAGE), "the echo differs");
        Ok(())
    }
}

async fn exchange_frames(proxy: &Proxy, time: Duration) -> Result<u64> {
    let until = Instant::now() + time;
    let counts = try_join_all((0..CONNECTIONS).map(async |_| {
        let (mut socket, mut count) = (WebSocket::open(proxy).await?, 0);
        while Instant::now() < until {
            socket.exchange().await?;
            count += 1;
        }
        anyhow::Ok(count)
    }));
    Ok(counts.await?.into_iter().sum())
}

/// A connection that has carried one request or message.
#[derive(Clone, Copy)]
enum Idle {
    Http1,
    Http2,
    WebSocket,
}

/// Resident memory, which leaves out the kernel's for the sockets.
async fn kibibytes_each(plan: Plan, proxy: &Proxy, ca: Option<&Ca>, kind: Idle) -> Result<f64> {
    let dialer = Dialer::new(ClientTls::new(ca.map(Ca::cert_path), None)?);
    let open = async |_| -> Result<Box<dyn Any>> {
        match kind {
            Idle::Http1 => {
                let io = dial(proxy, &dialer, ca.is_some(), Alpn::Http1).await?;
                let mut http = Http::over(io, proxy.addr()).await?;
                get_small(&mut http).await?;
                Ok(Box::new(http) as Box<dyn Any>)
            }
            Idle::Http2 => {
                let io = TokioIo::new(dial(proxy, &dialer, ca.is_some(), Alpn::Http2).await?);
                let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
                tokio::spawn(connection);
                let request = Request::get(proxy.url() + SMALL.path).body(Empty::<Bytes>::new())?;
                let length = sender.send_request(request).await?.collect().await?.to_bytes().len();
                ensure!(length == REPLY_BYTES, "the reply had {length} bytes");
                Ok(Box::new(sender) as _)
            }
            Idle::WebSocket => {
                let mut socket = WebSocket::open(proxy).await?;
                socket.exchange().await?;
                Ok(Box::new(socket) as _)
            }
        }
    };
    let open_many = |count| {
        stream::iter(0..count).map(&open).buffer_unordered(CONNECTIONS).try_collect::<Vec<_>>()
    };
    // The first ones pay for what all share.
    let (_first, count) = (open_many(4 * CONNECTIONS).await?, plan.pick(2000, 200));
    let before = proxy.memory()?;
    let _rest = open_many(count).await?;
    Ok(proxy.memory()?.saturating_sub(before) as f64 / 1024.0 / count as f64)
}
