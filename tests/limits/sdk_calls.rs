//! The SDK's limits on what it sends, receives and serves.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::Path,
    http::HeaderMap,
    response::AppendHeaders,
    routing::get,
};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use muster_harness::{Launch, Server, text_of};
use muster_net::Address;
use muster_proto::config::{Environment, WatchResponse, watch_response::Response};
use muster_sdk::{
    Muster,
    discovery::Roster,
    events::{CloudEvent, To},
    http::HttpClient,
};
use tokio::{net::TcpListener, sync::Barrier, time::sleep};

use crate::{
    KIB, MIB,
    requests::{http2, reply_padded, serve},
    sdk_local::nothing,
    trial::Sides,
};

/// The SDK adds an event's attributes, and counts a little for each piece of a response.
const EVENT: Sides = Sides { within: 255 * KIB, past: 256 * KIB };
const HELD_BACK: Sides = Sides { within: 240 * KIB, past: 257 * KIB };
const QUEUED_BYTES: Sides = Sides { within: 16 * MIB - 128 * KIB, past: 16 * MIB };

application_limits! {
    response: client(), 64 * MIB, "max-response-size" => async |client, bytes| {
        download(client, "whole", bytes).await
    };
    response_held_back: client(), HELD_BACK, "broke" => async |client, bytes| {
        download(client, "cut-once", bytes).await.context("it broke")
    };
    response_headers: client(), 500, "too large" => async |client, count| {
        download(client, "headers", count).await
    };
    tracestate: relay(), 512, "it is dropped" => async |url, bytes| {
        let state = format!("a={},b={}", "x".repeat(bytes / 2 - 2), "x".repeat(bytes.div_ceil(2).saturating_sub(3)));
        let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let request = http2()?.get(&**url).header("traceparent", parent).header("tracestate", &state);
        ensure!(text_of(request).await? == state, "it is dropped");
        Ok(())
    };
    requests_at_once: nothing(), 4096, "overloaded" => async |_, count| {
        let all_are_in = Arc::new(Barrier::new(count));
        let url = application(Router::new().fallback(async move || _ = all_are_in.wait().await)).await?;
        let clients = [http2()?, http2()?, http2()?];
        FuturesUnordered::from_iter((0..count).map(|at| text_of(clients[at % 3].get(&url)))).try_collect::<Vec<_>>().await.map(drop)
    };
    configuration: nothing(), 128 * MIB, "134217728" => async |_, bytes| {
        let answer = WatchResponse { response: Some(Response::Environment(Environment::default())) };
        let port = serve(Router::new().fallback(async move || reply_padded(&answer, bytes))).await?;
        let muster = Muster::builder("shop").without_discovery().config_server(format!("http://127.0.0.1:{port}"));
        Ok(muster.config_wait(Duration::ZERO).connect().await.map(drop)?)
    };
    event: member(), EVENT, "262144" => async |member, bytes| outrun(&member.0.0, 1, bytes).await;
    queued_events: member(), 4096, "missed" => async |member, count| outrun(&member.0.0, count, 1).await;
    queued_bytes: member(), QUEUED_BYTES, "missed" => async |member, bytes| {
        outrun(&member.0.0, bytes / (128 * KIB), 128 * KIB).await
    };
}

fn backend() -> Router {
    static IS_SECOND: AtomicBool = AtomicBool::new(false);
    let whole = async |Path(bytes): Path<usize>| vec![0; bytes];
    let cut_once = async |Path(bytes): Path<usize>| {
        let is_second = IS_SECOND.fetch_not(Relaxed);
        let cut = stream::once(sleep(Duration::from_millis(20)))
            .flat_map(move |()| stream::iter((!is_second).then(|| Err(io::Error::other("cut")))));
        Body::from_stream(stream::iter([Ok(Bytes::from(vec![0; bytes]))]).chain(cut))
    };
    // The server adds the content's type and length, and the date.
    let headers = async |Path(count): Path<usize>| {
        (AppendHeaders((3..count).map(|_| ("set-cookie", "a=1"))), vec![0; count])
    };
    let tracestate = async |headers: HeaderMap| {
        headers.get("tracestate").map(|state| state.as_bytes().to_vec()).unwrap_or_default()
    };
    Router::new()
        .route("/whole/{bytes}", get(whole))
        .route("/cut-once/{bytes}", get(cut_once))
        .route("/headers/{count}", get(headers))
        .route("/tracestate", get(tracestate))
}

async fn client() -> Result<HttpClient> {
    let address: Address = format!("http://127.0.0.1:{}", serve(backend()).await?).parse()?;
    Ok(HttpClient::builder("files", Roster::fixed(vec![address])).client())
}

async fn download(client: &HttpClient, how: &str, bytes: usize) -> Result<()> {
    let body = client.get(format!("/{how}/{bytes}")).send().await?.bytes().await?;
    ensure!(body.len() == bytes, "{} bytes came", body.len());
    Ok(())
}

/// Serves `routes` on the SDK's server, and returns its URL.
async fn application(routes: Router) -> Result<String> {
    let muster =
        Muster::builder("shop").without_discovery().without_config_server().connect().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(muster.server(listener).http(routes).run(pending::<()>()));
    Ok(url)
}

/// An application that answers with the `tracestate` that it passed on.
async fn relay() -> Result<String> {
    let client = client().await?;
    let ask = async move || client.get("/tracestate").send().await?.text().await;
    application(Router::new().route("/", get(ask))).await
}

async fn member() -> Result<(Muster, Server)> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let muster = Muster::builder("shop").registry(registry.url()).without_config_server().connect();
    Ok((muster.await?, registry))
}

/// Sends events with so many bytes of data, and reads them only when all have come.
async fn outrun(muster: &Muster, count: usize, bytes: usize) -> Result<()> {
    let events = muster.events();
    let (mut slow, mut quick) = (events.subscribe_json("sale"), events.subscribe_json("sale"));
    for _ in 0..count {
        events.send(To::Everyone, CloudEvent::new("sale", "~".repeat(bytes))).await?;
        quick.recv().await.context("the subscription ended")??;
    }
    for _ in 0..count {
        slow.recv().await.context("the subscription ended")??;
    }
    Ok(())
}
