//! The dashboard with a large fleet: its Fleet page in Chromium while that keeps changing, and how soon each page answers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_harness::{Browser, Launch, Server, eventually};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use serde_json::json;
use tonic::transport::Channel;

use super::turbine::fleet::Fleet as Reporters;
use crate::{
    api::config,
    connection,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    repository::{Repository, Shape},
    servers,
};

const INSTANCES: usize = 10_000;
const SERVICE_SIZE: usize = 10;
/// A hundred changes a second.
const CHURN_PAUSE: Duration = Duration::from_millis(10);
const LEASE: Duration = Duration::from_secs(3600);

/// Each page, and some text that it shows once it has its data.
const PAGES: [(&str, &str); 16] = [
    ("/problems", "service-0"),
    ("/fleet", "instance-0"),
    ("/fleet?q=127.0.0.1:8080", "instance-0"),
    ("/service?name=service-0", "Callers"),
    ("/instance?service=service-0&id=instance-0", "Registration"),
    ("/nodes", "Watchers"),
    ("/map", "service-1"),
    ("/calls?service=service-1&callee=service-0", "Each point"),
    ("/breakers", "command-"),
    ("/breaker?service=service-0&command=command-0", "Each point"),
    ("/sources", "instance-"),
    ("/config", "main"),
    ("/application?name=app-2", "own.setting-0"),
    ("/application?name=app-2&view=history", "Changes since"),
    ("/journal", "service-"),
    ("/events", "Pause"),
];

/// Notes the gap between each frame and the next.
const TIME_FRAMES: &str = "window.gaps = []; let last;
    const frame = (now) => { if (last) gaps.push(now - last); last = now; requestAnimationFrame(frame); };
    requestAnimationFrame(frame);";

/// Resolves in the first frame whose list of instances holds a text.
const AWAIT_TEXT: &str = "async (text) => {
    const list = document.querySelector('[data-key=Instances]');
    do await new Promise(requestAnimationFrame); while (!list.textContent.includes(text));
}";

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let registry = servers::muster(Launch::muster("muster-registry")?).await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = servers::muster(dashboard).await?;
    let client = RegistryClient::new(connection::grpc(registry.addr()).await?);
    let first = (0..INSTANCES).map(|index| register(client.clone(), index, "1".into()));
    stream::iter(first).buffer_unordered(64).try_collect::<()>().await?;

    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/fleet").await?;
    browser.sees(".stat", "10,001").await?;
    let report = reports.push_mut(Report::new(
        "Dashboard, with 10,000 instances and 100 changes a second",
        &[MUSTER],
    ));
    let (started, cpu_before) = (Instant::now(), dashboard.cpu_time()?);
    tokio::select! {
        measured = measure(plan, &mut browser, &client, report) => measured?,
        failed = churn(&client) => failed?,
    }
    let cores =
        (dashboard.cpu_time()? - cpu_before).as_secs_f64() / started.elapsed().as_secs_f64();
    report.figure("The dashboard's CPU, % of a core", [vec![cores * 100.0]]);
    report.figure("The dashboard's memory, MiB", servers::memory([&dashboard])?);
    browser.check_console(&[]).await?;
    drop((browser, dashboard));
    pages(plan, &registry, reports).await
}

/// Times every page, with one instance of each service reporting its calls.
async fn pages(plan: Plan, registry: &Server, reports: &mut Vec<Report>) -> Result<()> {
    let repository = Repository::generate("app", Shape::usual(plan))?;
    let config = config::start(&repository.git.uri()).await?;
    let turbine = servers::muster(Launch::muster("muster-turbine")?).await?;
    let dashboard = Launch::muster("muster-dashboard")?
        .args(["--registry", &registry.url(), "--config-server", &config.url()])
        .args(["--turbine", &turbine.url()]);
    let dashboard = servers::muster(dashboard).await?;
    let services = plan.pick(INSTANCES / SERVICE_SIZE, 20);
    let _reporters = Reporters::reporting(&turbine, services, services)?;
    let title = format!("Dashboard's pages, with 10,000 instances of which {services} report");
    let report = reports.push_mut(Report::new(title, &[MUSTER]));
    for (path, expected) in PAGES {
        let load = async || {
            let started = Instant::now();
            ensure!(
                dashboard.get_text(path).await?.contains(expected),
                "{path} lacks {expected:?}"
            );
            Ok(millis_since(started))
        };
        eventually("the page to have its data", &load).await?;
        let mut millis = Vec::new();
        for _ in 0..plan.times(25) {
            millis.push(load().await?);
        }
        report.figure(&format!("`{path}`, ms"), [millis]).target(Target::AtMost(20.0));
    }
    Ok(())
}

async fn measure(
    plan: Plan,
    browser: &mut Browser,
    client: &RegistryClient<Channel>,
    report: &mut Report,
) -> Result<()> {
    let (mut changes, mut loads) = (Vec::new(), Vec::new());
    browser.evaluate(TIME_FRAMES).await?;
    for round in 0..plan.times(25) {
        let (started, version) = (Instant::now(), format!("round-{round}."));
        register(client.clone(), 0, version.clone()).await?;
        browser.evaluate(&format!("({AWAIT_TEXT})('{version}')")).await?;
        changes.push(millis_since(started));
    }
    let gap =
        browser.evaluate("gaps.sort((a, b) => a - b)[Math.floor(gaps.length * 0.99)]").await?;
    for _ in 0..plan.rounds() {
        let started = Instant::now();
        browser.call(json!(["reload"])).await?;
        loads.push(millis_since(started));
    }
    let slowest = changes.iter().copied().fold(0.0, f64::max);
    report.figure("From a registration to the screen, ms", [changes]);
    report.figure("The slowest of those, ms", [vec![slowest]]).target(Target::AtMost(1000.0));
    report.figure("Between frames, p99, ms", [vec![gap.as_f64().context("no frames")?]]);
    report.figure("Loading the page, ms", [loads]);
    Ok(())
}

/// Gives every instance but the first a new version, in turn.
async fn churn(client: &RegistryClient<Channel>) -> Result<()> {
    let mut pace = tokio::time::interval(CHURN_PAUSE);
    for (turn, index) in (1..INSTANCES).cycle().enumerate() {
        pace.tick().await;
        register(client.clone(), index, (turn / INSTANCES + 2).to_string()).await?;
    }
    Ok(())
}

async fn register(
    mut client: RegistryClient<Channel>,
    index: usize,
    version: String,
) -> Result<()> {
    let (service, id) = (format!("service-{}", index / SERVICE_SIZE), format!("instance-{index}"));
    let instance = Instance {
        service,
        id,
        host: "127.0.0.1".into(),
        port: 8080,
        version,
        ..Instance::default()
    };
    let lease = Some(LEASE.try_into()?);
    client.register(RegisterRequest { instance: Some(instance), lease, last_stamp: None }).await?;
    Ok(())
}
