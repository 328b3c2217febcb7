//! The HTTP edge of one node.

use anyhow::Result;
use muster_harness::json_of;
use muster_proto::registry::{EditRequest, Status};
use reqwest::RequestBuilder;
use serde_json::json;

use super::{Tail, event, note, post, refusal};
use crate::support::{Client, launch};

fn binary(request: RequestBuilder) -> RequestBuilder {
    let attributes = [("specversion", "1.0"), ("id", "b"), ("source", "/test"), ("type", "blob")];
    attributes.iter().fold(request, |it, (name, value)| it.header(format!("ce-{name}"), *value))
}

#[tokio::test]
async fn targets_and_types_choose_who_gets_an_event() -> Result<()> {
    let node = launch()?.start().await?;
    Client::of(&node).add("a").await?;
    Client::of(&node).add("b").await?;
    let mut all = Tail::of(&node, "?type=note").await?;
    let mut a = Tail::of(&node, "?service=cart&instance=a&type=other&type=no*").await?;
    let mut unlisted = Tail::of(&node, "?service=mail&type=note").await?;
    let _other_type = Tail::of(&node, "?type=notes").await?;

    for (query, subscribers) in [
        ("?service=CART", 2),
        ("?service=cart&instance=b", 1),
        ("?instance=a", 2),
        ("?service=mail", 2),
        ("", 3),
    ] {
        let receipt = json!({ "id": "1", "subscribers": subscribers, "unreachedNodes": [] });
        assert_eq!(note(&node, query, query).await?, receipt, "{query}");
    }
    for query in ["?service=nobody", "?service=cart&instance=c", "?instance=c"] {
        assert_eq!(refusal(post(&node, query, &event("note", 0))).await?.0, 404);
    }
    note(&node, "", "last").await?;

    assert_eq!(a.data().await?, ["?service=CART", "?instance=a", "", "last"]);
    assert_eq!(unlisted.data().await?, ["?service=mail", "", "last"]);
    all.data::<2>().await?;
    let by_id = all.next().await?;
    assert_eq!([&by_id["musterservice"], &by_id["musterinstance"]], ["cart", "a"]);
    assert_eq!(all.data().await?, ["?service=mail", "", "last"]);
    Ok(())
}

