//! What counts against an instance and its service's breaker, and what is the caller's own doing.

use std::{io, time::Duration};

use axum::{Router, body::Body, extract::Request, routing::any};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use muster_sdk::{
    balance::{Reason, Rule},
    breaker::State,
    call::CallOptions,
    context::{InboundLayer, write_timeout},
    http::HttpClient,
};
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};
use tower::{Layer, ServiceExt};

use crate::world::*;

/// Two instances that serve `routes`, and a client that calls them in turn.
async fn pair(routes: [Router; 2]) -> (World, [Backend; 2], HttpClient) {
    let world = World::new().await;
    let backends = routes.map(|routes| world.serve(routes));
    let client = world.http().attempts(1).balance(|b| b.rule(Rule::RoundRobin)).client();
    (world, backends, client)
}

fn taking(time: Duration) -> Router {
    Router::new().fallback(any(async move || sleep(time).await))
}

#[track_caller]
fn assert_blameless(world: &World, client: &HttpClient) {
    assert_eq!(world.muster.breaker("stock").stats().total.errors(), 0);
    let skipped = client.balancer().skipped();
    assert!(skipped.iter().all(|it| matches!(it.reason, Reason::Slow { .. })), "{skipped:?}");
}

/// Makes a call while serving a request that came with `deadline`.
async fn call_on_behalf(client: &HttpClient, deadline: Duration) {
    let handler =
        tower::service_fn(async |_| client.get("/").send().await.map(|_| http::Response::new(())));
    let mut request = http::Request::new(());
    write_timeout(request.headers_mut(), deadline);
    assert!(InboundLayer::new().layer(handler).oneshot(request).await.is_err());
}

/// An upload that sends its first bytes, waits, and then breaks.
fn upload_that_breaks_after(pause: Duration) -> http::Request<Body> {
    let broken = stream::once(sleep(pause)).map(|()| Err(io::Error::other("the client left")));
    let body = Body::from_stream(stream::iter([Ok(Bytes::from("abc"))]).chain(broken));
    http::Request::post("/").body(body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_remote_callers_short_deadline_is_nobodys_failure() {
    let (world, _backends, client) = pair([taking(MS * 600), taking(MS * 600)]).await;
    for _ in 0..40 {
        call_on_behalf(&client, MS * 300).await;
        assert_blameless(&world, &client);
    }
}

#[tokio::test(start_paused = true)]
async fn a_remote_callers_deadline_counts_when_it_is_nearly_the_clients_own() {
    let (world, _backends, client) = pair([hanging(), hanging()]).await;
    join_all((0..20).map(|_| call_on_behalf(&client, SECOND * 29))).await;
    assert_eq!(world.muster.breaker("stock").state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_or_broken_upload_is_nobodys_failure() {
    let reading = Router::new().fallback(any(async |body: Bytes| body));
    let giving_up = Router::new().fallback(any(async |_unread: Request| {
        sleep(SECOND * 5).await;
        StatusCode::INTERNAL_SERVER_ERROR
    }));
    for (routes, pause) in [(reading, SECOND * 99), (giving_up, SECOND * 99), (mirror(), MS)] {
        let (world, _backends, client) = pair([routes.clone(), routes]).await;
        let upload = async |_| {
            let request = upload_that_breaks_after(pause);
            let Ok(response) = client.forward(request, CallOptions::default()).await else {
                return;
            };
            let failed = response.status().is_server_error();
            assert!(response.collect().await.is_err() || failed);
        };
        join_all((0..20).map(upload)).await;
        assert_blameless(&world, &client);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_cut_off_while_its_reader_dawdles_is_nobodys_failure() {
    let cut_off = Router::new().fallback(any(async || {
        let cut = stream::once(sleep(SECOND * 5)).map(|()| Err(io::Error::other("too slow")));
        Body::from_stream(stream::iter([Ok("part")]).chain(cut))
    }));
    for (pause, errors) in [(SECOND * 9, 0), (Duration::ZERO, 1)] {
        let (world, _backends, client) = pair([cut_off.clone(), cut_off.clone()]).await;
        let mut response = client.get("/").send().await.unwrap();
        response.chunk().await.unwrap();
        sleep(pause).await;
        response.chunk().await.unwrap_err();
        assert_eq!(world.muster.breaker("stock").stats().total.errors(), errors);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_calls_are_all_abandoned_is_ejected_while_another_answers() {
    let (world, [hung, _well], client) = pair([hanging(), taking(MS)]).await;
    while hung.requests() < 6 && client.balancer().skipped().is_empty() {
        _ = timeout(MS * 500, client.get("/").send()).await;
    }
    let skipped = client.balancer().skipped();
    assert!(matches!(&skipped[..], [only] if only.instance.address.port() == 1), "{skipped:?}");
    assert_eq!(world.muster.breaker("stock").state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_gateways_refusal_of_a_loop_is_not_the_instances_failure() {
    let (world, _backends, client) = pair([answering(508), answering(508)]).await;
    for _ in 0..20 {
        client.get("/").send().await.unwrap();
    }
    assert_blameless(&world, &client);
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_grpc_request_does_not_count_against_a_server_that_has_only_http1() {
    let world = World::new().await;
    let mut connections = world.listen();
    tokio::spawn(async move {
        while let Some(mut connection) = connections.recv().await {
            _ = connection.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
        }
    });
    let client = world.http().client();
    let request = http::Request::post("/").header("content-type", "application/grpc");
    let sent = client.forward(request.body(Body::empty()).unwrap(), CallOptions::default());
    assert!(sent.await.unwrap_err().is_callers_fault());
    assert_blameless(&world, &client);
}
