//! The dashboard's Fleet page in Chromium, while a large fleet keeps changing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_harness::{Browser, Launch};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use serde_json::json;
use tonic::transport::Channel;

use crate::{
    connection,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers,
};

const INSTANCES: usize = 10_000;
const SERVICE_SIZE: usize = 10;
/// A hundred changes a second.
const CHURN_PAUSE: Duration = Duration::from_millis(10);
const LEASE: Duration = Duration::from_secs(3600);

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
    browser.check_console(&[]).await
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
