//! The problems that the registry sees by itself.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, eventually, free_port};
use muster_proto::{
    journal::{EntryKind, ForgetRequest, GetOverviewRequest, Overview, ReportRequest},
    registry::{Instance, Status},
};

use crate::support::{Client, instance, launch, start_cluster};

#[tokio::test]
async fn a_job_that_ends_is_no_problem_until_something_calls_it() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    client.until_open(&[]).await?;
    // As a Spring application does when it stops.
    let down = Instance { status: Status::Down.into(), ..instance("x") };
    client.register(down.clone(), PATIENCE).await?;
    client.until_entries(EntryKind::Instance, &["Instance x of cart went down"]).await?;
    client.cancel("x").await?;
    // Even what happened in its last moment is remembered.
    server.stop().await?;
    server.restart().await?;
    let client = Client::of(&server);
    let Overview { gone, ended, .. } = client.until_open(&[]).await?;
    assert_eq!(ended, []);
    assert!(matches!(&gone[..], [it] if it.name == "cart" && !it.lapsed), "{gone:?}");
    assert_eq!(server.metric(r#"muster_service_up_instances{service="cart"}"#).await?, 0);

    let _caller = client.watch("w", "cart").await?;
    let overview = client.until_open(&["service_down/cart"]).await?;
    assert_eq!(overview.open[0].cause, "cart has no instance, and is still being called");
    client.add("x").await?;
    let overview = client.until_open(&[]).await?;
    assert!(overview.gone.is_empty() && overview.ended[0].ended_at.is_some());

    client.register(down, PATIENCE).await?;
    let again = client.until_open(&["service_down/cart"]).await?.open.remove(0);
    assert_eq!((again.occurrences, again.started_at), (2, overview.ended[0].started_at));
    assert_eq!(again.cause, "cart has no instance that is up: 1 DOWN");
    Ok(())
}

#[tokio::test]
async fn a_service_that_keeps_dying_is_a_problem_on_every_node_until_it_is_forgotten() -> Result<()>
{
    let nodes = start_cluster::<2>().await?;
    let [a, b] = nodes.each_ref().map(Client::of);
    a.until_open(&[]).await?;
    b.until_open(&[]).await?;
    let mut overviews = b.journal().watch_overview(GetOverviewRequest {}).await?.into_inner();
    for id in ["x", "y", "z"] {
        a.add_dying(id).await?;
    }
    let keys = ["service_down/cart", "instances_lost/cart"];
    let (here, there) = (a.until_open(&keys).await?, b.until_open(&keys).await?);
    assert_eq!((here.open[0].started_at, &here.gone), (there.open[0].started_at, &there.gone));
    while overviews.message().await?.context("the watch ended")?.open.is_empty() {}

    b.journal().forget(ForgetRequest { service: "CART".into() }).await?;
    assert_eq!(a.until_open(&[]).await?.gone, []);
    a.until_entries(EntryKind::Edit, &["Forgot the service cart"]).await?;
    assert!(!nodes[0].get_text("/metrics").await?.contains(r#"service="cart""#));
    Ok(())
}

#[tokio::test]
async fn a_node_raises_its_disk_and_a_peer_that_it_cannot_reach() -> Result<()> {
    let absent = format!("http://127.0.0.1:{}", free_port()?);
    let server = launch()?.args(["--peers", &absent]).start().await?;
    let (client, obstacle) =
        (Client::of(&server), server.dir().join("records/services.unfinished"));
    fs::create_dir(&obstacle)?;
    client.add("x").await?;
    let overview = client.until_open(&[&format!("disk_failing/{}", server.url())]).await?;
    assert!(overview.open[0].cause.contains("records/services"), "{overview:?}");
    fs::remove_dir(obstacle)?;
    client.until_open(&[]).await?;
    eventually("the peer to be a problem", async || {
        let open = client.journal().get_overview(GetOverviewRequest {}).await?.into_inner().open;
        ensure!(open.iter().any(|it| it.key == format!("node_unreachable/{absent}")), "{open:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn self_preservation_is_a_problem_until_the_instances_answer_again() -> Result<()> {
    let server = launch()?.start().await?;
    let (client, ids) = (Client::of(&server), ["a", "b", "c", "d", "e", "f"]);
    futures_util::future::try_join_all(ids.map(|id| client.add_dying(id))).await?;
    let overview = client.until_open(&[&format!("self_preservation/{}", server.url())]).await?;
    assert!(overview.open[0].cause.contains("instances stopped answering"), "{overview:?}");
    for id in ids {
        client.add(id).await?;
    }
    client.until_open(&[]).await.map(drop)
}

#[tokio::test]
async fn another_servers_skewed_clock_is_a_problem_until_it_is_set() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    let report = async |sent_at: SystemTime| {
        let (server, url) = ("muster-config".into(), "http://127.0.0.1:9".into());
        let report =
            ReportRequest { server, url, sent_at: Some(sent_at.into()), ..Default::default() };
        client.journal().report(report).await
    };
    report(SystemTime::now() - Duration::from_hours(1)).await?;
    let cause = client.until_open(&["clock_skew/http://127.0.0.1:9"]).await?.open.remove(0).cause;
    assert!(
        cause.contains("muster-config at http://127.0.0.1:9 is 1h") && cause.contains("behind"),
        "{cause}"
    );
    report(SystemTime::now()).await?;
    client.until_open(&[]).await.map(drop)
}
