//! The SDK's side.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, Proxy, Signal, eventually, free_port};
use muster_sdk::{
    Muster, MusterBuilder,
    config::{BoxError, Snapshot, Source},
    events::{CloudEvent, Event, Gap, InstanceChanged, PublishError, Refresh, Subscription, To},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::note;
use crate::support::{Client, launch, start_cluster};

#[derive(Debug, Serialize, Deserialize)]
struct Note(u32);

impl Event for Note {
    const TYPE: &'static str = "note";
}

fn application(name: &str, registry: &str) -> MusterBuilder {
    Muster::builder(name).registry(registry).without_config_server()
}

fn port(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

async fn next<T: DeserializeOwned>(events: &mut Subscription<T>) -> Result<CloudEvent<T>> {
    Ok(timeout(PATIENCE, events.recv()).await?.context("the subscription ended")??)
}

async fn next_gap(events: &mut Subscription<Note>) -> Result<Gap> {
    next(events).await.err().context("an event came in place of a gap")?.downcast()
}

#[tokio::test]
async fn an_instance_misses_nothing_sent_once_it_has_registered() -> Result<()> {
    let nodes = start_cluster::<2>().await?;
    let publisher = application("orders", &nodes[0].url()).connect().await?.events();
    let mut changes = publisher.subscribe::<InstanceChanged>();
    publisher.ready().await;
    let mut instances = Vec::new();
    for number in 1..=10 {
        let muster = application("Mail", &nodes[1].url()).connect().await?;
        let mut notes = muster.events().subscribe::<Note>();
        let lease = muster.register(port(number)).await?;
        let receipt =
            publisher.publish(To::instance("mail", lease.id()), &Note(number.into())).await?;
        assert_eq!(receipt.subscribers, 1);
        let event = next(&mut notes).await?;
        assert_eq!((event.data.0, &event.id), (number.into(), &receipt.id));
        assert_eq!((&*event.source, event.sender()), ("/orders", Some("anonymous")));
        assert_eq!(next(&mut changes).await?.data.id, lease.id());
        instances.push((notes, lease));
    }
    assert_eq!(publisher.publish(To::service("MAIL"), &Note(0)).await?.subscribers, 10);
    let unknown = publisher.publish(To::service("male"), &Note(0)).await;
    assert!(matches!(unknown, Err(PublishError::UnknownTarget(_))), "{unknown:?}");

    let (_, lease) = instances.remove(0);
    lease.drain(PATIENCE).await;
    assert_eq!(next(&mut changes).await?.event_type, "muster.instance.draining");
    lease.deregister().await;
    assert_eq!(next(&mut changes).await?.event_type, "muster.instance.gone");
    Ok(())
}

#[tokio::test]
async fn an_instance_that_starts_before_the_registry_is_listed_only_once_it_listens() -> Result<()>
{
    let registry = free_port()?;
    let muster = application("cart", &format!("http://{}", port(registry))).connect().await?;
    let mut notes = muster.events().subscribe::<Note>();
    let lease = muster.register(port(1)).await?;
    let node = launch()?.port(registry).start().await?;
    Client::of(&node).until_lists(&[&lease.id()]).await?;
    assert_eq!(note(&node, "?service=cart", 7).await?["subscribers"], 1);
    assert!(matches!(next_gap(&mut notes).await?, Gap::Interrupted { .. }));
    assert_eq!(next(&mut notes).await?.data.0, 7);
    Ok(())
}

#[tokio::test]
async fn a_broken_stream_is_a_gap_and_both_directions_move_to_another_node() -> Result<()> {
    let node = launch()?.start().await?;
    let proxy = Proxy::to(node.addr()).await?;
    let nowhere = format!("http://{}", port(free_port()?));
    let muster = application("mail", &format!("{nowhere},{}", proxy.url())).connect().await?;
    let (events, mut notes) = (muster.events(), muster.events().subscribe::<Note>());
    assert_eq!(events.publish(To::Everyone, &Note(1)).await?.subscribers, 1);
    assert_eq!(next(&mut notes).await?.data.0, 1);

    proxy.cut();
    assert!(matches!(next_gap(&mut notes).await?, Gap::Interrupted { .. }));
    assert_eq!(events.publish(To::service("mail"), &Note(2)).await?.subscribers, 1);
    assert_eq!(next(&mut notes).await?.data.0, 2);

    drop(notes);
    assert_eq!(events.publish(To::Everyone, &Note(3)).await?.subscribers, 0);
    Ok(())
}

#[tokio::test]
async fn publishing_goes_on_through_a_nodes_stop_with_no_error_repeat_or_silent_loss() -> Result<()>
{
    let [mut stops, stays] = start_cluster().await?;
    let both = format!("{},{}", stops.url(), stays.url());
    let publisher = application("orders", &both).connect().await?.events();
    let subscriber = application("mail", &stays.url()).connect().await?.events();
    let mut notes = subscriber.subscribe::<Note>();
    subscriber.ready().await;
    let (mut number, mut since_exit) = (0, 0);
    while since_exit < 5 {
        number += 1;
        if number == 5 {
            stops.signal(Signal::TERM)?;
        }
        assert_eq!(publisher.publish(To::Everyone, &Note(number)).await?.subscribers, 1);
        assert_eq!(next(&mut notes).await?.data.0, number);
        since_exit += u32::from(stops.status()?.is_some());
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_that_is_refused_events_registers_all_the_same() -> Result<()> {
    let node = launch()?.env("MUSTER_CAPACITY_SUBSCRIBERS", "0").start().await?;
    let one_is_down = format!("{},http://{}", node.url(), port(free_port()?));
    let muster = application("cart", &one_is_down).connect().await?;
    let _notes = muster.events().subscribe::<Note>();
    let lease = muster.register(port(1)).await?;
    Client::of(&node).until_lists(&[&lease.id()]).await.map(drop)
}

/// A source that never reports a change, and counts how often it is read.
struct Reads(u32);

impl Source for Reads {
    fn name(&self) -> String {
        "reads".into()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        self.0 += 1;
        Ok(Snapshot::pairs("reads", [("reads", self.0.to_string())]))
    }
}

#[tokio::test]
async fn applications_obey_a_refresh_of_an_instance_a_service_or_all() -> Result<()> {
    let node = launch()?.start().await?;
    let mut fleet = Vec::new();
    for (name, number) in [("cart", 1), ("cart", 2), ("mail", 3)] {
        let muster = application(name, &node.url()).config_source(Reads(0)).connect().await?;
        fleet.push((muster.register(port(number)).await?, muster));
    }
    let operator = application("operator", &node.url()).connect().await?.events();
    for (to, asked, reads) in [
        (To::instance("cart", fleet[0].0.id()), 1, [2, 1, 1]),
        (To::service("cart"), 2, [3, 2, 1]),
        (To::Everyone, 3, [4, 3, 2]),
    ] {
        assert_eq!(operator.publish(to, &Refresh).await?.subscribers, asked);
        eventually("the refresh", async || {
            for ((_, muster), reads) in fleet.iter().zip(reads) {
                ensure!(muster.config().get::<u32>("reads")? == Some(reads));
            }
            Ok(())
        })
        .await?;
    }
    node.logged("asked for a refresh").await.map(drop)
}
