//! Starts the server, and reads its answers.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use muster_harness::{GitDaemon, GitRepo, Launch, PATIENCE, Proxy, Server};
use muster_net::{Dialer, Link};
use muster_proto::config::{
    Environment, Outcome, Selector, Subscribe, WatchRequest, WatchResponse,
    config_client::ConfigClient, config_insight_client::ConfigInsightClient,
    watch_request::Request, watch_response::Response,
};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

/// `hello`, as Spring encrypts it with the key `muster`.
pub(crate) const HELLO: &str =
    "{cipher}000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

pub(crate) fn launch() -> Result<Launch> {
    Ok(Launch::muster("muster-config")?.ready_path("/actuator/health/liveness"))
}

/// A server and the settings file that it was started with.
pub(crate) struct Config {
    pub(crate) server: Server,
    _settings: TempDir,
}

impl Config {
    pub(crate) fn spawn(settings: Value) -> Result<Self> {
        let folder = folder([("settings.yml", settings.to_string())])?;
        let server = launch()?.arg("--settings").arg(folder.path().join("settings.yml")).spawn()?;
        Ok(Self { server, _settings: folder })
    }

    pub(crate) async fn start(settings: Value) -> Result<Self> {
        let mut config = Self::spawn(settings)?;
        config.server.ready().await?;
        Ok(config)
    }

    pub(crate) async fn of(uri: &str) -> Result<Self> {
        Self::start(json!({ "git": { "uri": uri } })).await
    }

    /// What it says when it refuses to start.
    pub(crate) async fn refusal(settings: Value) -> Result<String> {
        let mut config = Self::spawn(settings)?;
        assert_eq!(config.server.exited().await?.code(), Some(1));
        Ok(config.server.log())
    }

    pub(crate) async fn get(&self, path: &str) -> Result<(u16, String)> {
        answer(self.server.get(path)).await
    }

    pub(crate) async fn status(&self, path: &str) -> Result<u16> {
        Ok(self.get(path).await?.0)
    }

    /// The winning value of `key`.
    pub(crate) async fn value(&self, path: &str, key: &str) -> Result<Value> {
        Ok(value(&self.server.get_json(path).await?, key))
    }

    pub(crate) async fn health(&self) -> Result<Value> {
        let (_, health) = self.get("/actuator/health").await?;
        Ok(serde_json::from_str::<Value>(&health)?["components"]["config"]["details"].take())
    }

    pub(crate) fn link(&self, login: &str) -> Result<Link> {
        Ok(Link::new(format!("http://{login}{}", self.server.addr()).parse()?, Dialer::default()))
    }

    pub(crate) fn insight(&self) -> Result<ConfigInsightClient<Link>> {
        Ok(ConfigInsightClient::new(self.link("")?))
    }

    /// A watch that has had its first environment.
    pub(crate) async fn watch(&self, application: &str) -> Result<(Watch, Environment)> {
        let mut watch = Watch::open(self.link("")?, subscription(application)).await?;
        let first = watch.environment().await?;
        Ok((watch, first))
    }
}

pub(crate) async fn answer(request: RequestBuilder) -> Result<(u16, String)> {
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

pub(crate) fn value(environment: &Value, key: &str) -> Value {
    let sources = environment["propertySources"].as_array().into_iter().flatten();
    sources.filter_map(|source| source["source"].get(key)).next().cloned().unwrap_or_default()
}

pub(crate) fn folder(
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
) -> Result<TempDir> {
    let folder = TempDir::new()?;
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().context("no parent")?)?;
        fs::write(path, content)?;
    }
    Ok(folder)
}

/// A repository behind `git daemon` and a link that can be cut.
pub(crate) struct Remote {
    pub(crate) repo: GitRepo,
    pub(crate) link: Proxy,
    _daemon: GitDaemon,
}

impl Remote {
    pub(crate) async fn with_files(files: &[(&str, &str)]) -> Result<Self> {
        let repo = GitRepo::with_files(files.iter().copied())?;
        let daemon = repo.serve().await?;
        Ok(Self { repo, link: Proxy::to(daemon.addr()).await?, _daemon: daemon })
    }

    pub(crate) fn uri(&self) -> String {
        format!("git://{}/config", self.link.addr())
    }

    /// The repository's two URIs: as a remote, and read in place.
    pub(crate) fn both_uris(&self) -> [String; 2] {
        [self.uri(), self.repo.uri()]
    }
}

pub(crate) fn selector(application: &str) -> Option<Selector> {
    Some(Selector { application: application.into(), ..Selector::default() })
}

pub(crate) fn subscription(application: &str) -> Subscribe {
    Subscribe {
        selector: selector(application),
        instance: format!("{application}-1"),
        ..Subscribe::default()
    }
}

pub(crate) fn text<'a>(environment: &'a Environment, key: &str) -> &'a str {
    let mut properties = environment.sources.iter().flat_map(|source| &source.properties);
    properties.find(|property| property.key == key).map_or("(absent)", |property| &property.text)
}

#[derive(Debug)]
pub(crate) struct Watch {
    requests: mpsc::UnboundedSender<WatchRequest>,
    responses: Streaming<WatchResponse>,
}

impl Watch {
    pub(crate) async fn open(link: Link, subscribe: Subscribe) -> Result<Self, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests
            .send(WatchRequest { request: Some(Request::Subscribe(subscribe)) })
            .expect("it is open");
        let responses =
            ConfigClient::new(link).watch(UnboundedReceiverStream::new(outgoing)).await?;
        Ok(Self { requests, responses: responses.into_inner() })
    }

    pub(crate) async fn next(&mut self) -> Result<Response> {
        let message = timeout(PATIENCE, self.responses.message()).await??;
        message.and_then(|message| message.response).context("the watch ended")
    }

    pub(crate) async fn environment(&mut self) -> Result<Environment> {
        match self.next().await? {
            Response::Environment(environment) => Ok(environment),
            other => bail!("expected an environment, got {other:?}"),
        }
    }

    pub(crate) fn answer(&self, version: &str, rejection: Option<&str>) -> Result<()> {
        let (version, rejection) = (version.into(), rejection.map(Into::into));
        self.send(Outcome { version, rejection, restart_keys: Vec::new() })
    }

    pub(crate) fn send(&self, outcome: Outcome) -> Result<()> {
        Ok(self.requests.send(WatchRequest { request: Some(Request::Outcome(outcome)) })?)
    }
}
