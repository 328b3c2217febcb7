//! The stack's allocations, which unlike its time are the same on any machine and in any build.

use axum::routing::get;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_net::{Address, Listener};
use muster_sdk::{discovery::Roster, grpc::Channel, http::HttpClient};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

use crate::world::*;

/// Counts on this thread, which runs the client and its connections.
fn allocations_each(runtime: &Runtime, mut call: impl AsyncFnMut()) -> u64 {
    let mut hundred_calls = || {
        runtime.block_on(async {
            for _ in 0..100 {
                call().await;
            }
        });
    };
    hundred_calls();
    allocation_counter::measure(hundred_calls).count_total / 100
}

#[test]
fn a_call_allocates_about_as_often_as_a_bare_one() {
    let server = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (address, _backend) = server.block_on(async {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        (address, Backend::start(Listener::tcp(socket, None), echo("one").route("/", get("hello"))))
    });
    let roster = Roster::fixed([Address::from(address)]);
    let uri: http::Uri = format!("http://{address}/").parse().unwrap();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();

    let mut ours = EchoClient::new(Channel::builder("stock", roster.clone()).channel());
    let mut bare = EchoClient::new(tonic::transport::Endpoint::from(uri.clone()).connect_lazy());
    let grpc = [
        allocations_each(&runtime, async || drop(ours.say(EchoRequest::new("hi")).await.unwrap())),
        allocations_each(&runtime, async || drop(bare.say(EchoRequest::new("hi")).await.unwrap())),
    ];

    let ours = HttpClient::builder("stock", roster).client();
    // hyper allocates twice more for each response once it may have over 100 headers.
    let bare =
        Client::builder(TokioExecutor::new()).http1_max_headers(500).build_http::<Empty<Bytes>>();
    let http = [
        allocations_each(&runtime, async || {
            drop(ours.get("/").send().await.unwrap().bytes().await.unwrap())
        }),
        allocations_each(&runtime, async || {
            drop(bare.get(uri.clone()).await.unwrap().collect().await.unwrap())
        }),
    ];
    // The slack is for what a new release of tonic or hyper may save in the part that we replace.
    assert!(grpc[0] <= grpc[1] + 2 && http[0] <= http[1] + 2, "gRPC {grpc:?}, HTTP {http:?}");
}
