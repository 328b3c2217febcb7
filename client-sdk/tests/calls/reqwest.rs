//! An `HttpClient` as middleware for `reqwest`.

use axum::{Router, routing::any};
use muster_net::Listener;
use muster_sdk::{
    CallError,
    call::{CallOptions, ErrorKind},
};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, reqwest};
use tokio::net::TcpListener;

use crate::world::*;

fn client(world: &World) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(world.http().client())
        .build()
}

#[tokio::test]
async fn a_request_for_the_service_takes_the_whole_stack_and_others_pass_on() {
    let world = World::new().await;
    let show = async |uri: http::Uri, headers: http::HeaderMap, body: String| {
        format!("{uri} {:?} {body}", headers["x-tenant"])
    };
    let (_dead, busy) = (world.list(), world.serve(answering(503)));
    let _good = world.serve(Router::new().fallback(any(show)));
    let client = client(&world);
    let post = || client.post("http://STOCK/items?a=1").header("x-tenant", "shop").body("hat");
    assert_eq!(post().send().await.unwrap().status(), 503);

    let options = CallOptions::default().idempotent(true).route("/items");
    let response = post().with_extension(options).send().await.unwrap();
    assert_eq!(response.url().as_str(), "http://stock/items?a=1");
    assert_eq!(response.text().await.unwrap(), r#"/items?a=1 "shop" hat"#);
    assert_eq!((busy.requests(), world.metric("_count /items 200")), (2, 1));

    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let _outside = Backend::start(Listener::tcp(socket, None), answering(418));
    assert_eq!(client.get(url).send().await.unwrap().status(), 418);
}

#[tokio::test(start_paused = true)]
async fn the_requests_timeout_applies_and_the_error_is_the_calls() {
    let world = World::new().await;
    let _backend = world.serve(hanging());
    let sent = client(&world).get("http://stock/").timeout(SECOND).send().await;
    let Err(Error::Middleware(error)) = sent else { panic!("{sent:?}") };
    let error = error.downcast::<CallError>().unwrap();
    assert!(matches!(error.kind(), ErrorKind::Timeout { after: SECOND, .. }), "{error}");
}
