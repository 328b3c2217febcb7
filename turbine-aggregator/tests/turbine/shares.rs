//! One service or reporter cannot spend what all share.

use std::{net::TcpListener, time::Duration};

use anyhow::{Result, ensure};
use muster_harness::{Launch, eventually};
use muster_proto::turbine::{CommandReport, turbine_client::TurbineClient};
use serde_json::json;
use tokio::time::sleep;
use tonic::Code;

use crate::support::{App, Registry, Reporting, Turbine, link, record, report, successes, until};

#[tokio::test]
async fn a_service_whose_instances_hang_leaves_descriptors_for_the_others() -> Result<()> {
    const OPEN_FILES: u64 = 200;
    let registry = Registry::start().await?;
    let turbine = Launch::program("muster-turbine", "sh")
        .args(["-c", &format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#)])
        .arg(env!("CARGO_BIN_EXE_muster-turbine"))
        .args(["--listen", "127.0.0.1:{port}", "--registry", &registry.url()])
        .start()
        .await?;
    let mut never_accepting = Vec::new();
    for number in 0..OPEN_FILES + 50 {
        let socket = TcpListener::bind("127.0.0.1:0")?;
        registry.list("hung", &number.to_string(), socket.local_addr()?.port()).await?;
        never_accepting.push(socket);
    }
    let most = eventually("the hung instances to be called", async || {
        ensure!(turbine.descriptors()? >= OPEN_FILES / 2);
        sleep(Duration::from_secs(1)).await;
        turbine.descriptors()
    });
    assert!(most.await? < OPEN_FILES * 3 / 4, "{:?}", turbine.descriptors());

    let app = App::hystrix(&[record("pay", 5, 1)]).await?;
    registry.list("shop", "a", app.port).await?;
    let client = TurbineClient::new(link(&turbine.url()));
    let view = until(client, |view| successes(view, "pay") == Some(5)).await?;
    assert!(format!("{:?}", view.instances).contains("its service has 100 connections"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reporter_with_ever_new_ids_is_held_to_its_share_of_memory() -> Result<()> {
    let app = App::hystrix(&[record("pay", 5, 1)]).await?;
    let turbine =
        Turbine::start(json!({ "sources": [{ "service": "shop", "url": app.url() }] })).await?;
    // Each instance's figures take about 2 MB.
    let command =
        |at| CommandReport { callee: "x".repeat(500), ..report(&format!("{at:0500}"), 1, 1) };
    let large = Vec::from_iter((0..1000).map(command));
    let (client, mut streams) = (turbine.client(), Vec::new());
    let refusal = loop {
        assert!(streams.len() < 250, "it has taken over 300 MB");
        let id = streams.len().to_string();
        match Reporting::open(client.clone(), ("noisy", &id), large.clone()).await {
            Ok(stream) => streams.push(stream),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal:?}");
    assert!(refusal.message().contains("256 MiB") && streams.len() > 60, "{refusal:?}");
    turbine.successes("pay", 5).await.map(drop)
}
