mod app;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
pub(crate) use app::{App, record};
use muster_harness::{eventually, http};
use muster_net::{Dialer, Link};
use muster_proto::{
    registry::{Instance, RegisterRequest, registry_client::RegistryClient},
    turbine::{
        Command, CommandReport, Counts, Figures, Histogram, ReportRequest, ReportResponse,
        Reporter, View, ViewRequest, turbine_client::TurbineClient,
    },
};
use muster_sdk::{Muster, MusterBuilder, config::Config};
use muster_server_kit::{Overrides, OwnSettings, Running, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

pub(crate) fn settings<T: OwnSettings>(given: Value) -> Result<Settings<T>> {
    let mut overrides = Overrides::default();
    overrides.set("listen", "127.0.0.1:0");
    for (key, value) in given.as_object().into_iter().flatten() {
        overrides.set(key, value.clone());
    }
    Settings::from_overrides(overrides)
}

pub(crate) fn link(url: &str) -> Link {
    Link::new(url.parse().unwrap(), Dialer::default())
}

pub(crate) struct Registry {
    running: Running,
    login: &'static str,
    _data: TempDir,
}

impl Registry {
    pub(crate) async fn start() -> Result<Self> {
        Self::start_with(json!({}), "").await
    }

    /// `login` goes into its URL, as `user:password@`.
    pub(crate) async fn start_with(mut given: Value, login: &'static str) -> Result<Self> {
        let data = TempDir::new()?;
        given["data_dir"] = json!(data.path());
        let running = muster_registry::start(settings(given)?).await?;
        Ok(Self { running, login, _data: data })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{}", self.login, self.running.local_addr())
    }

    pub(crate) fn client(&self) -> RegistryClient<Link> {
        RegistryClient::new(link(&self.url()))
    }

    pub(crate) fn application(&self, name: &str) -> MusterBuilder {
        Muster::builder(name).registry(self.url()).config(Config::empty())
    }

    pub(crate) async fn list(&self, service: &str, id: &str, port: u16) -> Result<()> {
        self.list_with(service, id, port, &[]).await
    }

    pub(crate) async fn list_with(
        &self,
        service: &str,
        id: &str,
        port: u16,
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        let instance = Instance {
            service: service.into(),
            id: id.into(),
            host: "127.0.0.1".into(),
            port: port.into(),
            metadata: metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Instance::default()
        };
        let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
        self.client().register(request).await?;
        Ok(())
    }

    /// An aggregator that uses this registry, and has any further settings.
    pub(crate) async fn turbine(&self, mut given: Value) -> Result<Turbine> {
        given["registry"] = self.url().into();
        Turbine::start(given).await
    }
}

pub(crate) struct Turbine(pub(crate) Running);

impl Turbine {
    pub(crate) async fn start(given: Value) -> Result<Self> {
        Ok(Self(muster_turbine::start(settings(given)?).await?))
    }

    pub(crate) fn client(&self) -> TurbineClient<Link> {
        TurbineClient::new(link(&self.0.url().to_string()))
    }

    pub(crate) fn client_as(&self, user: &str) -> TurbineClient<Link> {
        TurbineClient::new(link(&format!("http://{user}:secret@{}", self.0.local_addr())))
    }

    pub(crate) fn get(&self, path: &str) -> reqwest::RequestBuilder {
        http().get(format!("{}{path}", self.0.url()))
    }

    /// The first view of everything that `wanted` accepts.
    pub(crate) async fn until(&self, wanted: impl Fn(&View) -> bool) -> Result<View> {
        until(self.client(), wanted).await
    }

    /// A command's figures, once it has this many successes.
    pub(crate) async fn successes(&self, command: &str, count: u64) -> Result<Figures> {
        let view = self.until(|view| successes(view, command) == Some(count)).await?;
        find(&view, command).and_then(|command| command.figures).context("no figures")
    }

    pub(crate) async fn stream(&self, query: &str) -> Result<Stream> {
        Stream::open(self.get(&format!("/turbine.stream{query}"))).await
    }
}

pub(crate) async fn until(
    mut client: TurbineClient<Link>,
    wanted: impl Fn(&View) -> bool,
) -> Result<View> {
    eventually("the view", async || {
        let request = ViewRequest { instance_limit: 100, ..ViewRequest::default() };
        let view = client.get_view(request).await?.into_inner();
        ensure!(
            wanted(&view),
            "it is {:.3000}",
            format!("{:?} {:?}", view.instances, view.commands)
        );
        Ok(view)
    })
    .await
}

pub(crate) fn find<'a>(view: &'a View, command: &str) -> Option<&'a Command> {
    view.commands.iter().find(|it| it.name == command)
}

pub(crate) fn successes(view: &View, command: &str) -> Option<u64> {
    Some(find(view, command)?.figures?.counts?.success)
}

/// A reader of `/turbine.stream`.
pub(crate) struct Stream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Stream {
    pub(crate) async fn open(request: reqwest::RequestBuilder) -> Result<Self> {
        Ok(Self { response: request.send().await?.error_for_status()?, unread: Vec::new() })
    }

    /// The records between two pings, by name.
    pub(crate) async fn round(&mut self) -> Result<HashMap<String, Value>> {
        const PING: &[u8] = b": ping\n\n";
        loop {
            let next_ping = self.unread.windows(PING.len()).skip(1).position(|it| it == PING);
            if let Some(end) = next_ping {
                let round = String::from_utf8(self.unread.drain(..=end).collect())?;
                let records = round.lines().filter_map(|line| line.strip_prefix("data: "));
                let records =
                    records.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
                let name = |record: &Value| record["name"].as_str().unwrap().to_owned();
                return Ok(records.into_iter().map(|record| (name(&record), record)).collect());
            }
            self.unread.extend(self.response.chunk().await?.context("the stream ended")?);
        }
    }
}

/// An open `Report` call.
pub(crate) struct Reporting {
    requests: mpsc::UnboundedSender<ReportRequest>,
    pub(crate) responses: Streaming<ReportResponse>,
}

impl Reporting {
    pub(crate) async fn open(
        mut client: TurbineClient<Link>,
        (service, id): (&str, &str),
        commands: Vec<CommandReport>,
    ) -> Result<Self, Status> {
        let reporter =
            Reporter { service: service.into(), instance_id: id.into(), ..Reporter::default() };
        let (requests, outbound) = mpsc::unbounded_channel();
        _ = requests.send(ReportRequest {
            reporter: Some(reporter),
            commands,
            ..Default::default()
        });
        let responses = client.report(UnboundedReceiverStream::new(outbound)).await?.into_inner();
        Ok(Self { requests, responses })
    }

    pub(crate) fn send(&self, commands: Vec<CommandReport>) {
        _ = self.requests.send(ReportRequest { commands, ..ReportRequest::default() });
    }
}

/// A command whose calls all succeeded in `millis`.
pub(crate) fn report(name: &str, calls: u32, millis: u32) -> CommandReport {
    CommandReport {
        name: name.into(),
        state: muster_proto::turbine::BreakerState::Closed.into(),
        counts: Some(Counts { success: calls.into(), ..Counts::default() }),
        window_ms: 10_000,
        latency: Some(Histogram {
            micros: vec![millis * 1000],
            counts: vec![calls],
            sum_micros: u64::from(calls) * u64::from(millis) * 1000,
        }),
        ..CommandReport::default()
    }
}
