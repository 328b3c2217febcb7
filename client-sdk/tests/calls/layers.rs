//! A user's own tower layers, around a call and around each attempt.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, routing::any};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{
    CallError,
    call::{CallOptions, ClientLayer, ErrorKind, Next, RequestBody, ResponseBody},
    context::{Timeout, TimeoutLayer},
    discovery::Instance,
};
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceExt, layer::layer_fn, service_fn, util::MapRequestLayer};

use crate::world::*;

type Outgoing = Request<RequestBody>;

/// A layer from an async function of the request and the rest of the stack.
fn around<F>(run: fn(Outgoing, Next) -> F) -> impl ClientLayer
where
    F: Future<Output = Result<http::Response<ResponseBody>, BoxError>> + Send + 'static,
{
    layer_fn(move |next: Next| service_fn(move |request: Outgoing| run(request, next.clone())))
}

#[tokio::test(start_paused = true)]
async fn an_attempt_layer_signs_each_attempt_for_its_own_instance() {
    let world = World::new().await;
    let signatures = any(async |headers: HeaderMap| {
        format!("{:?}", headers.get_all("signature").iter().collect::<Vec<_>>())
    });
    let _backends = [world.serve(answering(503)), world.serve(Router::new().fallback(signatures))];
    let sign = MapRequestLayer::new(|mut request: Outgoing| {
        let port = request.extensions().get::<Arc<Instance>>().unwrap().address.port();
        let body = str::from_utf8(request.body().bytes().unwrap()).unwrap();
        let signature = format!("{} {body} {port}", request.uri()).parse().unwrap();
        request.headers_mut().append("signature", signature);
        request
    });
    let client = world.http().attempt_layer(sign).client();
    let response = client.put("/a?b").body("text").idempotent().send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), r#"["http://127.0.0.1:2/a?b text 2"]"#);
}

#[tokio::test(start_paused = true)]
async fn layers_run_in_order_once_for_a_call_and_again_for_each_attempt() {
    let world = World::new().await;
    world.list();
    let _backend = world.serve(echo("one"));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let note = |name: &'static str| {
        let seen = seen.clone();
        MapRequestLayer::new(move |request: Outgoing| {
            seen.lock().unwrap().push((name, request.extensions().get::<u8>().copied()));
            request
        })
    };
    let channel = world.grpc().attempt_layer(note("attempt")).layer(note("a")).layer(note("b"));
    let mut request = tonic::Request::new(EchoRequest::new("hi"));
    request.extensions_mut().insert(7_u8);
    EchoClient::new(channel.channel()).say(request).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), ["a", "b", "attempt", "attempt"].map(|it| (it, Some(7))));
}

#[tokio::test(start_paused = true)]
async fn a_call_layer_changes_the_options_and_passes_errors_on() {
    let world = World::new().await;
    let idempotent = MapRequestLayer::new(|mut request: Outgoing| {
        request.extensions_mut().insert(CallOptions::default().idempotent(true));
        request
    });
    let client = world.http().layer(idempotent).client();
    let error = client.post("/").send().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NoInstance(_)) && !error.was_sent(), "{error}");
    let backend = world.serve(answering(503));
    assert_eq!(client.post("/").send().await.unwrap().status(), 503);
    assert_eq!(backend.requests(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_gives_up_frees_the_call_and_does_not_claim_that_it_was_unsent() {
    let world = World::new().await;
    let _backend = world.serve(hanging());
    let layer = || TimeoutLayer::new(Timeout::builder("own", SECOND).build().unwrap());
    let (client, began) = (world.http().attempt_layer(layer()).client(), Instant::now());
    let error = client.post("/").send().await.unwrap_err();
    assert!(error.to_string().contains("stopped by a layer: `own` timed out after 1s"), "{error}");
    assert!(error.was_sent());
    assert_eq!((error.gateway_status(), began.elapsed()), (StatusCode::GATEWAY_TIMEOUT, SECOND));

    let abandon = around(|request, next| async move {
        tokio::time::timeout(SECOND, next.oneshot(request)).await?
    });
    let error = world.http().layer(abandon).client().post("/").send().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Layer(_)) && error.was_sent(), "{error}");
    assert_eq!(world.muster.bulkhead("stock").in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_fails_or_hangs_counts_against_nobody() {
    let world = World::new().await;
    let backends = [world.serve(mirror()), world.serve(mirror())];
    let layer = around(|request, _| async move {
        if request.uri().path() == "/slow" {
            sleep(Duration::from_hours(1)).await;
        }
        Err(BoxError::from("no key"))
    });
    let client = world.http().attempt_layer(layer).client();
    for path in ["/", "/slow"].repeat(20) {
        let error: CallError = client.get(path).send().await.unwrap_err();
        assert!(error.is_callers_fault(), "{error}");
    }
    assert_eq!(world.muster.breaker("stock").stats().total.ignored, 40);
    assert!(client.balancer().skipped().is_empty());
    assert_eq!(backends.map(|backend| backend.requests()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_a_layer_read_is_sent_whole_or_not_at_all() {
    let world = World::new().await;
    let backend = world.serve(mirror());
    let twice = around(|request, next| async move {
        request.body().play().collect().await?;
        next.clone().oneshot(request.clone()).await?.into_body().collect().await?;
        next.oneshot(request).await
    });
    let client = world.http().replay_buffer(2_000).attempt_layer(twice).client();
    let send = |chunks| {
        let frames = (0..chunks).map(|_| Ok::<_, BoxError>(Frame::data(Bytes::from("ab"))));
        client.post("/").stream(StreamBody::new(stream::iter(frames))).send()
    };
    assert_eq!(send(3).await.unwrap().text().await.unwrap(), "ababab");
    let error = send(2_000).await.unwrap_err();
    assert!(error.to_string().contains("replay-buffer"), "{error}");
    assert_eq!(backend.requests(), 2);
}
