//! The official CloudEvents SDK for Python and a Rust application, each on nodes of its own in a cluster of three.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, Process, eventually, installed};
use muster_proto::cluster::{ListNodesRequest, NodeState, cluster_client::ClusterClient};
use muster_sdk::events::{CloudEvent, To};
use muster_tests::{application, registry_cluster};
use serde_json::json;
use tokio::time::timeout;

#[tokio::test]
async fn python_sends_and_reads_events_across_three_nodes() -> Result<()> {
    let nodes = registry_cluster(3).await?;
    for node in &nodes {
        let channel = tonic::transport::Endpoint::new(node.url())?.connect().await?;
        eventually("the nodes to meet", async || {
            let listed =
                ClusterClient::new(channel.clone()).list_nodes(ListNodesRequest {}).await?;
            let up = listed.get_ref().nodes.iter().filter(|node| node.state() == NodeState::Up);
            ensure!(up.count() == 2, "{listed:?}");
            Ok(())
        })
        .await?;
    }
    let events = application("rust", &nodes[2].url()).connect().await?.events();
    let (mut samples, mut answers) =
        (events.subscribe_json("sample"), events.subscribe_json("answer"));
    events.ready().await;

    let mut script = Command::new(installed("python/venv/bin/python")?);
    script.arg(installed("python/events.py")?).args([nodes[0].url(), nodes[1].url()]);
    let mut python = Process::spawn("events.py", script)?;
    let mut data = Vec::new();
    for _ in 0..8 {
        let sample = timeout(PATIENCE, samples.recv()).await.with_context(|| python.log_tail())?;
        let sample = sample.context("the subscription ended")??;
        assert_eq!(sample.subject.as_deref(), Some("é \"50%\""));
        data.push(sample.data);
    }
    assert_eq!([&data[0]["name"], &data[1], &data[3]["implied"]], ["Zoë", "two\nlines", "json"]);
    assert_eq!(data[..4], data[4..], "binary mode gives what structured mode does");

    let greeting = json!({ "text": "grüezi" });
    let receipt =
        events.send(To::service("python"), CloudEvent::new("greeting", &greeting)).await?;
    assert_eq!(receipt.subscribers, 1);
    ensure!(python.exited().await?.success(), "{}", python.log_tail());
    let answer = timeout(PATIENCE, answers.recv()).await?.context("the subscription ended")??;
    assert_eq!(answer.data, greeting);
    Ok(())
}
