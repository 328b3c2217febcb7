//! A request that was never sent always fails over. One that may have been processed never runs twice unasked.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::body::Body;
use futures_util::{future::join_all, stream};
use muster_harness::echo::{EchoClient, EchoRequest, Echoer};
use muster_sdk::{CallError, balance::Reason, call::ErrorKind, retry::Retry};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use tonic::Code;

use crate::world::*;

fn in_pieces() -> Body {
    Body::from_stream(stream::iter(["a", "b", "c", "d"].map(Ok::<_, std::io::Error>)))
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_fails_over_with_retries_off() {
    let world = World::new().await;
    let dead: Vec<_> = (0..5).map(|_| world.list()).collect();
    let _live = world.serve(
        echo("live")
            .merge(axum::Router::new().route("/", axum::routing::post(async |body: Body| body))),
    );

    let client = world.http().attempts(1).client();
    assert_eq!(
        client.post("/").stream(in_pieces()).send().await.unwrap().text().await.unwrap(),
        "abcd"
    );
    let skipped = client.balancer().skipped();
    assert!(skipped.iter().map(|it| &it.instance.address).eq(&dead));
    assert!(skipped.iter().all(|it| matches!(it.reason, Reason::Unreachable { .. })));

    let reply =
        EchoClient::new(world.grpc().attempts(1).channel()).say(EchoRequest::new("hi")).await;
    assert_eq!(reply.unwrap().into_inner().text, "hi");
}

#[tokio::test(start_paused = true)]
async fn when_nobody_can_be_reached_the_error_lists_them() {
    let world = World::new().await;
    let client = world.http().attempts(1).client();
    let error = client.post("/").send().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "call to stock failed: no instance of stock can be called: none is registered"
    );

    let _dead = [world.list(), world.list()];
    let error = client.post("/").send().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "call to stock failed: cannot connect: connection refused; 2 attempts: \
         127.0.0.1:1 (cannot connect: connection refused), 127.0.0.1:2 (cannot connect: connection refused)"
    );
    assert!(!error.was_sent());

    (0..500).for_each(|_| drop(world.list()));
    let error = client.post("/").send().await.unwrap_err();
    assert!(error.attempts().len() == 502 && error.to_string().len() < 500, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_post_runs_once() {
    let world = World::new().await;
    let backends = [world.serve(hanging()), world.serve(mirror())];
    let client = world.http().attempt_timeout(SECOND).client();

    assert!(client.post("/").body("order").send().await.unwrap_err().was_sent());
    assert_eq!(backends.each_ref().map(Backend::requests), [1, 0]);

    let response = client.post("/").stream(in_pieces()).idempotent().send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "abcd");
    assert_eq!(backends.each_ref().map(Backend::requests), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_cut_off_is_repeated_only_if_idempotent() {
    for (idempotent, expected) in [("Other", Err(Code::Unavailable)), ("Say", Ok("second".into()))]
    {
        let world = World::new().await;
        let (first, second) = (world.serve(echo("first")), world.serve(echo("second")));
        let mut client = EchoClient::new(world.grpc().idempotent([idempotent]).channel());
        let kill = async {
            sleep(MS * 10).await;
            first.kill();
        };
        let (reply, ()) =
            tokio::join!(client.say(EchoRequest { delay_ms: 100, ..EchoRequest::new("hi") }), kill);
        if let Err(status) = &reply {
            assert!(
                matches!(CallError::of(status).unwrap().kind(), ErrorKind::Interrupted(_)),
                "{status}"
            );
        }
        assert_eq!(second.requests(), usize::from(expected.is_ok()));
        assert_eq!(
            reply.map(|reply| reply.into_inner().served_by).map_err(|status| status.code()),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_dies_halfway_through_its_answer_fails_no_idempotent_call() {
    let world = World::new().await;
    let (dying, _other) = (world.serve(stalling()), world.serve(mirror()));
    let kill = async {
        sleep(MS * 10).await;
        dying.kill();
    };
    let (response, ()) =
        tokio::join!(world.http().client().put("/").body("whole").idempotent().send(), kill);
    assert_eq!(response.unwrap().text().await.unwrap(), "whole");
}

#[tokio::test(start_paused = true)]
async fn two_layers_of_retry_do_not_multiply() {
    let world = World::new().await;
    world.list();
    let backend = world.serve(answering(503));
    let client = world.http().client();
    let retry = Retry::builder("outer").attempts(4).build().unwrap();
    retry.run(|| async { client.get("/").send().await?.success().await }).await.unwrap_err();
    assert_eq!(backend.requests(), 4);
}

const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
const GO_AWAY_BEFORE_ANY_STREAM: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
const GO_AWAY_AFTER_STREAM_1: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\x01\0\0\0\0";
const REFUSE_STREAM_1: &[u8] = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x07";
const RESET_STREAM_1: &[u8] = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x02";

#[tokio::test(start_paused = true)]
async fn only_a_stream_that_the_server_disowns_is_sent_again() {
    let endings = [
        (GO_AWAY_BEFORE_ANY_STREAM, true),
        (REFUSE_STREAM_1, true),
        (GO_AWAY_AFTER_STREAM_1, false),
        (RESET_STREAM_1, false),
    ];
    for (frame, fails_over) in endings {
        let world = World::new().await;
        let (mut connections, other) = (world.listen(), world.serve(echo("other")));
        let server = async {
            let mut pipe = connections.recv().await.unwrap();
            pipe.write_all(SETTINGS).await.unwrap();
            let mut received = Vec::new();
            while !received.windows(4).any(|bytes| bytes == b"last") {
                pipe.read_buf(&mut received).await.unwrap();
            }
            pipe.write_all(frame).await.unwrap();
            sleep(SECOND).await;
        };
        let messages = stream::unfold(["first ", "last"].into_iter(), async |mut texts| {
            sleep(MS).await;
            Some((EchoRequest::new(texts.next()?), texts))
        });
        let mut client = EchoClient::new(world.grpc().attempts(1).channel());
        let (reply, ()) = tokio::join!(client.collect(messages), server);
        assert_eq!(
            reply.ok().map(|reply| reply.into_inner().text),
            fails_over.then(|| "first last".into())
        );
        assert_eq!(other.requests(), usize::from(fails_over));
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_grpc_server_is_sent_nothing_and_left_in_good_time() {
    for (timeout, wait) in [(SECOND * 30, SECOND * 3), (MS * 800, MS * 400)] {
        let world = World::new().await;
        let (_accepts_but_never_reads, _live) = (world.listen(), world.serve(echo("live")));
        let client = EchoClient::new(world.grpc().attempts(1).timeout(timeout).channel());
        let began = tokio::time::Instant::now();
        let say = async |_| {
            client.clone().say(EchoRequest::new("hi")).await.unwrap().into_inner().served_by
        };
        assert_eq!(join_all((0..20).map(say)).await, ["live"; 20]);
        assert_eq!(began.elapsed(), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_too_long_to_keep_is_not_sent_again_in_part() {
    let world = World::new().await;
    let read_then_fail =
        axum::routing::any(async |_: bytes::Bytes| http::StatusCode::SERVICE_UNAVAILABLE);
    let (_failing, other) =
        (world.serve(axum::Router::new().fallback(read_then_fail)), world.serve(mirror()));
    let client = world.http().replay_buffer(10).client();
    assert_eq!(
        client.put("/").stream(in_pieces()).idempotent().send().await.unwrap().status(),
        503
    );
    assert_eq!(other.requests(), 0);
    let in_memory = client.put("/").body("well over ten bytes").idempotent().send().await;
    assert_eq!(in_memory.unwrap().text().await.unwrap(), "well over ten bytes");
}

/// The instances stop gracefully but tell no registry, so only GOAWAY and refused connections protect the calls.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn restarts_under_load_fail_no_call_and_repeat_none() {
    let world = World::new().await;
    // A server that is going away may see a call's head and never its message, so it is the handler's runs that count.
    let echoer = Echoer::new("any");
    let routes = || tonic::service::Routes::new(echoer.server()).into_axum_router();
    let addresses = [world.list(), world.list(), world.list()];
    let mut backends =
        Vec::from(addresses.clone().map(|address| world.serve_at(address, routes())));
    let client = EchoClient::new(
        world.muster.grpc("stock").attempts(1).balance(|b| b.eject_after(0)).channel(),
    );
    let done = AtomicBool::new(false);
    let caller = async |_| {
        let (mut client, mut calls) = (client.clone(), 0);
        while !done.load(Relaxed) {
            client.say(EchoRequest::new("pay")).await.unwrap();
            calls += 1;
        }
        calls
    };
    let restart = async {
        for address in addresses.iter().cycle().take(30) {
            while backends.iter().any(|backend| backend.requests() < 10) {
                sleep(MS).await;
            }
            backends.remove(0).stop().await;
            backends.push(world.serve_at(address.clone(), routes()));
        }
        done.store(true, Relaxed);
    };
    let (calls, ()) = tokio::join!(join_all((0..16).map(caller)), restart);
    assert_eq!(calls.iter().sum::<u64>(), echoer.calls());
}
