//! How soon an event reaches many subscribers, each on a connection of its own.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, future::try_join_all, stream};
use muster_harness::{Launch, Server, eventually};
use muster_proto::events::{
    self as proto, Interest, PublishRequest, delivery::Delivery, events_client::EventsClient,
};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tonic::{Streaming, transport::Channel};

use crate::{
    connection,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers,
};

/// In each round.
const EVENTS: usize = 25;
const TARGET: Target = Target::AtMost(25.0);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let count = plan.pick(1_000, 100);
    let report =
        reports.push_mut(Report::new(format!("One event to {count} subscribers"), &[MUSTER]));
    let node = servers::muster(Launch::muster("muster-registry")?).await?;
    let mut subscribers = Vec::new();
    for _ in 0..count {
        subscribers.push(subscribe(&node).await?);
    }

    let (mut publisher, cpu_before) = (connect(&node).await?, node.cpu_time()?);
    let millis =
        plan.medians(EVENTS, async || fan_out(&mut publisher, &mut subscribers).await).await?;
    let cpu = (node.cpu_time()? - cpu_before).as_secs_f64()
        / (plan.rounds() * plan.times(EVENTS) * count) as f64;
    report.figure("From publishing until the last has it, ms", [millis]).target(TARGET);
    report.figure("Server CPU for each subscriber, µs", [vec![cpu * 1e6]]);

    let _stalled = stall_a_subscriber(&node, &mut publisher).await?;
    let millis =
        plan.medians(EVENTS, async || fan_out(&mut publisher, &mut subscribers).await).await?;
    report
        .figure("The same time beside a subscriber that has stalled, ms", [millis])
        .target(TARGET);

    let peer = Launch::muster("muster-registry")?.args(["--peers", &node.url()]);
    let peer = servers::muster(peer).await?;
    let mut publisher = connect(&peer).await?;
    eventually("the nodes to meet", async || {
        ensure!(peer.metric(r#"muster_registry_peers{state="up"}"#).await? == 1);
        Ok(())
    })
    .await?;
    let millis =
        plan.medians(EVENTS, async || fan_out(&mut publisher, &mut subscribers).await).await?;
    report.figure("The same when published through another node, ms", [millis]).target(TARGET);
    Ok(())
}

/// The milliseconds that an event of about 300 bytes takes to reach them all.
async fn fan_out(
    publisher: &mut EventsClient<Channel>,
    subscribers: &mut [Streaming<proto::Delivery>],
) -> Result<f64> {
    let (request, count, sent) = (event("bench.small", 200), subscribers.len(), Instant::now());
    let arrivals = try_join_all(subscribers.iter_mut().map(next_event));
    let (receipt, _) = tokio::try_join!(async { Ok(publisher.publish(request).await?) }, arrivals)?;
    ensure!(receipt.get_ref().subscribers as usize >= count, "{receipt:?}");
    Ok(millis_since(sent))
}

/// Opens a tail that never reads, and fills its socket and its queue.
async fn stall_a_subscriber(
    node: &Server,
    publisher: &mut EventsClient<Channel>,
) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(node.addr()).await?;
    socket.write_all(b"GET /events HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
    socket.readable().await?;
    for _ in 0..1000 {
        if publisher.publish(event("bench.large", 250_000)).await?.get_ref().subscribers == 0 {
            return Ok(socket);
        }
    }
    bail!("the stalled subscriber's queue never filled")
}

fn event(event_type: &str, data_bytes: usize) -> PublishRequest {
    let data = "x".repeat(data_bytes);
    let event = json!({ "specversion": "1.0", "id": "1", "source": "/bench", "type": event_type, "data": data });
    PublishRequest { event: event.to_string().into(), target: None }
}

async fn connect(node: &Server) -> Result<EventsClient<Channel>> {
    connection::grpc(node.addr()).await.map(EventsClient::new)
}

async fn subscribe(node: &Server) -> Result<Streaming<proto::Delivery>> {
    let interest = Interest {
        types: vec!["bench.small".into()],
        service: "bench".into(),
        instances: Vec::new(),
    };
    let interests = stream::iter([interest]).chain(stream::pending());
    Ok(connect(node).await?.subscribe(interests).await?.into_inner())
}

async fn next_event(deliveries: &mut Streaming<proto::Delivery>) -> Result<()> {
    loop {
        match deliveries.message().await?.context("a stream ended")?.delivery {
            Some(Delivery::Event(_)) => return Ok(()),
            Some(Delivery::Gap(gap)) => bail!("a subscriber missed events: {}", gap.reason),
            _ => {}
        }
    }
}
