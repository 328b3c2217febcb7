//! What the journal records, who may read and write it, and what it survives.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{PATIENCE, Server, eventually};
use muster_proto::{
    events::{RefreshRequest, TailRequest, Target, events_client::EventsClient},
    journal::{Entry, EntryKind, EntryQuery, ForgetRequest, Problem, ReportRequest},
    registry::{DrainRequest, EditRequest, Status},
};
use tonic::Code;

use super::failing_link;
use crate::{
    cluster::proxied_pair,
    support::{Client, key, launch, span},
};

fn commit(text: &str, service: &str) -> Entry {
    Entry::new(EntryKind::Commit, text).with_id(text).in_services([service]).done_by("ann")
}

#[tokio::test]
async fn each_node_gets_every_entry_once_through_a_cut_link_and_a_lost_disk() -> Result<()> {
    let (mut nodes, proxies) = proxied_pair().await?;
    let [a, b] = nodes.each_ref().map(Client::of);
    let both = commit("seen by both", "cart");
    a.report(1, &[], std::slice::from_ref(&both)).await?;
    b.until_entries(EntryKind::Commit, &["seen by both"]).await?;
    proxies.iter().for_each(|proxy| proxy.cut());
    b.report(2, &[], &[both, commit("while cut off", "cart")]).await?;
    proxies.iter().for_each(|proxy| proxy.heal());
    a.until_entries(EntryKind::Commit, &["seen by both", "while cut off"]).await?;

    nodes[1].kill()?;
    nodes[1].wipe_dir()?;
    nodes[1].restart().await?;
    Client::of(&nodes[1])
        .until_entries(EntryKind::Commit, &["seen by both", "while cut off"])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_restart_adds_no_entry_and_ends_no_problem() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("x").await?;
    client
        .report(1, &[failing_link()], &[commit("Raise the limit", "shop"), commit("Other", "till")])
        .await?;
    client.until_entries(EntryKind::Instance, &["Instance x of cart came up"]).await?;
    let before = client.until_open(&["link_failing/shop/cart"]).await?.open;
    assert!(
        matches!(&before[0].changes[..], [it] if it.text == "Raise the limit" && it.by == "ann")
    );

    server.stop().await?;
    server.restart().await?;
    let client = Client::of(&server);
    client.report(1, &[failing_link()], &[]).await?;
    assert_eq!(client.until_open(&["link_failing/shop/cart"]).await?.open, before);
    client.cancel("x").await?;
    let texts = ["Instance x of cart came up", "Instance x of cart deregistered"];
    client.until_entries(EntryKind::Instance, &texts).await.map(drop)
}

