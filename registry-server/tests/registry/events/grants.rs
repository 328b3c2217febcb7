//! Who may publish, and who sees what.

use std::fs;

use anyhow::Result;
use muster_harness::json_of;
use muster_proto::events::{
    ForwardRequest, Interest, RefreshRequest, Target, delivery::Delivery,
    events_client::EventsClient, relay_client::RelayClient,
};
use reqwest::RequestBuilder;
use tempfile::TempDir;
use tonic::Code;

use super::{Tail, event, post, refusal};
use crate::support::{Client, launch};

const USERS: &str = "
users:
  - { name: admin, password: pw, admin: true }
  - { name: cart, password: pw, grants: { register: cart } }
  - { name: caller, password: pw, grants: { discover: cart } }
  - { name: stranger, password: pw, grants: { operate: stock } }
  - { name: sender, password: pw, grants: { publish: cart } }
";

fn by(user: &str, request: RequestBuilder) -> RequestBuilder {
    request.basic_auth(user, Some("pw"))
}

#[tokio::test]
async fn grants_cover_both_ends_and_the_sender_cannot_be_forged() -> Result<()> {
    let folder = TempDir::new()?;
    fs::write(folder.path().join("users.yml"), USERS)?;
    let node = launch()?.arg("--settings").arg(folder.path().join("users.yml")).start().await?;
    let client = |user| Client::at(&format!("http://{user}:pw@{}", node.addr()));
    let tail = async |user| Tail::open(by(user, node.get("/events"))).await;
    let (mut cart, mut caller, mut stranger) =
        (tail("cart").await?, tail("caller").await?, tail("stranger").await?);
    client("cart").add("a").await?;
    assert_eq!(cart.next().await?["type"], "muster.instance.up");
    assert_eq!(caller.next().await?["type"], "muster.instance.up");

    let (note, refresh) = (event("note", 0), event("muster.refresh", 0));
    for (request, status) in [
        (post(&node, "?service=cart", &note), 401),
        (node.get("/events"), 401),
        (by("sender", node.get("/events")), 403),
        (by("caller", node.get("/events?service=cart")), 403),
        (by("cart", post(&node, "?service=cart", &note)), 403),
        (by("sender", post(&node, "", &note)), 403),
        (by("sender", post(&node, "?service=stock", &note)), 403),
        (by("sender", post(&node, "?service=cart", &refresh)), 403),
        (by("stranger", post(&node, "?instance=a", &refresh)), 404),
    ] {
        assert_eq!(refusal(request).await?.0, status);
    }
    let target = Some(Target { service: "cart".into(), instance: String::new() });
    let refused = EventsClient::new(client("sender").0).refresh(RefreshRequest { target }).await;
    assert_eq!(refused.unwrap_err().code(), Code::PermissionDenied);
    let refused = RelayClient::new(client("sender").0).forward(ForwardRequest::default()).await;
    assert_eq!(refused.unwrap_err().code(), Code::PermissionDenied);

    // An application that only calls itself `cart` is told why it will get nothing.
    let interest = Interest { types: vec!["*".into()], service: "cart".into(), instances: vec![] };
    let mut events = EventsClient::new(client("caller").0);
    let mut namesake = events.subscribe(tokio_stream::once(interest)).await?.into_inner();
    let first = namesake.message().await?.and_then(|first| first.delivery);
    assert!(matches!(first, Some(Delivery::Subscribed(it)) if it.refusal.contains("`register`")));

    let interest = Interest { instances: vec!["i".repeat(513)], ..Interest::default() };
    let refused = events.subscribe(tokio_stream::once(interest)).await.unwrap_err();
    assert!(refused.message().contains("the limit is 512"), "{refused}");

    let mut forged = event("note", "secret");
    forged["mustersender"] = "admin".into();
    assert_eq!(json_of(by("sender", post(&node, "?instance=a", &forged))).await?["subscribers"], 1);
    assert_eq!(cart.next().await?["mustersender"], "sender");
    json_of(by("admin", post(&node, "", &event("note", "public")))).await?;
    assert_eq!(caller.data().await?, ["public"]);
    assert_eq!(stranger.data().await?, ["public"]);
    Ok(())
}
