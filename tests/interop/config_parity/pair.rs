//! Both servers, and what is asked of them.

use std::fs;

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Launch, Server, binary,
    spring::{self, Jvm},
};
use reqwest::header::ACCEPT;
use serde_json::Value;
use tempfile::TempDir;

use super::reply::Reply;

const WITH_ORIGINS: &str = "application/vnd.spring-cloud.config-server.v2+json";
const DIFFERENCES_SHOWN: usize = 40;

#[derive(Clone, Debug)]
pub(super) struct Request {
    path: String,
    accept: Option<String>,
    token: Option<&'static str>,
    /// Whether the order of the reply's lines does not count.
    is_unordered: bool,
}

impl Request {
    pub(super) fn get(path: &str) -> Self {
        Self { path: path.into(), accept: None, token: None, is_unordered: false }
    }

    pub(super) fn accept(self, media_type: &str) -> Self {
        Self { accept: Some(media_type.into()), ..self }
    }

    pub(super) fn token(self, token: &'static str) -> Self {
        Self { token: Some(token), ..self }
    }

    pub(super) fn with_views_in_any_order(self) -> Self {
        Self { is_unordered: self.path.contains('.'), ..self }
    }

    /// Every way to read one environment: plain, with origins, and as each merged view.
    pub(super) fn environment(application: &str, profiles: &str, label: Option<&str>) -> Vec<Self> {
        let label = label.map(|label| format!("/{label}")).unwrap_or_default();
        let plain = Self::get(&format!("/{application}/{profiles}{label}"));
        let views = ["properties", "yml", "json", "properties?resolvePlaceholders=false"]
            .map(|view| Self::get(&format!("{label}/{application}-{profiles}.{view}")));
        [plain.clone(), plain.accept(WITH_ORIGINS)].into_iter().chain(views).collect()
    }

    async fn send(&self, server: &Server) -> Result<Reply> {
        let mut request = server.get(&self.path);
        if let Some(media_type) = &self.accept {
            request = request.header(ACCEPT, media_type);
        }
        if let Some(token) = self.token {
            request = request.header("x-config-token", token);
        }
        let reply = Reply::read(request.send().await?).await?;
        Ok(if self.is_unordered { reply.sorted() } else { reply })
    }
}

#[derive(Debug)]
pub(super) struct Pair {
    pub(super) spring: Server,
    pub(super) muster: Server,
    _settings: TempDir,
}

impl Pair {
    /// Starts both from the same `application.yml`.
    pub(super) async fn start(settings: &str) -> Result<Self> {
        Self::beside(spring::java("config-server", Jvm::QuickStart)?, settings).await
    }

    /// The same for settings that name Vault or a database.
    pub(super) async fn with_stores(settings: &str) -> Result<Self> {
        Self::beside(spring::config_server_with_stores(Jvm::QuickStart)?, settings).await
    }

    async fn beside(spring: Launch, settings: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("application.yml");
        fs::write(&file, settings)?;
        let spring = spring
            .arg(format!("--spring.config.additional-location=file:{}", file.display()))
            .arg("--logging.level.root=error");
        let muster = Launch::muster("muster-config")?.arg("--spring-config").arg(&file);
        let muster = muster.env("EUREKA_CLIENT_ENABLED", "false");
        let (spring, muster) = tokio::try_join!(spring.start(), muster.start())?;
        Ok(Self { spring, muster, _settings: folder })
    }

    /// Spring's reply and Muster's.
    pub(super) async fn ask(&self, request: &Request) -> Result<(Reply, Reply)> {
        tokio::try_join!(request.send(&self.spring), request.send(&self.muster))
    }

    /// The exit status and JSON of `muster config compare`, with Spring's as the old server.
    pub(super) async fn compare_command(&self, args: &[&str]) -> Result<(Option<i32>, Value)> {
        let mut command = tokio::process::Command::new(binary("muster")?);
        command.env_clear().args([
            "config",
            "compare",
            "--json",
            "--timeout=1m",
            &self.spring.url(),
        ]);
        let output = command.args(args).args(["--config-url", &self.muster.url()]).output().await?;
        let json = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
        Ok((output.status.code(), json))
    }

    /// Fails with a list of the requests that were answered differently.
    pub(super) async fn agree_on(
        &self,
        requests: impl IntoIterator<Item = &Request>,
    ) -> Result<()> {
        let (mut asked, mut served, mut differences) = (0, 0, Vec::new());
        for request in requests {
            let (spring, muster) = self.ask(request).await?;
            asked += 1;
            served += usize::from(spring.status.is_success());
            if let Some(difference) = spring.difference_from(&muster) {
                differences.push(format!("{request:?}\n{difference}"));
            }
        }
        ensure!(
            differences.is_empty(),
            "{} of {asked} replies differ:\n\n{}",
            differences.len(),
            differences[..differences.len().min(DIFFERENCES_SHOWN)].join("\n\n")
        );
        // Two servers that refuse everything would agree too.
        ensure!(served * 2 > asked, "Spring served only {served} of {asked} requests");
        println!("the servers agree on {asked} requests, of which they served {served}");
        Ok(())
    }
}
