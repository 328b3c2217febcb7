//! What survives `kill -9`, and what a bad disk does.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{Server, eventually};
use muster_proto::registry::{EditRequest, Instance, Status, edit_request::Weight};
use tonic::Code;

use crate::support::{Client, ids, launch, start_cluster};

fn full_edit() -> EditRequest {
    EditRequest {
        status: Some(Status::OutOfService.into()),
        weight: Some(Weight::SetWeight(7)),
        set_metadata: [("zone".into(), "b".into())].into(),
        ..EditRequest::default()
    }
}

fn is_edited(instance: &Instance) -> bool {
    (instance.status(), instance.weight) == (Status::OutOfService, Some(7))
        && [&instance.zone, &instance.metadata["zone"]] == ["b", "b"]
}

/// Waits until a node's snapshot names an instance.
async fn saved(node: &Server, id: &str) -> Result<()> {
    eventually(&format!("a snapshot with {id}"), async || {
        let snapshot = fs::read(node.dir().join("snapshot"))?;
        ensure!(snapshot.windows(id.len()).any(|window| window == id.as_bytes()));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_edit_survives_a_kill_that_follows_its_reply_at_once() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("a").await?;
    client.edit("a", full_edit()).await?;
    server.restart().await?;
    let client = Client::of(&server);
    client.add("a").await?;
    assert!(is_edited(&client.listed("a").await?));

    let clear = EditRequest {
        status: Some(Status::Unspecified.into()),
        weight: Some(Weight::ClearWeight(true)),
        clear_metadata: vec!["zone".into()],
        ..EditRequest::default()
    };
    client.edit("a", clear).await?;
    server.restart().await?;
    let client = Client::of(&server);
    client.add("a").await?;
    assert_eq!(client.listings().await?[0].edits, None);
    Ok(())
}

#[tokio::test]
async fn a_cold_restart_of_every_node_keeps_instances_cancels_and_edits() -> Result<()> {
    let mut nodes = start_cluster::<3>().await?;
    for (node, id) in nodes.iter().zip(["edited", "gone", "plain"]) {
        Client::of(node).add(id).await?;
    }
    let author = Client::of(&nodes[2]);
    author.until_lists(&["edited", "gone", "plain"]).await?;
    author.edit("edited", full_edit()).await?;
    author.cancel("gone").await?;
    author.add("the-last").await?;
    for node in &nodes {
        saved(node, "the-last").await?;
        eventually("the edit to be stored", async || {
            let files: Vec<_> =
                fs::read_dir(node.dir().join("edits"))?.collect::<Result<_, _>>()?;
            ensure!(files.iter().any(|file| file.path().extension().is_none()));
            Ok(())
        })
        .await?;
    }
    nodes.iter_mut().try_for_each(|node| node.kill())?;

    // The first two start together, and the edit's author later.
    let [first, second, _] = &mut nodes;
    tokio::try_join!(first.restart(), second.restart())?;
    nodes[2].restart().await?;
    for node in &nodes {
        let client = Client::of(node);
        assert_eq!(ids(&client.listings().await?), ["edited", "plain", "the-last"]);
        assert!(is_edited(&client.listed("edited").await?));
    }
    Client::of(&nodes[0]).renew("plain").await?;
    eventually("one renewal to confirm it everywhere", async || {
        let suspects: Vec<_> =
            Client::of(&nodes[2]).listings().await?.iter().map(|listing| listing.suspect).collect();
        ensure!(suspects == [true, false, true]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_damaged_file_stops_the_start_and_is_left_alone() -> Result<()> {
    let mut server = launch()?.start().await?;
    Client::of(&server).add("a").await?;
    server.stop().await?;
    let path = server.dir().join("snapshot");
    let mut bytes = fs::read(&path)?;
    bytes.truncate(bytes.len() - 9);
    fs::write(&path, &bytes)?;
    server.respawn()?;
    assert!(!server.exited().await?.success());
    assert!(server.logged("is damaged").await?.contains(&*path.to_string_lossy()));
    assert_eq!(fs::read(&path)?, bytes);
    Ok(())
}

/// The next file to be written is made a link to `/dev/full`, where every write finds the disk full.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_the_edit_and_keeps_what_was_there() -> Result<()> {
    let mut server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("the-one").await?;
    client.edit("the-one", full_edit()).await?;
    saved(&server, "the-one").await?;
    let file =
        fs::read_dir(server.dir().join("edits"))?.next().expect("the edit has a file")?.path();
    std::os::unix::fs::symlink("/dev/full", file.with_extension("unfinished"))?;
    // The node's trial writes fail too, for as long as a folder is in their way.
    let obstacle = file.with_file_name("trial.unfinished");
    fs::create_dir(&obstacle)?;

    let edit = EditRequest { weight: Some(Weight::SetWeight(9)), ..EditRequest::default() };
    let refusal = client.edit("the-one", edit).await.unwrap_err();
    assert!(
        refusal.code() == Code::Unavailable && refusal.message().contains("No space left"),
        "{refusal:?}"
    );
    assert!(is_edited(&client.listed("the-one").await?));
    assert_eq!(server.metric("muster_registry_storage_failing").await?, 1);
    fs::remove_dir(obstacle)?;
    eventually("the failure to clear with no further edit", async || {
        ensure!(server.metric("muster_registry_storage_failing").await? == 0);
        Ok(())
    })
    .await?;
    server.restart().await?;
    assert!(is_edited(&Client::of(&server).listed("the-one").await?));
    Ok(())
}
