//! The limits on a fleet's size, at their defaults.

use std::{
    collections::HashSet,
    fs,
    net::Ipv4Addr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{Json, Router, http::StatusCode, routing::post};
use futures_util::{FutureExt, StreamExt, stream};
use muster_harness::{Launch, eventually, text_of};
use muster_net::Link;
use muster_proto::{
    config::{self, Selector, Subscribe, config_client::ConfigClient, watch_request::Request},
    registry::{Instance, RegisterRequest, registry_client::RegistryClient},
    turbine::{ReportRequest, Reporter, turbine_client::TurbineClient},
};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::{io::AsyncReadExt, net::TcpSocket, time::sleep};

use crate::{
    KIB, MIB,
    caps::Capped,
    config::on_a_folder,
    crowd::{Crowd, each},
    events::subscribe,
    listener::ask_for_health,
    registry::{instance, watch},
    requests::{http2, link, serve},
};

const RATE_LIMITED: &str = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Path=/ready]}
- uri: no://op
  predicates: [Path=/]
  filters:
  - name: RequestRateLimiter
    args:
      key-resolver: header:key
      redis-rate-limiter: {replenishRate: 1, requestedTokens: 3600, burstCapacity: 36000}
";

limits! {
    #[ignore = "needs a release build"]
    connections: node_for_most_connections(), most_connections(), "closed" => async |node, count| {
        node.with.members.resize(count, async |number| {
            // One address has too few ports.
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::new(127, 0, 0, 1 + (number / 5000) as u8), 0).into())?;
            let mut connection = socket.connect(node.addr()).await?;
            ask_for_health(&mut connection).await.context("it was closed")?;
            Ok(connection)
        }).await?;
        // The connection past the limit is closed, or an idle one in its place.
        let mut members = node.with.members.all().await;
        for mut connection in std::mem::take(&mut *members) {
            let mut unread = [0; KIB];
            while let Some(read) = connection.read(&mut unread).now_or_never() {
                ensure!(read.is_ok_and(|length| length > 0), "it was closed");
            }
            // A task that never yields is told after a while that no socket is ready.
            tokio::task::yield_now().await;
            members.push(connection);
        }
        Ok(())
    };
    #[ignore = "needs a release build"]
    instances: crowded(registry()?, 512), 1_000_000, "capacity.instances" => async |node, count| {
        node.with.members.resize(count, async |number| register(node.link(number)?, number, 8080).await).await
    };
    #[ignore = "needs a release build"]
    registry_watchers: crowded(registry()?, 1024), 100_000, "capacity.watchers" => async |node, count| {
        node.with.members.resize(count, async |number| watch(node.link(number)?, "shop".into(), 1).await).await
    };
    #[ignore = "needs a release build"]
    subscribers: crowded(registry()?, 1024), 100_000, "capacity.subscribers" => async |node, count| {
        node.with.members.resize(count, async |number| {
            subscribe(node.link(number)?, vec!["sale".into()], vec![number.to_string()]).await
        }).await
    };
    #[ignore = "needs a release build"]
    config_watchers: config_server(), 100_000, "100000 watchers" => async |config, count| {
        config.with.members.resize(count, async |number| {
            let selector = Some(Selector { application: service(number), ..Selector::default() });
            let request = Some(Request::Subscribe(Subscribe { selector, ..Subscribe::default() }));
            let requests = stream::iter([config::WatchRequest { request }]);
            let mut replies = ConfigClient::new(config.link(number)?).watch(requests).await?.into_inner();
            replies.message().await?.context("the watch ended")?;
            Ok(replies)
        }).await
    };
    #[ignore = "needs a release build"]
    reporters: crowded(Launch::muster("muster-turbine")?, 1024), 100_000, "100000 instances" => async |turbine, count| {
        turbine.with.members.resize(count, async |number| {
            let reporter = Reporter { service: service(number), instance_id: number.to_string(), ..Reporter::default() };
            let report = ReportRequest { reporter: Some(reporter), ..ReportRequest::default() };
            let reports = stream::iter([report]).chain(stream::pending());
            Ok(TurbineClient::new(turbine.link(number)?).report(reports).await?)
        }).await
    };
    #[ignore = "needs a release build"]
    rate_limit_keys: gateway(), 1_000_000, "429" => async |gateway, count| {
        let client = http2()?;
        gateway.with.members.resize(count, async |key| {
            text_of(client.get(gateway.url()).header("key", key)).await.map(drop)
        }).await
    };
    #[ignore = "needs a release build"]
    news_for_an_absent_eureka_server: node_with_eureka(), 200_000, "it heard of 200000" => async |node, count| {
        let (heard, port) = (&node.with.other, fastrand::u16(1..));
        *heard.lock() = None;
        each(0..count, async |number| register(node.link(number)?, number, port).await).await?;
        *heard.lock() = Some(HashSet::new());
        let heard_of = || heard.lock().as_ref().map_or(0, HashSet::len);
        eventually("the news to end", async || {
            let before = heard_of();
            sleep(Duration::from_secs(1)).await;
            ensure!(before > 0 && heard_of() == before, "it has heard of {before}");
            Ok(())
        }).await?;
        ensure!(heard_of() == count, "it heard of {}", heard_of());
        Ok(())
    };
}

