//! One method's failures, and open streams, do not get in the way of a service's other calls.

use axum::routing::any;
use futures_util::future::join_all;
use http::StatusCode;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{
    CallError,
    breaker::{Breaker, Mode, State},
    call::ErrorKind,
    grpc::Channel,
};
use tonic::{Code, Status};

use crate::world::*;

fn is_open(status: &Status) -> bool {
    CallError::of(status).is_some_and(|error| matches!(error.kind(), ErrorKind::BreakerOpen(_)))
}

/// How many calls of `Say` fail before its breaker refuses one, and whether `Repeat` still works then.
async fn break_say(channel: Channel) -> (usize, bool) {
    let (mut client, mut calls) = (EchoClient::new(channel), 0);
    let failing = EchoRequest { fail_with: Code::Unavailable.into(), ..EchoRequest::new("") };
    while !is_open(&client.say(failing.clone()).await.unwrap_err()) {
        calls += 1;
    }
    (calls, client.repeat(EchoRequest::new("")).await.is_ok())
}

#[tokio::test(start_paused = true)]
async fn each_grpc_method_has_a_breaker_and_each_call_counts_once() {
    let world = World::new().await;
    let _backend = world.serve(echo("one"));
    assert_eq!(break_say(world.grpc().channel()).await, (20, true));
    let listed = world.muster.breakers().list().into_iter().map(|it| it.stats());
    let listed: Vec<_> = listed
        .map(|it| format!("{} {} {} {}", it.name, it.group, it.state, it.total.failure))
        .collect();
    assert_eq!(
        listed,
        [
            "stock/muster.test.v1.Echo/Repeat stock closed 0",
            "stock/muster.test.v1.Echo/Say stock open 20"
        ]
    );
    // Another client of the service shares them.
    assert_eq!(break_say(world.grpc().channel()).await, (0, true));
}

#[tokio::test(start_paused = true)]
async fn a_method_takes_the_services_settings_and_then_its_own() {
    let cases = [
        ("other: 1", (9, true)),
        ("muster.breaker.stock.min-calls: 5", (5, true)),
        (
            "muster.breaker.stock: { min-calls: 5, methods.Say.min-calls: 3, methods.Repeat.min-calls: 1 }",
            (3, true),
        ),
        (
            "muster.breaker.stock.methods: { say.min-calls: 3, '[muster.test.v1.Echo/Say].min-calls': 2 }",
            (2, true),
        ),
        ("muster.client.stock.breaker-per-method: false", (9, false)),
    ];
    for (yaml, expected) in cases {
        let world = World::new().await;
        let _backend = world.serve(echo("one"));
        world.config.set(yaml).await.unwrap();
        world.muster.breaker_with(Breaker::builder("stock").min_calls(9)).unwrap();
        assert_eq!(break_say(world.grpc().channel()).await, expected, "{yaml}");
    }
}

#[tokio::test(start_paused = true)]
async fn forcing_the_services_breaker_forces_its_methods() {
    let world = World::new().await;
    let (_backend, mut client) =
        (world.serve(echo("one")), EchoClient::new(world.grpc().channel()));
    client.say(EchoRequest::new("")).await.unwrap();
    world.muster.breaker("stock").set_mode(Mode::ForcedOpen);
    assert!(is_open(&client.say(EchoRequest::new("")).await.unwrap_err()));
    assert!(is_open(&client.repeat(EchoRequest::new("")).await.unwrap_err()));
    world.muster.breaker("stock").set_mode(Mode::Automatic);
    client.say(EchoRequest::new("")).await.unwrap();
    world.config.set("muster.breaker.stock.mode: forced-open").await.unwrap();
    assert!(is_open(&client.say(EchoRequest::new("")).await.unwrap_err()));
}

#[tokio::test(start_paused = true)]
async fn http_routes_can_have_their_own_up_to_a_limit() {
    let world = World::new().await;
    let _backend =
        world.serve(answering(200).route("/bad/{id}", any(StatusCode::INTERNAL_SERVER_ERROR)));
    world
        .config
        .set("muster.breaker.stock.methods: { '[GET /bad/{id}].min-calls': 2 }")
        .await
        .unwrap();
    let client = world.http().breaker_per_method(true).client();
    for id in 0..3 {
        assert_eq!(client.get("/bad/{id}").param("id", id).send().await.is_ok(), id < 2);
    }
    for route in 0..300 {
        client.get("/").route(format!("/{route}")).send().await.unwrap();
    }
    let service = world.muster.breaker("stock");
    assert_eq!(
        (service.methods().len(), service.stats().total.success, service.state()),
        (256, 45, State::Closed)
    );
    assert_eq!(world.muster.breakers().list().len(), 257);
}

fn endless() -> EchoRequest {
    EchoRequest { times: 1, delay_ms: u32::MAX, ..EchoRequest::new("") }
}

#[tokio::test(start_paused = true)]
async fn streams_have_a_limit_of_their_own() {
    let world = World::new().await;
    let _backend = world.serve(echo("one"));
    world.config.set("muster.bulkhead.stock.max-concurrent: 3").await.unwrap();
    let client = EchoClient::new(world.grpc().streaming(["Repeat"]).channel());
    let open = async || client.clone().repeat(endless()).await;
    let streams = join_all((0..3).map(|_| open())).await;
    assert!(streams.iter().all(Result::is_ok));
    let error = open().await.unwrap_err();
    assert!(error.message().contains("is full (limit 3 streams)"), "{error}");
    client.clone().say(EchoRequest::new("")).await.unwrap();
    world.config.set("muster.bulkhead.stock: { max-concurrent: 3, max-streams: 4 }").await.unwrap();
    open().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn streams_are_load_only_for_other_streams() {
    fastrand::seed(1);
    let world = World::new().await;
    let _old = [world.serve(echo("old")), world.serve(echo("old"))];
    let client = EchoClient::new(world.muster.grpc("stock").streaming(["Repeat"]).channel());
    let open = async |count| {
        join_all((0..count).map(async |_| client.clone().repeat(endless()).await.unwrap())).await
    };
    let _streams = open(100).await;
    let new = world.serve(echo("new"));
    for _ in 0..600 {
        client.clone().say(EchoRequest::new("")).await.unwrap();
    }
    let unary = new.requests();
    assert!((150..250).contains(&unary), "{unary} of 600");
    let _more = open(60).await;
    assert!(new.requests() - unary > 28, "{} of 60", new.requests() - unary);
}
