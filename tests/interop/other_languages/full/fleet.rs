//! Programs under `muster run`, and gRPC clients in each language.

use std::{collections::BTreeMap, ffi::OsStr, fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use muster_harness::{Launch, Process, Server, binary, eventually, installed};
use tempfile::NamedTempFile;

pub(super) const LANGUAGES: [&str; 4] = ["go", "python", "java", "node"];

pub(super) fn program(path: &str) -> Result<PathBuf> {
    installed(&format!("xds/{path}"))
}

/// Runs `command` as an instance of `service`. `{port}` stands for its port.
pub(super) fn run(
    registry: &str,
    service: &str,
    flags: &[&str],
    command: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<Server> {
    let launch = Launch::program(service, binary("muster")?).env("MUSTER_REGISTRY_URL", registry);
    let launch = launch.args(["run", service, "--port", "{port}"]);
    launch.args(flags).arg("--").args(command).spawn()
}

/// An instance of `stock` that is listed as up.
pub(super) async fn stock(registry: &Server, flags: &[&str], mode: &[&str]) -> Result<Server> {
    let backend = program("bin/backend")?;
    let command =
        [backend.as_os_str(), "{port}".as_ref()].into_iter().chain(mode.iter().map(OsStr::new));
    let instance = run(&registry.url(), "stock", flags, command)?;
    until_listed(registry, &instance).await?;
    Ok(instance)
}

/// It asks as Prometheus does, since a drain would wait for a caller of the Eureka API.
pub(super) async fn until_listed(registry: &Server, instance: &Server) -> Result<()> {
    eventually("the instance to be up", async || {
        let groups = registry.get_json("/prometheus/targets").await?;
        let is_up = |group: &serde_json::Value| {
            group["targets"][0] == instance.addr().to_string()
                && group["labels"]["__meta_muster_status"] == "UP"
        };
        ensure!(groups.as_array().into_iter().flatten().any(is_up), "{groups}");
        Ok(())
    })
    .await
}

/// Calls one method of one service a hundred times a second.
pub(super) struct Client {
    pub(super) process: Process,
    _bootstrap: NamedTempFile,
}

impl Client {
    /// `flags` are those of `muster xds-bootstrap`. The client's service is its language.
    pub(super) fn start(
        language: &str,
        flags: &[&str],
        service: &str,
        method: &str,
    ) -> Result<Self> {
        let printed = Command::new(binary("muster")?)
            .args(["xds-bootstrap", language])
            .args(flags)
            .output()?;
        ensure!(printed.status.success(), "{printed:?}");
        let bootstrap = NamedTempFile::new()?;
        fs::write(&bootstrap, printed.stdout)?;
        let words = match language {
            "go" => vec![program("bin/client")?],
            "python" => vec![program("venv/bin/python")?, program("client.py")?],
            "node" => vec!["node".into(), program("client.js")?],
            _ => {
                let classes =
                    format!("{0}/classes:{0}/dependency/*", program("java/target")?.display());
                let flags = [
                    "java",
                    "-XX:TieredStopAtLevel=1",
                    "-XX:+UseSerialGC",
                    "-cp",
                    &classes,
                    "Client",
                ];
                flags.map(PathBuf::from).into()
            }
        };
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args([format!("xds:///{service}"), format!("/test.Stock/{method}")]);
        command.env("GRPC_XDS_BOOTSTRAP", bootstrap.path());
        Ok(Self {
            process: Process::spawn(format!("the {language} client"), command)?,
            _bootstrap: bootstrap,
        })
    }

    pub(super) fn in_each_language(
        flags: &[&str],
        service: &str,
        method: &str,
    ) -> Result<Vec<Self>> {
        LANGUAGES.iter().map(|language| Self::start(language, flags, service, method)).collect()
    }

    /// How each call so far has ended: `ok PORT`, or `failed CODE` and the details.
    pub(super) fn calls(&self) -> Vec<String> {
        let is_call = |line: &&str| line.starts_with("ok ") || line.starts_with("failed ");
        self.process.log().lines().filter(is_call).map(String::from).collect()
    }

    pub(super) fn failures(&self) -> Vec<String> {
        self.calls().into_iter().filter(|call| call.starts_with("failed")).collect()
    }

    /// Waits until the answers to the last `count` calls, counted by port, satisfy `check`. A failure is port 0.
    pub(super) async fn until(
        &self,
        count: usize,
        check: impl Fn(&BTreeMap<u16, usize>) -> bool,
    ) -> Result<()> {
        eventually(&format!("the calls of {} to be right", self.process.name()), async || {
            let (calls, mut ports) = (self.calls(), BTreeMap::new());
            for call in calls.iter().rev().take(count) {
                *ports.entry(call[3..].parse().unwrap_or(0)).or_default() += 1;
            }
            ensure!(
                calls.len() >= count && check(&ports),
                "they went to {ports:?}; the last was {:?}",
                calls.last()
            );
            Ok(())
        })
        .await
    }

    pub(super) async fn reaches(&self, instance: &Server) -> Result<()> {
        self.until(10, |ports| ports.contains_key(&instance.port())).await
    }
}
