//! The Python and JavaScript Eureka clients, and Prometheus, against the registry.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, Signal, eventually, installed};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

async fn registry() -> Result<Server> {
    Launch::muster("muster-registry")?.start().await
}

fn python(name: &str, registry: &Server) -> Result<Launch> {
    let launch = Launch::program(name, installed("python/venv/bin/python")?);
    Ok(service(launch.arg(installed("python/app.py")?), name, registry))
}

fn node(name: &str, registry: &Server) -> Result<Launch> {
    Ok(service(Launch::program(name, "node").arg(installed("node/app.js")?), name, registry))
}

fn service(script: Launch, name: &str, registry: &Server) -> Launch {
    script.args([name, "{port}", &format!("{}/eureka", registry.url())]).ready_path("/hello")
}

/// Waits until `client` lists exactly `expected` under `name`, and returns that list.
async fn sees(client: &Server, name: &str, expected: &[&Server]) -> Result<Vec<Value>> {
    eventually(&format!("{} to list {name}", client.name()), async || {
        let listed: Vec<Value> =
            serde_json::from_value(client.get_json(&format!("/instances/{name}")).await?)?;
        let has = |server: &&Server| listed.iter().any(|it| it["port"] == server.port());
        ensure!(listed.len() == expected.len() && expected.iter().all(has), "it lists {listed:?}");
        Ok(listed)
    })
    .await
}

#[tokio::test]
async fn python_and_javascript_services_call_each_other_by_name() -> Result<()> {
    let registry = registry().await?;
    let snake = python("snake", &registry)?.start().await?;
    let script = node("script", &registry)?.start().await?;

    assert_eq!(sees(&snake, "script", &[&script]).await?[0]["metadata"]["language"], "javascript");
    assert_eq!(sees(&script, "snake", &[&snake]).await?[0]["metadata"]["language"], "python");
    assert_eq!(snake.get_text("/call/script").await?, "Hello from script");
    assert_eq!(script.get_text("/call/snake").await?, "Hello from snake");
    Ok(())
}

#[tokio::test]
async fn clients_follow_instances_that_come_and_go() -> Result<()> {
    let registry = registry().await?;
    let watchers = [
        python("python-watcher", &registry)?.start().await?,
        node("full-watcher", &registry)?.start().await?,
        node("delta-watcher", &registry)?.env("USE_DELTA", "true").start().await?,
    ];
    let stays = node("worker", &registry)?.start().await?;
    for launch in [python, node] {
        let mut leaves = launch("worker", &registry)?.start().await?;
        for watcher in &watchers {
            sees(watcher, "worker", &[&stays, &leaves]).await?;
        }
        leaves.signal(Signal::INT)?;
        assert!(leaves.exited().await?.success());
        let listing = registry.get_json("/eureka/apps/worker").await?;
        assert_eq!(listing["application"]["instance"].as_array().map(Vec::len), Some(1));
        for watcher in &watchers {
            sees(watcher, "worker", &[&stays]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn clients_register_again_with_a_registry_that_lost_everything() -> Result<()> {
    // Python's client learns of a new service only from a full list, which it is refused during the refill.
    let mut registry =
        Launch::muster("muster-registry")?.env("MUSTER_LEASES_REFILL", "8s").start().await?;
    let snake = python("snake", &registry)?.start().await?;
    let script = node("script", &registry)?.start().await?;

    registry.kill()?;
    registry.wipe_dir()?;
    registry.restart().await?;

    let newcomer = node("newcomer", &registry)?.start().await?;
    for (name, client) in [("snake", &snake), ("script", &script)] {
        sees(&newcomer, name, &[client]).await?;
        sees(client, "newcomer", &[&newcomer]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn prometheus_discovers_its_targets_with_their_metadata() -> Result<()> {
    let registry = registry().await?;
    let snake = python("snake", &registry)?.start().await?;
    let settings = NamedTempFile::new()?;
    let discovery = json!({"server": registry.url() + "/eureka", "refresh_interval": "1s"});
    let job = json!({"job_name": "fleet", "eureka_sd_configs": [discovery]});
    fs::write(&settings, json!({"scrape_configs": [job]}).to_string())?;
    let prometheus = Launch::program("prometheus", "prometheus")
        .args(["--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path={dir}"])
        .arg("--config.file")
        .arg(settings.path())
        .ready_path("/-/ready")
        .start()
        .await?;

    let labels = eventually("Prometheus to find a target", async || {
        let reply = prometheus.get_json("/api/v1/targets").await?;
        let targets = &reply["data"]["activeTargets"];
        ensure!(targets.as_array().map(Vec::len) == Some(1), "it has {targets}");
        Ok(targets[0]["discoveredLabels"].clone())
    })
    .await?;
    assert_eq!(labels["__address__"], snake.addr().to_string());
    assert_eq!(labels["__meta_eureka_app_name"], "SNAKE");
    assert_eq!(labels["__meta_eureka_app_instance_status"], "UP");
    assert_eq!(labels["__meta_eureka_app_instance_port_enabled"], "true");
    assert_eq!(labels["__meta_eureka_app_instance_datacenterinfo_name"], "MyOwn");
    assert_eq!(labels["__meta_eureka_app_instance_metadata_language"], "python");
    Ok(())
}
