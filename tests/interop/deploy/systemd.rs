use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use muster_harness::{Process, binary};
use tempfile::TempDir;

use super::{PASSWORD, Workload, deploy_folder, repository, run_and_use};

/// The unit `muster@SERVER`, with its files as they are shipped.
fn unit(server: &str, state: &Path) -> Result<Workload> {
    let folder = deploy_folder().join("systemd");
    let text = fs::read_to_string(folder.join("muster@.service"))?.replace("%i", server);
    let values = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key));
    let command = values("ExecStart=/usr/local/bin/").next().context("there is no ExecStart")?;
    let mut unit = Workload {
        names: vec!["machine".into()],
        command: command.split(' ').map(String::from).collect(),
        mounts: vec![("%S".into(), state.into())],
        ..Workload::default()
    };
    for file in values("EnvironmentFile=/etc/muster/") {
        let text = fs::read_to_string(folder.join(file))?;
        let set =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.split_once('='));
        unit.variables.extend(set.map(|(key, value)| (key.into(), value.into())));
    }
    Ok(unit)
}

#[tokio::test]
async fn the_units_make_a_working_fleet() -> Result<()> {
    let state = TempDir::new()?;
    let (repository, mut units) = (repository()?, Vec::new());
    let ports = [
        ("registry", 8761),
        ("config", 8888),
        ("turbine", 8989),
        ("dashboard", 7979),
        ("gateway", 8081),
    ];
    for (server, port) in ports {
        let mut unit = unit(server, state.path())?;
        unit.variables.insert("MUSTER_PASSWORD".into(), PASSWORD.into());
        unit.variables.entry("MUSTER_GIT_URI".into()).and_modify(|uri| *uri = repository.uri());
        unit.probes.push(format!("curl -fsS http://localhost:{port}/actuator/health/readiness"));
        units.push(unit);
    }
    run_and_use(&units).await
}

#[tokio::test]
async fn a_unit_does_not_start_until_it_has_a_password() -> Result<()> {
    let state = TempDir::new()?;
    let mut command = Command::new(binary("muster-registry")?);
    command.env_clear().envs(unit("registry", state.path())?.variables);
    command.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(state.path());
    let mut registry = Process::spawn("muster-registry", command)?;
    ensure!(!registry.exited().await?.success());
    registry.logged("MUSTER_PASSWORD").await.map(drop)
}
