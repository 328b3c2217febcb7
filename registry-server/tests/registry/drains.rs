//! Acknowledged drains, across real nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muster_harness::PATIENCE;
use muster_proto::{
    cluster::NodeState,
    registry::{DrainRequest, EditRequest, ServiceUpdate, Status},
};

use crate::{
    cluster::proxied_pair,
    support::{Client, key, launch, span, start_cluster},
};

fn shows_draining(update: &ServiceUpdate) -> bool {
    update
        .listings
        .iter()
        .filter_map(|listing| listing.instance.as_ref())
        .any(|it| it.status() == Status::Draining)
}

#[tokio::test]
async fn a_drain_ends_when_the_last_caller_on_any_node_acknowledges() -> Result<()> {
    let nodes = start_cluster::<2>().await?;
    let [a, b] = nodes.each_ref().map(Client::of);
    let mut instance = a.attach("x").await?;
    let mut watches = [a.watch("near", "cart").await?, b.watch("far", "cart").await?];
    for watch in &mut watches {
        let first = watch.update().await?;
        watch.acknowledge(&first);
    }
    instance.drain(PATIENCE);
    for (watch, waiting) in
        watches.iter_mut().zip([&["shop (far)", "shop (near)"][..], &["shop (far)"]])
    {
        assert!(
            !instance
                .progress(|progress| progress.finished || progress.waiting_for == waiting)
                .await?
                .finished
        );
        let mut update = watch.update().await?;
        while !shows_draining(&update) {
            update = watch.update().await?;
        }
        watch.acknowledge(&update);
    }
    assert!(instance.progress(|progress| progress.finished).await?.waiting_for.is_empty());
    nodes[0].logged("shop (far)").await.map(drop)
}

#[tokio::test]
async fn a_caller_behind_a_cut_link_is_named_at_the_deadline_unless_it_moves() -> Result<()> {
    let (nodes, proxies) = proxied_pair().await?;
    let [a, b] = nodes.each_ref().map(Client::of);
    let mut far = b.watch("far", "cart").await?;
    far.update().await?;
    // Facts arrive in order, so once this has, so has the caller.
    b.add("marker").await?;
    a.until_lists(&["marker"]).await?;
    proxies.iter().for_each(|proxy| proxy.cut());
    a.until_peers_are(&[NodeState::Unreachable]).await?;

    let mut instance = a.attach("x").await?;
    instance.drain(Duration::from_millis(300));
    assert_eq!(instance.progress(|progress| progress.finished).await?.waiting_for, ["shop (far)"]);

    instance.drain(PATIENCE);
    let mut moved = a.watch("far", "cart").await?;
    loop {
        let update = moved.update().await?;
        moved.acknowledge(&update);
        if shows_draining(&update) {
            break;
        }
    }
    assert!(instance.progress(|progress| progress.finished).await?.waiting_for.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_operators_drain_waits_out_eureka_clients_and_lasts_until_it_is_cleared() -> Result<()> {
    let server = launch()?.env("MUSTER_DRAIN_POLLING_WAIT", "2s").start().await?;
    let client = Client::of(&server);
    client.add("x").await?;
    let started = Instant::now();
    server.get_json("/eureka/apps").await?;
    let mut reports = client
        .registry()
        .drain(DrainRequest { key: key("x"), timeout: span(PATIENCE) })
        .await?
        .into_inner();
    let last = loop {
        let report = reports.message().await?.context("it ended before its last report")?;
        if report.finished {
            break report;
        }
        assert_eq!(report.waiting_for, ["callers that poll, such as Eureka clients"]);
    };
    assert!(last.waiting_for.is_empty() && started.elapsed() >= Duration::from_millis(1990));
    assert_eq!(reports.message().await?, None);
    assert!(
        server.get_text("/eureka/apps/CART").await?.contains("<status>OUT_OF_SERVICE</status>")
    );

    client.add("x").await?;
    assert_eq!(client.listed("x").await?.status(), Status::Draining);
    client
        .edit(
            "x",
            EditRequest { status: Some(Status::Unspecified.into()), ..EditRequest::default() },
        )
        .await?;
    assert_eq!(client.listed("x").await?.status(), Status::Up);
    Ok(())
}
