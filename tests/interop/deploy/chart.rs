//! The Helm chart, with no cluster.

use std::process::Command;

use anyhow::Result;
use muster_harness::installed;
use serde_json::{Deserializer, Value, json};
use tempfile::TempDir;

use super::{deploy_folder, kubernetes::Cluster, output_for, repository, routes, run_and_use};

/// `helm VERB` for the chart, with the values that have no default. Further values come on its standard input.
pub(super) fn helm(verb: &str) -> Result<Command> {
    let mut helm = Command::new(installed("deploy/conda/bin/helm")?);
    helm.args([verb, "muster"]).arg(deploy_folder().join("helm"));
    helm.args(["--namespace=muster", "--set=image.prefix=images.example.com", "--values=-"]);
    Ok(helm)
}

pub(super) fn rendered(values: &Value) -> Result<Cluster> {
    objects_in(&output_for(&mut helm("template")?, &values.to_string())?)
}

fn objects_in(yaml: &str) -> Result<Cluster> {
    // Of the commands that need no cluster, `annotate` is one that prints JSON.
    let mut kubectl = Command::new(installed("deploy/conda/bin/kubectl")?);
    kubectl.args(["annotate", "--local", "--output=json", "read=yes", "--filename=-"]);
    let printed = output_for(&mut kubectl, yaml)?;
    Ok(Cluster { objects: Deserializer::from_str(&printed).into_iter().collect::<Result<_, _>>()? })
}

/// Values that give the config server a repository, and the gateway a route.
pub(super) fn serving(uri: &str) -> Result<Value> {
    Ok(json!({"config": {"settings": {"git": {"uri": uri}}}, "gateway": {"routes": routes()?}}))
}

#[tokio::test]
async fn the_chart_makes_a_working_fleet() -> Result<()> {
    let (repository, volumes) = (repository()?, TempDir::new()?);
    run_and_use(&rendered(&serving(&repository.uri())?)?.pods(volumes.path())?).await
}

#[test]
fn only_settings_that_are_read_at_the_start_replace_pods() -> Result<()> {
    let pod = |settings: Value| -> Result<Value> {
        let chart =
            rendered(&json!({"common": {"settings": settings}, "config": {"replicas": 0}}))?;
        Ok(chart.named("StatefulSet", "registry")?["spec"]["template"].clone())
    };
    let plain = pod(json!({}))?;
    assert_eq!(
        plain,
        pod(json!({"users": [{"name": "ann"}], "oidc": {"groups": [{"name": "sre"}]}}))?
    );
    assert_ne!(plain, pod(json!({"alerts": {"settle": "1m"}}))?);
    Ok(())
}

#[test]
fn values_that_cannot_work_are_refused_with_their_cause() {
    let registry = |values: Value| json!({"config": {"replicas": 0}, "registry": values});
    for (values, cause) in [
        (json!({}), "config.settings.git.uri"),
        (registry(json!({"replica": 2})), "'replica' not allowed"),
        (registry(json!({"dns": {"enabled": true}})), "a user called `anonymous`"),
        (registry(json!({"settings": {"journal": {"max_mib": 600}}})), "journal of 600 MiB"),
        (registry(json!({"settings": {"listen": "9000"}})), "decides the setting `listen`"),
        (registry(json!({"settings": {"tls": {"client_ca": "ca.crt"}}})), "client_ca_optional"),
    ] {
        let error = rendered(&values).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(cause), "{values}: {error}");
    }
}
