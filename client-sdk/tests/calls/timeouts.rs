//! The error always says which limit passed, and on whom.

use std::time::Duration;

use axum::{Router, response::IntoResponse, routing::any};
use futures_util::TryStreamExt;
use http::HeaderMap;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{
    CallError,
    call::{ErrorKind, Timer},
    context::{Context, read_timeout},
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use crate::world::*;

fn timer(error: &CallError) -> (Timer, Duration) {
    let ErrorKind::Timeout { timer, after } = error.kind() else { panic!("{error}") };
    (*timer, *after)
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_attempts_and_the_error_tells_the_story() {
    let world = World::new().await;
    world.list();
    let _backends = [world.serve(hanging()), world.serve(hanging())];
    let client = world.http().timeout(MS * 800).attempt_timeout(MS * 500).client();
    let began = Instant::now();
    let error = client.get("/").send().await.unwrap_err();
    assert_eq!(began.elapsed(), MS * 800);
    assert_eq!(
        error.to_string(),
        "call to stock failed: the client's `timeout` of 800ms passed; 3 attempts: \
         127.0.0.1:1 (cannot connect: connection refused), \
         127.0.0.1:2 (the `attempt-timeout` of 500ms passed), \
         127.0.0.1:3 (the client's `timeout` of 800ms passed)"
    );
    let response = error.into_response();
    assert_eq!(response.status(), 504);
    assert_eq!(
        axum::body::to_bytes(response.into_body(), 100).await.unwrap(),
        "call to stock failed"
    );
}

#[tokio::test(start_paused = true)]
async fn each_limit_is_named() {
    let world = World::new().await;
    let _backend = world.serve(hanging());
    let client = world.http().client();
    let failure =
        async |request: muster_sdk::http::RequestBuilder| timer(&request.send().await.unwrap_err());
    assert_eq!(failure(client.post("/")).await, (Timer::Client, SECOND * 30));
    assert_eq!(failure(client.post("/").timeout(SECOND * 60)).await, (Timer::Request, SECOND * 60));
    let inherited =
        Context::current().with_timeout(SECOND).scope(failure(client.post("/").streaming()));
    assert_eq!(inherited.await, (Timer::Inherited, SECOND));
    assert_eq!(
        failure(world.http().attempt_timeout(MS).client().post("/")).await,
        (Timer::Attempt, MS)
    );

    let mut request = tonic::Request::new(EchoRequest::new("hi"));
    request.set_timeout(SECOND * 45);
    let status = EchoClient::new(world.grpc().channel()).say(request).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(timer(CallError::of(&status).unwrap()), (Timer::Request, SECOND * 45));
}

#[tokio::test(start_paused = true)]
async fn a_connect_timeout_is_named_and_means_unavailable() {
    let world = World::new().await;
    let _frozen = world.listen();
    let error = world.http().http2().attempts(1).client().get("/").send().await.unwrap_err();
    assert_eq!(timer(&error), (Timer::Connect, SECOND * 3));
    assert_eq!(Status::from(error).code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn what_is_left_of_the_deadline_travels_with_the_request() {
    let world = World::new().await;
    let left = any(async |headers: HeaderMap| format!("{:?}", read_timeout(&headers).unwrap()));
    let backend = world.serve(Router::new().fallback(left));
    let client = world.http().client();
    let calls = Context::current().with_timeout(SECOND * 5).scope(async {
        sleep(SECOND * 2).await;
        assert_eq!(client.get("/").send().await.unwrap().text().await.unwrap(), "3s");
        sleep(SECOND * 3).await;
        assert!(!client.get("/").send().await.unwrap_err().was_sent());
    });
    calls.await;
    assert_eq!(backend.requests(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_is_named_even_when_the_server_notices_first() {
    let world = World::new().await;
    let give_up = any(async |headers: HeaderMap| {
        sleep(read_timeout(&headers).unwrap() - MS).await;
        Status::cancelled("Timeout expired").into_http::<axum::body::Body>()
    });
    let _backend = world.serve(Router::new().fallback(give_up));
    let status =
        EchoClient::new(world.grpc().channel()).say(EchoRequest::new("hi")).await.unwrap_err();
    assert_eq!(timer(CallError::of(&status).unwrap()), (Timer::Client, SECOND * 30));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_body() {
    let world = World::new().await;
    let _backend = world.serve(stalling());
    let response = world.http().timeout(SECOND).client().get("/").send().await.unwrap();
    assert_eq!(
        response.text().await.unwrap_err().to_string(),
        "call to stock failed: the client's `timeout` of 1s passed; 1 attempt: 127.0.0.1:1"
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_method_marked_as_streaming_outlasts_the_timeout() {
    let world = World::new().await;
    let _backend = world.serve(echo("one"));
    let slow_stream = EchoRequest { times: 100, delay_ms: 1000, ..EchoRequest::new("tick") };
    for (streaming, expected) in
        [("muster.test.v1.Echo/Repeat", Ok(100)), ("peat", Err(Code::DeadlineExceeded))]
    {
        let mut client = EchoClient::new(world.grpc().streaming([streaming]).channel());
        let replies = client
            .repeat(slow_stream.clone())
            .await
            .unwrap()
            .into_inner()
            .try_collect::<Vec<_>>()
            .await;
        assert_eq!(replies.map(|replies| replies.len()).map_err(|status| status.code()), expected);
    }
}
