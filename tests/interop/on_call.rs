//! Problems as Alertmanager and Prometheus get them, with the rules and the Grafana dashboard in `deploy/`.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server, eventually, json_of, text_of};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A name that breaks a label or a query unless it is escaped.
const SERVICE: &str = r#"sh"op\"#;

fn deployed(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

fn run(command: &mut Command) -> Result<()> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}; run tests/interop/install"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    Ok(())
}

async fn register(registry: &Server, lease_seconds: u32) -> Result<()> {
    let instance = json!({
        "app": SERVICE, "instanceId": "a", "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "status": "UP",
        "dataCenterInfo": { "name": "MyOwn" }, "leaseInfo": { "durationInSecs": lease_seconds },
    });
    text_of(registry.post("/eureka/apps/sh%22op%5C").json(&json!({ "instance": instance })))
        .await
        .map(drop)
}

async fn query(prometheus: &Server, expression: &str) -> Result<Vec<Value>> {
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let reply = json_of(prometheus.get(&format!("/api/v1/query?query={encoded}"))).await?;
    reply["data"]["result"].as_array().cloned().with_context(|| format!("{expression}: {reply}"))
}

#[test]
fn promtool_passes_the_rules_and_the_scrape_configuration() -> Result<()> {
    let promtool = |words: &str| {
        run(Command::new("promtool").args(words.split(' ')).current_dir(deployed("prometheus")))
    };
    promtool("test rules rules.test.yml")?;
    promtool("check config --syntax-only prometheus.yml")
}

#[tokio::test]
async fn a_service_that_dies_fires_in_alertmanager_and_prometheus_until_it_is_back() -> Result<()> {
    let folder = TempDir::new()?;
    let routing = json!({ "route": { "receiver": "nobody" }, "receivers": [{ "name": "nobody" }] });
    fs::write(folder.path().join("alertmanager.yml"), routing.to_string())?;
    let alertmanager = Launch::program("alertmanager", "prometheus-alertmanager")
        .args([
            "--web.listen-address=127.0.0.1:{port}",
            "--storage.path={dir}",
            "--cluster.listen-address=",
        ])
        .arg("--config.file")
        .arg(folder.path().join("alertmanager.yml"))
        .ready_path("/-/ready")
        .start()
        .await?;
    let registry = Launch::muster("muster-registry")?
        .env("MUSTER_ALERTS_ALERTMANAGER", alertmanager.url())
        .env("MUSTER_ALERTS_SETTLE", "0s")
        .start()
        .await?;
    let settings = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [deployed("prometheus/rules.yml")],
        "scrape_configs": [{ "job_name": "muster-registry", "static_configs": [{ "targets": [registry.addr()] }] }],
    });
    fs::write(folder.path().join("prometheus.yml"), settings.to_string())?;
    let prometheus = Launch::program("prometheus", "prometheus")
        .args([
            "--web.listen-address=127.0.0.1:{port}",
            "--storage.tsdb.path={dir}",
            "--config.file",
        ])
        .arg(folder.path().join("prometheus.yml"))
        .ready_path("/-/ready")
        .start()
        .await?;

    register(&registry, 1).await?;
    let firing = async |count: usize| {
        eventually(&format!("Alertmanager to have {count} alerts"), async || {
            let alerts = alertmanager.get_json("/api/v2/alerts").await?;
            ensure!(alerts.as_array().map(Vec::len) == Some(count), "it has {alerts}");
            Ok(alerts)
        })
        .await
    };
    let key = format!("service_down/{SERVICE}");
    let labels = json!({ "alertname": "service_down", "key": key, "severity": "critical", "service": SERVICE });
    assert_eq!(firing(1).await?[0]["labels"], labels);
    eventually("Prometheus's rule to fire", async || {
        let alerts = query(&prometheus, r#"ALERTS{alertstate="firing"}"#).await?;
        ensure!(
            matches!(&alerts[..], [alert] if alert["metric"]["key"] == key),
            "it has {alerts:?}"
        );
        Ok(())
    })
    .await?;
    assert_eq!(query(&prometheus, "muster_service_up_instances").await?[0]["value"][1], "0");

    let dashboard: Value = serde_json::from_slice(&fs::read(deployed("grafana/muster.json"))?)?;
    for panel in dashboard["panels"].as_array().context("it has no panels")? {
        let expression = panel["targets"][0]["expr"].as_str().context("a panel has no query")?;
        let expression = expression.replace("$service", ".*").replace("$__rate_interval", "1m");
        eventually(&format!("data for {}", panel["title"]), async || {
            // No aggregator runs here, so its queries need only be valid.
            let found = query(&prometheus, &expression).await?;
            ensure!(!found.is_empty() || expression.contains("muster_turbine_"), "there is none");
            Ok(())
        })
        .await?;
    }

    register(&registry, 600).await?;
    firing(0).await.map(drop)
}

#[tokio::test]
async fn another_servers_certificate_near_its_end_is_a_problem_in_the_registry() -> Result<()> {
    let folder = TempDir::new()?;
    let issue = "-f -360d openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
                 -days 365 -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem";
    run(Command::new("faketime").args(issue.split_whitespace()).current_dir(&folder))?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let _aggregator = Launch::muster("muster-turbine")?
        .args(["--registry", &registry.url()])
        .env("MUSTER_CLIENT_TLS_CERT", folder.path().join("cert.pem"))
        .env("MUSTER_CLIENT_TLS_KEY", folder.path().join("key.pem"))
        .start()
        .await?;
    eventually("a warning", async || {
        let metrics = registry.get_text("/metrics").await?;
        ensure!(
            metrics.contains(r#"/client_tls.cert",kind="certificate_ending",severity="warning""#),
            "{metrics}"
        );
        Ok(())
    })
    .await
}
