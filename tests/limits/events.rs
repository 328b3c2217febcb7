//! Events, and their subscribers.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::{Server, json_of};
use muster_net::Link;
use muster_proto::events::{Delivery, Interest, events_client::EventsClient};
use serde_json::json;
use tonic::Streaming;

use crate::{
    KIB, MIB,
    crowd::each,
    registry::{node, node_for_ten},
    requests::{call_padded, http2_builder, link, open, post},
    trial::Sides,
};

/// Besides its queue, a stalled reader's connection holds a few events.
const QUEUED_EVENTS: Sides = Sides { within: 4096, past: 4096 + 256 };
const QUEUED_BYTES: Sides = Sides { within: 16 * MIB, past: 18 * MIB };

limits! {
    event: node(), 256 * KIB, "262144" => async |node, bytes| outrun_a_reader(node, 1, bytes).await;
    types: node(), 1024, "1024 types" => async |node, count| {
        subscribe(link(node)?, names(count), Vec::new()).await.map(drop)
    };
    type_name: node(), 1024, "1024 bytes" => async |node, bytes| {
        subscribe(link(node)?, vec!["t".repeat(bytes)], Vec::new()).await.map(drop)
    };
    instances_of_a_subscriber: node(), 1024, "1024 instances" => async |node, count| {
        subscribe(link(node)?, names(1), names(count)).await.map(drop)
    };
    instance_name: node(), 512, "the limit is 512" => async |node, bytes| {
        subscribe(link(node)?, names(1), vec!["i".repeat(bytes)]).await.map(drop)
    };
    grpc_request: node(), 4 * MIB, "4194304" => async |node, bytes| {
        let interest = Interest { service: "cart".into(), ..Interest::default() };
        call_padded(node, "/muster.events.v1.Events/Subscribe", interest, bytes).await
    };
    queued_events: node(), QUEUED_EVENTS, "a gap" => async |node, count| {
        outrun_a_reader(node, count, 2 * KIB).await
    };
    queued_bytes: node(), QUEUED_BYTES, "a gap" => async |node, bytes| {
        outrun_a_reader(node, bytes / (128 * KIB), 128 * KIB).await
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

pub(crate) async fn subscribe(
    link: Link,
    types: Vec<String>,
    instances: Vec<String>,
) -> Result<Streaming<Delivery>> {
    let interest = Interest { types, service: "cart".into(), instances };
    let interests = stream::iter([interest]).chain(stream::pending());
    let mut deliveries = EventsClient::new(link).subscribe(interests).await?.into_inner();
    deliveries.message().await?.context("the stream ended")?;
    Ok(deliveries)
}

/// Publishes events that take `bytes` each as JSON, and only then reads them. All must arrive whole.
async fn outrun_a_reader(node: &Server, events: usize, bytes: usize) -> Result<()> {
    let event = |data: &str| {
        json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "sale", "data": data })
            .to_string()
    };
    let data = "~".repeat(bytes - event("").len());
    let reader = http2_builder().http2_initial_stream_window_size(16 << 10).build()?;
    let mut tail = open(reader.get(node.url() + "/events?type=sale")).await?;
    let publish = post(node, "/events", "application/cloudevents+json")?.body(event(&data));
    each(0..events, async |_| json_of(publish.try_clone().context("no copy")?).await).await?;
    let (mut text, mut missing) = (String::new(), events * data.len());
    while missing > 0 {
        let chunk = tail.chunk().await?.context("the stream ended")?;
        let chunk = str::from_utf8(&chunk)?;
        missing -= chunk.matches('~').count();
        text = text.split_off(text.len().saturating_sub(16)) + chunk;
        ensure!(!text.contains("muster.gap"), "there was a gap");
    }
    Ok(())
}
