//! Running `muster`, and the servers that it talks to.

use std::{
    ffi::OsStr,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Process, Server, eventually, free_port, http, text_of};
use muster_net::{Dialer, Link};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_muster");

/// `muster up`. The server is its registry.
pub(crate) struct Up {
    pub(crate) server: Server,
    pub(crate) config_url: String,
}

impl Up {
    pub(crate) async fn start() -> Result<Self> {
        Self::start_with(|launch| launch).await
    }

    pub(crate) async fn start_with(adjust: impl FnOnce(Launch) -> Launch) -> Result<Self> {
        let config_port = free_port()?.to_string();
        let launch = Launch::program("muster up", PROGRAM)
            .args(["up", "--any-ports", "--data-dir", "{dir}", "--registry-port", "{port}"])
            .args(["--config-port", &config_port])
            // Nothing is behind the made-up instances, so the aggregator must not call them.
            .env("MUSTER_SERVICES", "none");
        let server = adjust(launch).start().await?;
        server.logged("Ready.").await?;
        Ok(Self { server, config_url: format!("http://127.0.0.1:{config_port}") })
    }

    /// The command, with the variables that name these servers.
    pub(crate) fn muster(&self, words: &str) -> Run {
        muster(words)
            .env("MUSTER_REGISTRY_URL", self.server.url())
            .env("MUSTER_CONFIG_URL", &self.config_url)
    }

    /// Waits until a page of the dashboard has all of these texts.
    pub(crate) async fn dashboard_shows(&self, path: &str, texts: &[&str]) -> Result<()> {
        let url = printed_url(&self.server, "dashboard").await? + path;
        eventually(&format!("{path} to show {texts:?}"), async || {
            let page = text_of(http().get(&url)).await?;
            ensure!(texts.iter().all(|text| page.contains(text)), "{page}");
            Ok(())
        })
        .await
    }

    pub(crate) fn link(&self) -> Result<Link> {
        Ok(Link::new(self.server.url().parse()?, Dialer::default()))
    }

    pub(crate) async fn register(&self, instance: Instance) -> Result<()> {
        let request = RegisterRequest { instance: Some(instance), ..Default::default() };
        RegistryClient::new(self.link()?).register(request).await?;
        Ok(())
    }
}

/// The URL that `muster up` printed for one of its servers.
pub(crate) async fn printed_url(up: &Server, name: &str) -> Result<String> {
    up.logged("Ready.").await?;
    let log = up.log();
    let line = log.lines().find_map(|line| line.strip_prefix(name)).context("no such line")?;
    Ok(line.trim().to_owned())
}

pub(crate) fn instance(service: &str, id: &str, port: u32) -> Instance {
    let (service, id, host) = (service.into(), id.into(), "127.0.0.1".into());
    Instance { service, id, host, port, ..Default::default() }
}

/// The command with these words as its arguments, and none of the caller's variables.
pub(crate) fn muster(words: &str) -> Run {
    let mut command = Command::new(PROGRAM);
    command.env_clear().args(words.split_whitespace());
    Run { command, input: Vec::new() }
}

pub(crate) struct Run {
    pub(crate) command: Command,
    input: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Printed {
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Run {
    pub(crate) fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub(crate) fn spawn(self) -> Result<Process> {
        Process::spawn("muster", self.command)
    }

    /// Runs it to its end, which must have this status.
    pub(crate) async fn exits(self, status: i32) -> Result<Printed> {
        let mut command = tokio::process::Command::from(self.command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        child.stdin.take().expect("it is piped").write_all(&self.input).await?;
        let output = child.wait_with_output().await?;
        let printed = Printed {
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        };
        ensure!(
            output.status.code() == Some(status),
            "{command:?}: {}: {printed:#?}",
            output.status
        );
        Ok(printed)
    }

    pub(crate) async fn out(self) -> Result<String> {
        Ok(self.exits(0).await?.out)
    }

    pub(crate) async fn json(self, status: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.arg("--json").exits(status).await?.out)?)
    }

    /// It must fail with this status, print nothing, and say each of `phrases`.
    pub(crate) async fn fails(self, status: i32, phrases: &[&str]) -> Result<String> {
        let Printed { out, err } = self.exits(status).await?;
        ensure!(out.is_empty(), "{out}");
        ensure!(phrases.iter().all(|phrase| err.contains(phrase)), "{err} lacks {phrases:?}");
        Ok(err)
    }
}

/// A table's lines, with one space between their cells.
pub(crate) fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
