//! Events, and their subscribers.

use anyhow::{Context, Result};
use futures_util::stream;
use muster_harness::{Server, json_of};
use muster_proto::events::{Interest, events_client::EventsClient};
use serde_json::json;

use crate::{
    KIB,
    registry::{node, node_for_ten},
    requests::{link, open, post},
};

limits! {
    event: node(), 256 * KIB, "262144" => async |node, bytes| deliver(node, bytes).await;
    types: node(), 1024, "1024 types" => async |node, count| {
        subscribe(node, names(count), Vec::new()).await
    };
    type_name: node(), 1024, "1024 bytes" => async |node, bytes| {
        subscribe(node, vec!["t".repeat(bytes)], Vec::new()).await
    };
    instances_of_a_subscriber: node(), 1024, "1024 instances" => async |node, count| {
        subscribe(node, names(1), names(count)).await
    };
    subscribers: node_for_ten("SUBSCRIBERS"), 10, "capacity.subscribers" => async |node, count| {
        let mut tails = Vec::new();
        for _ in 0..count {
            tails.push(open(node.get("/events")).await?);
        }
        Ok(())
    };
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("name-{number}")).collect()
}

async fn subscribe(node: &Server, types: Vec<String>, instances: Vec<String>) -> Result<()> {
    let interest = Interest { types, service: "cart".into(), instances };
    let deliveries = EventsClient::new(link(node)?).subscribe(stream::iter([interest])).await?;
    deliveries.into_inner().message().await?.context("the stream ended").map(drop)
}

/// Publishes an event that takes `bytes` as JSON, and waits for it to reach a subscriber whole.
async fn deliver(node: &Server, bytes: usize) -> Result<()> {
    let event = |data: &str| {
        json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "sale", "data": data })
            .to_string()
    };
    let data = "~".repeat(bytes - event("").len());
    let mut tail = open(node.get("/events?type=sale")).await?;
    json_of(post(node, "/events", "application/cloudevents+json")?.body(event(&data))).await?;
    let mut missing = data.len();
    while missing > 0 {
        let chunk = tail.chunk().await?.context("the stream ended")?;
        missing -= chunk.iter().filter(|byte| **byte == b'~').count();
    }
    Ok(())
}
