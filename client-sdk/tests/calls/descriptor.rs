//! A channel among tonic's own parts: a service's descriptor, interceptors and layers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use axum::{Router, routing::any};
use futures_util::stream;
use muster_harness::echo::{DESCRIPTOR, EchoClient, EchoRequest};
use muster_sdk::{call::ClientBuilder, grpc::Channel};
use tonic::{Code, Request, Status, body::Body};
use tower::{ServiceBuilder, util::MapResponseLayer};

use crate::world::*;

/// How often `Say` and `Collect` each run when they always fail.
async fn runs(
    yaml: &str,
    set_up: fn(ClientBuilder<Channel>) -> ClientBuilder<Channel>,
) -> [usize; 2] {
    let world = World::new().await;
    let backend = world.serve(echo("one"));
    world.config.set(yaml).await.unwrap();
    let mut client = EchoClient::new(set_up(world.grpc().descriptor(DESCRIPTOR)).channel());
    let failing = EchoRequest { fail_with: Code::Unavailable.into(), ..EchoRequest::new("") };
    client.say(failing.clone()).await.unwrap_err();
    let says = backend.requests();
    client.collect(stream::iter([failing])).await.unwrap_err();
    [says, backend.requests() - says]
}

#[tokio::test(start_paused = true)]
async fn it_says_what_is_idempotent_and_no_default_widens_that() {
    assert_eq!(runs("a: 1", |it| it).await, [3, 1]);
    assert_eq!(runs("a: 1", |it| it.idempotent(["Collect"])).await, [3, 3]);
    assert_eq!(runs("muster.client.default.idempotent: '*'", |it| it).await, [3, 1]);
    assert_eq!(runs("muster.client.default.idempotent: Elsewhere", |it| it).await, [1, 1]);
    assert_eq!(runs("muster.client.stock.idempotent: Collect", |it| it).await, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn its_streams_outlast_the_timeout() {
    let world = World::new().await;
    let _backend = world.serve(echo("one"));
    let mut client = EchoClient::new(world.grpc().descriptor(DESCRIPTOR).channel());
    let slow = EchoRequest { times: 1, delay_ms: 60_000, ..EchoRequest::new("late") };
    assert_eq!(client.say(slow.clone()).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert!(
        client.repeat(slow.clone()).await.unwrap().into_inner().message().await.unwrap().is_some()
    );
    assert!(client.collect(stream::iter([slow])).await.is_ok());
}

#[tokio::test]
async fn a_misspelt_name_is_an_error_in_code_and_in_configuration() {
    let world = World::new().await;
    let described = || world.grpc().descriptor(DESCRIPTOR);
    let panic_of = |build: &dyn Fn() -> Channel| {
        *catch_unwind(AssertUnwindSafe(build)).unwrap_err().downcast::<String>().unwrap()
    };
    let message = panic_of(&|| described().idempotent(["Sya"]).channel());
    assert!(
        message.contains("`Sya`, which is no method") && message.contains("Echo/Say"),
        "{message}"
    );
    assert!(
        panic_of(&|| world.grpc().streaming(["chat"]).descriptor(DESCRIPTOR).channel())
            .contains("`chat`")
    );
    assert!(
        panic_of(&|| world.grpc().descriptor(b"syntax").channel()).contains("FileDescriptorSet")
    );

    let _channel = described().idempotent(["muster.test.v1.Echo/Chat", "*"]).channel();
    let error = world.config.set("muster.client.stock.streaming: [Chat, Wacth]").await.unwrap_err();
    assert!(error.to_string().contains("`Wacth`"), "{error}");
}

#[tokio::test]
async fn interceptors_and_layers_that_are_typed_for_tonics_channel_work() {
    let world = World::new().await;
    let show = async |headers: http::HeaderMap| {
        Status::not_found(format!("{:?}", headers["x-tenant"])).into_http::<Body>()
    };
    let _backend = world.serve(Router::new().fallback(any(show)));
    let typed = MapResponseLayer::new(|response: http::Response<Body>| response);
    let channel = ServiceBuilder::new().layer(typed).service(world.grpc().channel());
    let mut client = EchoClient::with_interceptor(channel, |mut request: Request<()>| {
        request.metadata_mut().insert("x-tenant", "shop".parse().unwrap());
        Ok(request)
    });
    assert_eq!(client.say(EchoRequest::new("")).await.unwrap_err().message(), "\"shop\"");
}
