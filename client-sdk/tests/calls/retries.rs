use axum::{Router, routing::any};
use http::StatusCode;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{CallError, call::CallOptions, retry::Budget};
use tokio::time::Instant;
use tonic::Code;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn only_idempotent_requests_are_retried_and_only_on_the_listed_statuses() {
    let world = World::new().await;
    let (unavailable, broken) = (world.serve(answering(503)), world.serve(answering(500)));
    let client = world.http().idempotent(["put"]).balance(|b| b.eject_after(0)).client();
    for (request, status) in [
        (client.get("/"), 500),
        (client.put("/"), 500),
        (client.delete("/"), 503),
        (client.post("/"), 503),
        (client.get("/").at_most_once(), 503),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!((unavailable.requests(), broken.requests()), (5, 2));
    assert_eq!(
        client.get("/").send().await.unwrap().text().await.unwrap_err().to_string(),
        "call to stock failed: answered 500 Internal Server Error; 2 attempts: \
         127.0.0.1:1 (answered 503 Service Unavailable), 127.0.0.1:2 (answered 500 Internal Server Error)"
    );
}

#[tokio::test(start_paused = true)]
async fn the_servers_own_status_comes_through_after_the_last_attempt() {
    let world = World::new().await;
    let backend = world.serve(echo("one"));
    let mut client = EchoClient::new(world.grpc().channel());
    for (code, requests) in [(Code::Unavailable, 3), (Code::NotFound, 4)] {
        let mut request =
            tonic::Request::new(EchoRequest { fail_with: code.into(), ..EchoRequest::default() });
        request.extensions_mut().insert(CallOptions::default().idempotent(true));
        let status = client.say(request).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message(), backend.requests()),
            (code, "asked to fail", requests)
        );
        assert!(CallError::of(&status).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_prefers_the_same_instance_to_an_ejected_one() {
    let world = World::new().await;
    let _dead = [world.list(), world.list()];
    let backend = world.serve(answering(503));
    let error = world.http().client().get("/").send().await.unwrap().success().await.unwrap_err();
    assert_eq!((backend.requests(), error.attempts().len()), (3, 5));
}

#[tokio::test(start_paused = true)]
async fn pushback_sets_the_wait_unless_it_would_pass_the_deadline() {
    for (header, value, requests, waited) in [
        ("retry-after", "2", 3, 4),
        ("retry-after", "60", 1, 0),
        ("grpc-retry-pushback-ms", "-1", 1, 0),
    ] {
        let world = World::new().await;
        let busy = any(async move || (StatusCode::SERVICE_UNAVAILABLE, [(header, value)]));
        let backend = world.serve(Router::new().fallback(busy));
        let began = Instant::now();
        assert_eq!(world.http().client().get("/").send().await.unwrap().status(), 503);
        assert_eq!((backend.requests(), began.elapsed()), (requests, SECOND * waited));
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_caps_the_extra_load_but_never_a_failover() {
    let world = World::new().await;
    world.list();
    let backend = world.serve(answering(503));
    let builder = world.http().breaker(None).balance(|b| b.eject_after(0));
    let client = builder.budget(Budget::new(0.1, 0).unwrap()).client();
    for _ in 0..200 {
        assert!(client.get("/").send().await.is_ok());
    }
    assert!((210..=220).contains(&backend.requests()), "{}", backend.requests());
}
