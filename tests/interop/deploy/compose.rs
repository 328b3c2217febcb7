use std::process::Command;

use anyhow::{Context, Result};
use muster_harness::installed;
use serde_json::Value;
use tempfile::TempDir;

use super::{PASSWORD, deploy_folder, image, items, output_of, pairs, run_and_use, text};

#[tokio::test]
async fn the_compose_file_makes_a_working_fleet() -> Result<()> {
    let mut compose = Command::new(installed("deploy/conda/bin/docker-compose")?.canonicalize()?);
    compose.current_dir(deploy_folder().join("compose")).args(["config", "--format", "json"]);
    compose.env_remove("MUSTER_USER").env("MUSTER_PASSWORD", PASSWORD);
    let model: Value = serde_json::from_str(&output_of(&mut compose)?)?;

    let volumes = TempDir::new()?;
    let mut services: Vec<_> =
        model["services"].as_object().context("no services")?.iter().collect();
    services.sort_by_key(|(_, service)| service["depends_on"].is_object());
    let mut containers = Vec::new();
    for (name, service) in services {
        let mut container =
            image::container(&text(&service["build"]["target"]), &service["command"])?;
        container.names.push(name.clone());
        container.variables.extend(pairs(&service["environment"]));
        container.probes.push(text(&service["healthcheck"]["test"][1]));
        for volume in items(&service["volumes"]) {
            // A bind mount's source is an absolute path, which `join` keeps as it is.
            let folder = volumes.path().join(text(&volume["source"]));
            container.mounts.push((text(&volume["target"]), folder));
        }
        container.seal();
        containers.push(container);
    }
    run_and_use(&containers).await
}
