//! A real Prometheus finds its targets at the registry, and scrapes them.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{Launch, eventually};
use serde_json::json;
use tempfile::NamedTempFile;

#[tokio::test]
async fn prometheus_scrapes_what_registers_and_forgets_what_leaves() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let mut aggregator =
        Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]).start().await?;
    let settings = NamedTempFile::new()?;
    let discovery =
        json!({"url": registry.url() + "/prometheus/targets", "refresh_interval": "1s"});
    let job = json!({"job_name": "fleet", "scrape_interval": "1s", "http_sd_configs": [discovery]});
    fs::write(&settings, json!({"scrape_configs": [job]}).to_string())?;
    let prometheus = Launch::program("prometheus", "prometheus")
        .args(["--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path={dir}"])
        .arg("--config.file")
        .arg(settings.path())
        .ready_path("/-/ready")
        .start()
        .await?;
    let targets = async || {
        anyhow::Ok(prometheus.get_json("/api/v1/targets").await?["data"]["activeTargets"].take())
    };

    let target = eventually("a scrape", async || {
        let mut targets = targets().await?;
        ensure!(targets[0]["health"] == "up", "the targets are {targets}");
        Ok(targets[0].take())
    })
    .await?;
    let instance = aggregator.addr().to_string();
    assert_eq!(target["labels"], json!({"job": "muster-turbine", "instance": instance}));
    assert_eq!(
        target["discoveredLabels"]["__meta_muster_metadata_muster_server"],
        "muster-turbine"
    );

    aggregator.stop().await?;
    eventually("the target to go", async || {
        let targets = targets().await?;
        ensure!(targets == json!([]), "the targets are {targets}");
        Ok(())
    })
    .await
}