/// A server's clients, and whatever else it needs.
struct Clients<M, T> {
    members: Crowd<M>,
    links: Vec<OnceLock<Link>>,
    other: T,
}

type Crowded<M, T = ()> = Capped<Clients<M, T>>;

impl<M, T> Crowded<M, T> {
    /// Members share connections, since few machines allow a descriptor for each.
    fn link(&self, member: usize) -> Result<Link> {
        let shared = &self.with.links[member / 1000 % self.with.links.len()];
        let link = shared.get().cloned().map_or_else(|| link(self), Ok)?;
        Ok(shared.get_or_init(|| link).clone())
    }
}

async fn crowded<M>(launch: Launch, max_mib: usize) -> Result<Crowded<M>> {
    crowded_with(launch, max_mib, ()).await
}

async fn crowded_with<M, T>(launch: Launch, max_mib: usize, other: T) -> Result<Crowded<M, T>> {
    let clients = Clients { members: Crowd::new(), links: vec![OnceLock::new(); 100], other };
    Capped::start_within(max_mib * MIB, launch, clients).await
}

fn registry() -> Result<Launch> {
    Launch::muster("muster-registry")
}

/// The default, or as near to it as this machine's limit on open files allows.
fn most_connections() -> usize {
    getrlimit(Resource::Nofile)
        .maximum
        .map_or(usize::MAX, |files| files as usize - 500)
        .min(200_000)
}

async fn node_for_most_connections<M>() -> Result<Crowded<M>> {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;
    // The harness keeps one open.
    let limit = (most_connections() + 1).to_string();
    let launch = registry()?.env("MUSTER_LIMITS_MAX_CONNECTIONS", limit);
    crowded(launch, 64 + most_connections() * 32 * KIB / MIB).await
}

async fn config_server<M>() -> Result<Crowded<M, TempDir>> {
    let (launch, folder) = on_a_folder()?;
    crowded_with(launch, 1024, folder).await
}

async fn gateway() -> Result<Crowded<(), NamedTempFile>> {
    let file = NamedTempFile::with_suffix(".yml")?;
    fs::write(&file, RATE_LIMITED)?;
    let launch = Launch::muster("muster-gateway")?.arg("--routes").arg(file.path());
    crowded_with(launch.ready_path("/ready"), 256, file).await
}

/// The ids that a stand-in for Eureka has had registered with it, or `None` while it is absent.
type Heard = Arc<Mutex<Option<HashSet<String>>>>;

async fn node_with_eureka() -> Result<Crowded<(), Heard>> {
    let heard = Heard::new(Mutex::new(Some(HashSet::new())));
    let notes = heard.clone();
    let take_batch = async move |Json(batch): Json<Value>| {
        let mut notes = notes.lock();
        let ids = notes.as_mut().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        let items = batch["replicationList"].as_array().into_iter().flatten();
        ids.extend(items.filter(|it| it["action"] == "Register").map(|it| it["id"].to_string()));
        Ok::<_, StatusCode>(Json(json!({})))
    };
    let routes = Router::new().route("/eureka/peerreplication/batch/", post(take_batch));
    let no_instances = async || Json(json!({ "applications": { "application": [] } }));
    let url = format!("http://127.0.0.1:{}/eureka/", serve(routes.fallback(no_instances)).await?);
    let node = crowded_with(registry()?.args(["--eureka-peers", &url]), 512, heard).await?;
    node.logged("copied an Eureka server's registry").await?;
    Ok(node)
}

fn service(member: usize) -> String {
    format!("service-{}", member % 1000)
}

async fn register(link: Link, number: usize, port: u16) -> Result<()> {
    let instance =
        Instance { service: service(number), port: port.into(), ..instance(&number.to_string()) };
    let lease = Some(Duration::from_secs(3600).try_into()?);
    let request = RegisterRequest { instance: Some(instance), lease, last_stamp: None };
    RegistryClient::new(link).register(request).await?;
    Ok(())
}