#[tokio::test]
async fn binary_mode_becomes_the_json_format() -> Result<()> {
    let node = launch()?.start().await?;
    let mut tail = Tail::of(&node, "").await?;
    for (content_type, body, member, data) in [
        ("Application/JSON; charset=utf-8", &b"{\r\n\"a\": 1\n}"[..], "data", json!({"a": 1})),
        ("text/plain", b"two\n\ndata: lines", "data", json!("two\n\ndata: lines")),
        ("text/plain; charset=latin1", b"\xe9", "data_base64", json!("6Q==")),
        ("application/octet-stream", b"abc", "data_base64", json!("YWJj")),
    ] {
        let request = binary(node.post("/events")).header("content-type", content_type).body(body);
        json_of(request.header("ce-subject", r#""caf%C3%A9 \"%2541\"""#)).await?;
        let event = tail.next().await?;
        assert_eq!(event[member], data);
        assert_eq!([&event["datacontenttype"], &event["subject"]], [content_type, "café \"%41\""]);
    }
    json_of(binary(node.post("/events"))).await?;
    assert_eq!(tail.next().await?.get("data"), None);
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_reaches_nobody() -> Result<()> {
    let node = launch()?.start().await?;
    let mut tail = Tail::of(&node, "").await?;
    let (good, raw) = (event("note", 0), || node.post("/events"));
    let typed = |content_type, body| raw().header("content-type", content_type).body(body);
    for (request, status, named) in [
        (post(&node, "", &event("", 0)), 400, "\"type\""),
        (post(&node, "", &event("muster.instance.gone", 0)), 400, "reserved"),
        (post(&node, "", &event("muster.config.changed", 0)), 400, "\"subject\""),
        (post(&node, "", &event("note", "x".repeat(300_000))), 413, "\"data\""),
        (post(&node, "?servce=cart", &good), 400, "\"servce\""),
        (post(&node, "?service=", &good), 400, "empty"),
        (post(&node, "?service=a&service=b", &good), 400, "twice"),
        (post(&node, "?service=*", &good), 400, "service"),
        (typed("application/cloudevents+json", "[]"), 400, "JSON object"),
        (typed("application/cloudevents-batch+json", "[]"), 415, "one event"),
        (typed("application/json", "{}"), 400, "ce-specversion"),
        (binary(typed("application/json", "{")), 400, "\"data\""),
        (binary(raw()).header("ce-id", "again"), 400, "\"id\""),
        (binary(raw()).header("ce-subject", "%ff"), 400, "\"subject\""),
        (binary(raw()).header("ce-my-extension", "1"), 400, "\"my-extension\""),
        (binary(raw()).header("ce-datacontenttype", "a/b"), 400, "\"datacontenttype\""),
    ] {
        let (got, message) = refusal(request).await?;
        assert!(got == status && message.contains(named), "{named}: {got} {message}");
    }
    note(&node, "", "first").await?;
    assert_eq!(tail.data().await?, ["first"]);
    Ok(())
}

#[tokio::test]
async fn a_stalled_reader_delays_nobody_and_learns_what_it_missed() -> Result<()> {
    let node = launch()?.start().await?;
    let mut stalled = Tail::of(&node, "").await?;
    let mut brisk = Tail::of(&node, "?type=note").await?;
    let bulk =
        binary(node.post("/events")).header("content-type", "text/plain").body("x".repeat(250_000));
    let mut taken = 0;
    while json_of(bulk.try_clone().expect("the body is in memory")).await?["subscribers"] == 1 {
        taken += 1;
        assert!(taken < 1000, "the queue has no bound");
    }
    note(&node, "", "after").await?;
    assert_eq!(brisk.data().await?, ["after"]);
    assert_eq!(node.metric("muster_registry_events_dropped_total").await?, 1);

    for _ in 0..taken {
        assert_eq!(stalled.next().await?["type"], "blob");
    }
    let gap = stalled.next().await?;
    assert!(gap["type"] == "muster.gap" && gap["data"]["missed"] == 1, "{gap}");
    assert_eq!(stalled.data().await?, ["after"]);
    Ok(())
}

#[tokio::test]
async fn readers_are_limited_told_of_a_reconnect_and_sent_away_at_shutdown() -> Result<()> {
    let mut node = launch()?.env("MUSTER_CAPACITY_SUBSCRIBERS", "1").start().await?;
    let mut tail = Tail::open(node.get("/events").header("last-event-id", "0")).await?;
    assert_eq!(tail.next().await?["type"], "muster.gap");
    assert_eq!(refusal(node.get("/events")).await?.0, 429);
    assert!(node.stop().await?.success());
    assert_eq!(tail.next().await.unwrap_err().to_string(), "the stream ended");
    Ok(())
}

#[tokio::test]
async fn each_new_status_of_an_instance_is_one_event() -> Result<()> {
    let node = launch()?.start().await?;
    let (client, mut tail) = (Client::of(&node), Tail::of(&node, "?type=muster.instance.*").await?);
    client.add("a").await?;
    client.add("a").await?;
    let status = Some(Status::OutOfService.into());
    client.edit("a", EditRequest { status, ..EditRequest::default() }).await?;
    client.cancel("a").await?;
    for (name, status) in [("up", "UP"), ("down", "OUT_OF_SERVICE"), ("gone", "GONE")] {
        let event = tail.next().await?;
        assert_eq!(
            [&event["type"], &event["subject"]],
            [&format!("muster.instance.{name}"), "cart"]
        );
        let data = json!({ "service": "cart", "id": "a", "host": "127.0.0.1", "port": 8080, "status": status });
        assert_eq!(event["data"], data);
    }
    Ok(())
}