#[tokio::test]
async fn a_crash_with_a_large_fleet_adds_no_entry_and_keeps_the_edits() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    let ids = Vec::from_iter((0..500).map(|id| id.to_string()));
    for ids in ids.chunks(50) {
        try_join_all(ids.iter().map(|id| client.add(id))).await?;
    }
    let status = Some(Status::OutOfService.into());
    client.edit("7", EditRequest { status, ..EditRequest::default() }).await?;
    // A clean stop puts the instances and their entries on disk.
    server.stop().await?;
    server.restart().await?;
    let all = async |server: &Server| {
        let page = Client::of(server).journal().list_entries(EntryQuery::default()).await?;
        anyhow::Ok(page.into_inner().entries)
    };
    let before = all(&server).await?;
    assert!(before.len() < 40 && before.iter().any(|it| it.kind() == EntryKind::Edit));

    server.kill()?;
    server.restart().await?;
    let client = Client::of(&server);
    for ids in ids.chunks(50) {
        try_join_all(ids.iter().map(|id| client.renew(id))).await?;
    }
    client.cancel("0").await?;
    eventually("the one new entry", async || {
        let after = all(&server).await?;
        ensure!(
            after[0].text == "Instance 0 of cart deregistered" && after[1..] == before,
            "{after:#?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_refresh_is_recorded_and_an_observer_is_not_among_its_subscribers() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("x").await?;
    let (mut events, mut tails) = (EventsClient::new(client.0.clone()), Vec::new());
    for observer in [true, false] {
        let mut tail =
            events.tail(TailRequest { observer, ..Default::default() }).await?.into_inner();
        tail.message().await?.context("it is not subscribed")?;
        tails.push(tail);
    }
    let target = Some(Target { service: "Cart".into(), ..Target::default() });
    assert_eq!(events.refresh(RefreshRequest { target }).await?.get_ref().subscribers, 1);
    let text = "Asked cart to read its configuration again";
    assert_eq!(client.until_entries(EntryKind::Refresh, &[text]).await?[0].services, ["cart"]);
    Ok(())
}

#[tokio::test]
async fn a_problem_that_comes_back_before_it_has_closed_names_the_newer_change() -> Result<()> {
    let server = launch()?.env("MUSTER_ALERTS_SETTLE", "1h").start().await?;
    let client = Client::of(&server);
    client.report(1, &[failing_link()], &[commit("First", "cart")]).await?;
    let began = client.until_open(&["link_failing/shop/cart"]).await?.open[0].started_at;
    client.report(1, &[], &[]).await?;
    client.until_open(&[]).await?;
    // A change that follows a problem by less than two seconds is still taken to have caused it.
    let late = SystemTime::try_from(began.context("no start")?)? + Duration::from_millis(2100);
    tokio::time::sleep(late.duration_since(SystemTime::now()).unwrap_or_default()).await;
    client.report(1, &[failing_link()], &[commit("Second", "cart")]).await?;
    let again = client.until_open(&["link_failing/shop/cart"]).await?.open.remove(0);
    assert_eq!(Vec::from_iter(again.changes.iter().map(|it| &it.text)), ["Second", "First"]);
    assert_eq!((again.occurrences, again.started_at), (2, began));
    Ok(())
}

#[tokio::test]
async fn a_drains_outcome_is_recorded_whether_or_not_the_operator_waits() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("x").await?;
    let mut caller = client.watch("w", "cart").await?;
    caller.update().await?;
    let request = DrainRequest { key: key("x"), timeout: span(10 * PATIENCE) };
    let mut reports = client.registry().drain(request.clone()).await?.into_inner();
    assert_eq!(reports.message().await?.context("no report")?.waiting_for, ["shop (w)"]);
    let restore =
        EditRequest { status: Some(Status::Unspecified.into()), ..EditRequest::default() };
    client.edit("x", restore).await?;
    let last = reports.message().await?.context("no last report")?;
    assert!(last.finished && last.restored);

    let request = DrainRequest { timeout: span(Duration::from_millis(300)), ..request };
    drop(client.registry().drain(request).await?);
    let texts = [
        "Began to drain cart/x",
        "The drain of cart/x ended: it was put back into traffic",
        "Began to drain cart/x",
        "The drain of cart/x ran out of time, waiting for shop (w)",
    ];
    let entries = client.until_entries(EntryKind::Drain, &texts).await?;
    assert_eq!((&*entries[3].attributes["outcome"], &*entries[3].instance), ("timed_out", "x"));
    Ok(())
}

const USERS: &str = r#"
users:
  - { name: ann, password: hunter2, admin: true }
  - { name: app, password: hunter2, grants: { register: "*", discover: [cart] } }
  - { name: turbine, password: hunter2, grants: { register: [muster-turbine] } }
"#;

#[tokio::test]
async fn an_application_forges_nothing_and_sees_only_what_it_may_discover() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("settings.yml");
    fs::write(&file, USERS)?;
    let server = launch()?.arg("--settings").arg(file).start().await?;
    let [ann, app, turbine] = ["ann", "app", "turbine"]
        .map(|user| Client::at(&format!("http://{user}:hunter2@{}", server.addr())));

    assert_eq!(
        app.report(1, &[failing_link()], &[]).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let as_itself = ReportRequest { server: "cart".into(), ..ReportRequest::default() };
    assert_eq!(app.journal().report(as_itself).await.unwrap_err().code(), Code::InvalidArgument);
    let forget = app.journal().forget(ForgetRequest { service: "cart".into() }).await;
    assert_eq!(forget.unwrap_err().code(), Code::PermissionDenied);
    let read = turbine.journal().list_entries(EntryQuery::default()).await;
    assert_eq!(read.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(
        turbine.report(1, &[Problem::default()], &[]).await.unwrap_err().code(),
        Code::InvalidArgument
    );

    let own = Problem {
        key: "own/cart".into(),
        cause: "Broken".into(),
        attributes: [].into(),
        ..failing_link()
    };
    turbine.report(1, &[failing_link(), own], &[commit("Secret plan", "shop")]).await?;
    assert_eq!(
        ann.until_open(&["link_failing/shop/cart", "own/cart"]).await?.open[1].changes.len(),
        1
    );
    let seen = app.until_open(&["own/cart"]).await?.open.remove(0);
    assert!(seen.changes.is_empty() && seen.related_services.is_empty(), "{seen:?}");
    app.until_entries(EntryKind::Problem, &["Began: Broken"]).await?;

    app.add("x").await?;
    ann.edit(
        "x",
        EditRequest {
            set_metadata: [("token".into(), "hunter2".into())].into(),
            ..Default::default()
        },
    )
    .await?;
    let edits =
        app.until_entries(EntryKind::Edit, &["Edited cart/x: set the metadata token"]).await?;
    assert_eq!(edits[0].by, "ann");
    Ok(())
}
