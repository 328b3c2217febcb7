//! One node's leases and watches, over gRPC.

use std::time::{Duration, Instant};

use anyhow::Result;
use muster_proto::registry::{
    Detach, EditRequest, Instance, ListServicesRequest, Ping, Removal, Status,
    attach_request::Request,
};
use tonic::Code;

use crate::support::{Client, ids, instance, launch};

fn removal(id: &str, lapsed: bool) -> Vec<Removal> {
    vec![Removal { id: id.into(), lapsed }]
}

#[tokio::test]
async fn a_watcher_sees_an_instance_come_change_and_lapse() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    let mut watch = client.watch("w", "Cart").await?;
    let first = watch.update().await?;
    assert!(first.snapshot && first.listings.is_empty());

    client.add("a").await?;
    assert_eq!(ids(&client.listings().await?), ["a"], "a read reflects the write before it");
    assert_eq!(ids(&watch.update().await?.listings), ["a"]);

    client
        .edit(
            "a",
            EditRequest { status: Some(Status::OutOfService.into()), ..EditRequest::default() },
        )
        .await?;
    let edited = watch.update().await?.listings.remove(0);
    assert_eq!(edited.reported_status(), Status::Up);
    assert_eq!(edited.instance.map(|instance| instance.status()), Some(Status::OutOfService));
    assert!(server.logged("an operator edited").await?.contains("anonymous@127.0.0.1"));
    let services =
        client.registry().list_services(ListServicesRequest {}).await?.into_inner().services;
    assert_eq!((&*services[0].name, services[0].instances, services[0].up), ("cart", 1, 0));

    // Nothing calls the node from here on, so only its own timer can tell the watcher.
    let (lease, sent) = (Duration::from_millis(300), Instant::now());
    client.register(instance("a"), lease).await?;
    while watch.update().await?.removals != removal("a", true) {}
    assert!(sent.elapsed() >= lease - Duration::from_millis(1));
    assert_eq!(client.renew("a").await.unwrap_err().code(), Code::NotFound);
    assert_eq!(server.metric(r#"muster_registry_changes_total{kind="lapsed"}"#).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_stream_ends_by_detaching_by_breaking_or_by_being_taken_over() -> Result<()> {
    let server = launch()?
        .env("MUSTER_LEASES_GRACE", "200ms")
        .env("MUSTER_LEASES_PING_INTERVAL", "1m")
        .start()
        .await?;
    let client = Client::of(&server);
    let (mut detaching, breaking, mut old) =
        (client.attach("a").await?, client.attach("b").await?, client.attach("c").await?);
    let _new = client.attach("c").await?;
    let mut watch = client.watch("w", "cart").await?;
    assert_eq!(ids(&watch.update().await?.listings), ["a", "b", "c"]);

    old.send(Request::Ping(Ping {}));
    assert_eq!(old.end().await?.code(), Code::Aborted);
    detaching.send(Request::Detach(Detach {}));
    assert_eq!(detaching.end().await?.code(), Code::Ok);
    assert_eq!(watch.update().await?.removals, removal("a", false));
    drop(breaking);
    assert_eq!(watch.update().await?.removals, removal("b", true));
    assert_eq!(ids(&client.listings().await?), ["c"]);
    Ok(())
}

#[tokio::test]
async fn a_stream_that_stops_pinging_is_broken() -> Result<()> {
    let server = launch()?
        .env("MUSTER_LEASES_GRACE", "100ms")
        .env("MUSTER_LEASES_PING_INTERVAL", "500ms")
        .start()
        .await?;
    let client = Client::of(&server);
    assert_eq!(client.attach("a").await?.end().await?.code(), Code::DeadlineExceeded);
    client.until_lists(&[]).await.map(drop)
}

#[tokio::test]
async fn a_mass_loss_is_shown_and_ends_by_itself() -> Result<()> {
    let launch =
        launch()?.env("MUSTER_LEASES_GRACE", "1s").env("MUSTER_SELF_PRESERVATION_HOLD", "2s");
    let server = launch.start().await?;
    let client = Client::of(&server);
    let mut streams = Vec::new();
    for id in 0..8 {
        streams.push(client.attach(&id.to_string()).await?);
    }
    let mut watch = client.watch("w", "cart").await?;
    watch.update().await?;
    drop(streams);
    let update = watch.update().await?;
    assert!(update.removals.is_empty() && update.listings[0].suspect);
    server.logged("keeping them as suspect").await?;
    client.until_lists(&[]).await.map(drop)
}

#[tokio::test]
async fn stopping_tells_streams_to_move_and_withdraws_nothing() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    let (mut stream, mut watch) = (client.attach("a").await?, client.watch("w", "cart").await?);
    watch.update().await?;
    assert!(server.stop().await?.success());
    for end in [stream.end().await?, watch.end().await?] {
        assert_eq!(
            (end.code(), end.message()),
            (Code::Unavailable, "this server is stopping; try another")
        );
    }
    server.restart().await?;
    assert_eq!(ids(&Client::of(&server).listings().await?), ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_does_not_read_delays_nobody_and_ends_up_right() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    let (mut stalled, mut reading) =
        (Client::of(&server).watch("s", "cart").await?, client.watch("r", "cart").await?);
    stalled.update().await?;
    reading.update().await?;
    const WRITES: usize = 400;
    for version in 1..=WRITES {
        let metadata = [("filler".into(), "x".repeat(30_000))].into();
        client
            .register(
                Instance { version: version.to_string(), metadata, ..instance("a") },
                Duration::from_secs(600),
            )
            .await?;
        reading.update().await?;
    }
    let mut updates = 1;
    while stalled.update().await?.listings[0]
        .instance
        .as_ref()
        .is_some_and(|it| it.version != WRITES.to_string())
    {
        updates += 1;
    }
    assert!(updates < WRITES, "changes were queued and not merged");
    Ok(())
}

#[tokio::test]
async fn the_status_page_shows_names_as_text() -> Result<()> {
    let server = launch()?.start().await?;
    Client::of(&server).add("<script>").await?;
    let page = server.get_text("/").await?;
    assert!(
        page.contains("&lt;script&gt;") && !page.contains("<script>") && page.contains("1 of 1"),
        "{page}"
    );
    Ok(())
}
