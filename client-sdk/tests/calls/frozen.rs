//! An instance that stands still, with its connections open, and one that is only slow.

use axum::{Router, routing::any};
use futures_util::future::join_all;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::discovery::Instance;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::world::*;

fn named(name: &'static str) -> Router {
    echo(name).route("/", any(async move || name))
}

fn unlist_first(world: &World) {
    world.roster.replace(world.roster.view().instances()[1..].iter().map(|it| Instance::clone(it)));
}

#[tokio::test(start_paused = true)]
async fn idempotent_calls_move_and_later_ones_keep_away_until_it_wakes() {
    let world = World::new().await;
    let (frozen, _second) = (world.serve_freezable(named("first")), world.serve(named("second")));
    let (grpc, http) =
        (EchoClient::new(world.grpc().idempotent(["Say"]).channel()), world.http().client());
    let both = async || {
        let (mut grpc, began) = (grpc.clone(), Instant::now());
        let (said, got) = tokio::join!(grpc.say(EchoRequest::new("hi")), http.get("/").send());
        let names = [said.unwrap().into_inner().served_by, got.unwrap().text().await.unwrap()];
        (names.join(" "), began.elapsed().as_secs())
    };
    assert_eq!(both().await, ("first first".into(), 0));

    frozen.send_replace(true);
    for outcome in join_all((0..20).map(|_| both())).await {
        assert_eq!(outcome, ("second second".into(), 4));
    }
    for _ in 0..100 {
        assert_eq!(both().await, ("second second".into(), 0));
        sleep(SECOND).await;
    }
    assert_eq!(world.metric("muster_client_instances ejected"), 1);

    frozen.send_replace(false);
    sleep(SECOND).await;
    assert_eq!(both().await, ("first first".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn writes_and_streams_fail_as_soon_as_it_is_unlisted_and_not_before() {
    let world = World::new().await;
    let (frozen, second) = (world.serve_freezable(named("first")), world.serve(named("second")));
    let (mut grpc, http) = (EchoClient::new(world.grpc().channel()), world.http().client());
    grpc.say(EchoRequest::new("hi")).await.unwrap();
    // The stream outlives its client.
    let watch = EchoRequest { times: 1, delay_ms: 3_600_000, ..EchoRequest::new("hi") };
    let mut stream = EchoClient::new(world.grpc().streaming(["Repeat"]).channel())
        .repeat(watch)
        .await
        .unwrap()
        .into_inner();

    frozen.send_replace(true);
    let began = Instant::now();
    let lapse = async {
        sleep(12 * SECOND).await;
        unlist_first(&world);
    };
    let writes = async {
        let (said, posted) = tokio::join!(grpc.say(EchoRequest::new("hi")), http.post("/").send());
        (said.unwrap_err(), posted.unwrap_err(), began.elapsed().as_secs())
    };
    let ((), (said, posted, seconds), streamed) = tokio::join!(lapse, writes, stream.message());
    assert_eq!((said.code(), posted.was_sent(), seconds), (Code::Unavailable, true, 12));
    assert!(posted.to_string().contains("stopped answering, and is no longer listed"), "{posted}");
    assert_eq!((streamed.unwrap_err().code(), began.elapsed().as_secs()), (Code::Unavailable, 14));
    assert_eq!(second.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_instance_keeps_its_calls_even_when_unlisted_or_closing() {
    let world = World::new().await;
    let slow = || echo("slow").route("/", any(|| sleep(20 * SECOND)));
    let (first, second) = (world.serve(slow()), world.serve(slow()));
    let (mut grpc, http) =
        (EchoClient::new(world.grpc().idempotent(["*"]).channel()), world.http().client());
    let request = EchoRequest { delay_ms: 20_000, ..EchoRequest::new("hi") };
    let leave = async {
        sleep(7 * SECOND).await;
        assert!(http.balancer().skipped().is_empty());
        unlist_first(&world);
        sleep(7 * SECOND).await;
        first.stop().await
    };
    let (said, got, requests) = tokio::join!(grpc.say(request), http.get("/").send(), leave);
    assert!(said.is_ok() && got.is_ok(), "{said:?} {got:?}");
    assert_eq!((requests, second.requests()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_nowhere_to_go_waits_out_a_pause() {
    let world = World::new().await;
    let (frozen, client) = (world.serve_freezable(named("only")), world.http().client());
    frozen.send_replace(true);
    let mut call = client.get("/").send();
    assert!(timeout(20 * SECOND, &mut call).await.is_err());
    frozen.send_replace(false);
    assert_eq!(call.await.unwrap().text().await.unwrap(), "only");
}
