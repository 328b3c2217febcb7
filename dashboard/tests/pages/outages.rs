//! A registry that freezes or stops. No page may then claim more than is known.

use anyhow::{Result, ensure};
use muster_harness::{Launch, Signal, eventually};

use super::{act, dashboard, instance, page, register};

#[tokio::test]
async fn an_action_on_a_frozen_registry_is_not_known_until_it_wakes() -> Result<()> {
    let mut registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard("--registry", &registry).await?;
    register(&registry, instance("a")).await?;
    let path = "/instance?service=orders&id=a";
    page(&dashboard, path, "Take out of service").await?;
    page(&dashboard, "/", "No problems").await?;

    registry.signal(Signal::STOP)?;
    let (status, answer) = act(&dashboard, "action=take-out&service=orders&id=a").await?;
    ensure!(status == 202 && answer.contains("not known yet"), "{status} {answer}");
    page(&dashboard, path, "not known yet").await?;
    let first = page(&dashboard, "/", "It is not known whether there are problems").await?;
    ensure!(!first.contains("No problems"), "{first}");
    registry.signal(Signal::CONT)?;
    page(&dashboard, path, "It is out of service").await?;

    registry.stop().await?;
    page(&dashboard, path, "The registry is down").await?;
    let (status, answer) = act(&dashboard, "action=restore&service=orders&id=a").await?;
    ensure!(status == 400 && answer.starts_with("Not done"), "{status} {answer}");
    Ok(())
}

#[tokio::test]
async fn a_dashboard_that_was_given_one_node_moves_to_its_peer() -> Result<()> {
    let mut given = Launch::muster("muster-registry")?.start().await?;
    let peer = Launch::muster("muster-registry")?.args(["--peers", &given.url()]).start().await?;
    register(&peer, instance("before")).await?;
    // Once the node has an instance from its peer, it names that peer to each new watcher.
    eventually("the nodes to meet", async || given.get_text("/eureka/apps/orders").await).await?;
    let dashboard = dashboard("--registry", &given).await?;
    page(&dashboard, "/nodes", &peer.url()).await?;
    page(&dashboard, "/fleet", ">before<").await?;

    given.stop().await?;
    register(&peer, instance("after")).await?;
    page(&dashboard, "/fleet", ">after<").await?;
    act(&dashboard, "action=take-out&service=orders&id=after").await?;
    page(&dashboard, "/instance?service=orders&id=after", "It is out of service").await.map(drop)
}
