//! Building HTTP requests and reading their responses.

use axum::{Router, body::Body, routing::any};
use futures_util::stream;
use http::Uri;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::call::ErrorKind;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn a_value_stays_in_its_segment_or_field() {
    let world = World::new().await;
    let _backend = world.serve(Router::new().fallback(any(async |uri: Uri| uri.to_string())));
    let request =
        world.http().client().get("/a/{x}/{y}?raw=[1]").param("x", "../b?c#{y}").param("y", "é %");
    let request = request.query(&[("q", Some("a&b=c")), ("absent", None)]);
    assert_eq!(
        request.send().await.unwrap().text().await.unwrap(),
        "/a/..%2Fb%3Fc%23%7By%7D/%C3%A9%20%25?raw=[1]&q=a%26b%3Dc"
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_explained_and_nothing_is_sent() {
    let world = World::new().await;
    let (backend, client) = (world.serve(mirror()), world.http().client());
    for (request, explanation) in [
        (client.get("http://127.0.0.1:2/secret"), "must begin with `/`"),
        (client.get("/secret/{id}"), "no `param` filled in"),
        (client.get("/secret").param("id", 7), "the path has no {id}"),
        (client.get("/{id}").param("id", ".."), "{id} cannot be \"..\""),
        (client.get("/secret#1"), "would cut it short"),
        (client.get("/secret word"), "invalid uri character"),
        (client.get("/").header("x-key", "secret\r\nx: y"), "the value of x-key"),
    ] {
        let message = request.send().await.unwrap_err().to_string();
        assert!(message.contains(explanation) && !message.contains("secret"), "{message}");
    }
    assert_eq!(backend.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_is_the_callers_fault() {
    let world = World::new().await;
    let _backend = world.serve(echo("one").route("/", any(async |_: bytes::Bytes| ())));
    let failing =
        || Body::from_stream(stream::iter([Ok("a"), Ok("b"), Ok("c"), Err("disk on fire")]));
    for client in [world.http().client(), world.http().http2().client()] {
        let error = client.put("/").stream(failing()).idempotent().send().await.unwrap_err();
        assert!(error.to_string().contains("invalid request: disk on fire"), "{error}");
    }
    let mut client = EchoClient::new(world.grpc().channel()).max_encoding_message_size(1);
    assert_eq!(
        client.say(EchoRequest::new("long")).await.unwrap_err().code(),
        tonic::Code::OutOfRange
    );
}

#[tokio::test(start_paused = true)]
async fn a_response_is_read_up_to_the_limit_and_no_further() {
    let world = World::new().await;
    let _backend = world.serve(mirror());
    let client = world.http().max_response_size(1 << 20).client();
    for (size, fits) in [(1 << 20, true), ((1 << 20) + 1, false)] {
        let body =
            client.put("/").body(vec![7; size]).idempotent().send().await.unwrap().bytes().await;
        match body {
            Ok(body) => assert!(fits && body == vec![7; size]),
            Err(error) => {
                assert!(!fits && error.to_string().contains("max-response-size"), "{error}")
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn errors_keep_a_responses_content_out_of_their_messages() {
    let world = World::new().await;
    let denied = any(async || (http::StatusCode::FORBIDDEN, "secret"));
    let _backend = world.serve(mirror().route("/denied", denied));
    let client = world.http().client();

    let error =
        client.post("/").json("secret").send().await.unwrap().json::<u32>().await.unwrap_err();
    assert!(error.to_string().contains("not the JSON of a u32: expected u32 at line 1"), "{error}");
    assert!(!format!("{error:?}").contains("secret"));

    let error = client.get("/denied").send().await.unwrap().json::<u32>().await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::Status { status, body } if *status == 403 && body == "secret")
    );
    assert!(!format!("{error:?}").contains("secret"));
}
