//! The breaker and the bulkhead, as the stack uses them.

use futures_util::{FutureExt, stream};
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{CallError, breaker::State, call::ErrorKind, context::Context};
use tokio::time::sleep;
use tonic::Code;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn only_the_services_own_failures_open_its_breaker() {
    for (status, state) in [(404, State::Closed), (500, State::Open)] {
        let world = World::new().await;
        let backend = world.serve(answering(status));
        let client = world.http().client();
        for _ in 0..20 {
            client.get("/").send().await.unwrap();
        }
        assert_eq!(world.muster.breaker("stock").state(), state);
        if state == State::Open {
            let error = client.get("/").send().await.unwrap_err();
            assert_eq!(error.to_string(), "call to stock failed: circuit breaker `stock` is open");
            assert_eq!(backend.requests(), 20);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_bad_instance_does_not_open_the_breaker() {
    let world = World::new().await;
    let _backends = [world.serve(answering(503)), world.serve(mirror())];
    let client = world.http().balance(|b| b.eject_after(0)).client();
    for _ in 0..50 {
        assert_eq!(client.get("/").send().await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_and_dropped_calls_are_nobodys_failure() {
    let world = World::new().await;
    let _backends = [world.serve(hanging()), world.serve(hanging())];
    let client = world.http().client();
    for _ in 0..50 {
        Context::current().with_timeout(MS).scope(client.get("/").send()).await.unwrap_err();
        tokio::time::timeout(MS, client.get("/").send()).await.unwrap_err();
    }
    assert_eq!(world.muster.breaker("stock").state(), State::Closed);
    assert_eq!(world.muster.bulkhead("stock").in_flight(), 0);
    assert!(client.balancer().skipped().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_the_trailers_counts() {
    let world = World::new().await;
    let _backend = world.serve(echo("one"));
    let builder = || world.grpc().breaker_per_method(false);
    let mut client = EchoClient::new(builder().channel());
    for _ in 0..20 {
        let request = EchoRequest {
            times: 1,
            delay_ms: 1,
            fail_with: Code::Internal.into(),
            ..EchoRequest::default()
        };
        let mut replies = client.repeat(request).await.unwrap().into_inner();
        while replies.message().await.is_ok() {}
    }
    assert_eq!(world.muster.breaker("stock").state(), State::Open);

    // The trial is a stream that never ends.
    sleep(SECOND * 6).await;
    let mut client = EchoClient::new(builder().streaming(["Chat"]).channel());
    let _chat = client.chat(stream::pending()).await.unwrap();
    assert_eq!(world.muster.breaker("stock").state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_its_place_in_the_bulkhead_until_it_is_dropped() {
    let world = World::new().await;
    world.config.set("muster.bulkhead.stock.max-concurrent: 1").await.unwrap();
    let _backend = world.serve(echo("one"));
    let mut client = EchoClient::new(world.grpc().channel());
    let chat = client.chat(stream::pending()).await.unwrap();

    let status = client.say(EchoRequest::new("hi")).now_or_never().unwrap().unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(matches!(CallError::of(&status).unwrap().kind(), ErrorKind::BulkheadFull(_)));
    drop(chat);
    client.say(EchoRequest::new("hi")).await.unwrap();
}
