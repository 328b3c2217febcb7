//! The aggregator against Netflix's Turbine, and alone with a large fleet.

pub(super) mod fleet;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Launch, Server, eventually_within,
    spring::{self, Jvm},
};
use muster_proto::turbine::{View, ViewRequest};
use muster_sdk::{Muster, breaker::Mode, config::Config};
use serde_json::Value;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use self::fleet::{CALLS, COMMANDS, Fleet};
use crate::{
    plan::Plan,
    report::{Report, Target, quantile},
    servers::{self, memory},
};

/// Netflix's Turbine looks for instances once a minute.
const SETTLING: Duration = Duration::from_secs(180);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    reports.push(at_scale(plan).await?);
    if plan.jvms() {
        reports.push(beside_netflix(plan).await?);
    }
    Ok(())
}

/// The fleet is small enough that Turbine keeps up on two cores.
async fn beside_netflix(plan: Plan) -> Result<Report> {
    let size = plan.pick(100, 10);
    let title = format!("Aggregator: {size} Hystrix streams of {COMMANDS} commands, one reader");
    let mut report = Report::new(title, &["Muster", "Turbine"]);
    let registry = start_registry().await?;
    let _fleet = Fleet::streaming(&registry, size, 1).await?;
    let ours = start_muster(&registry).await?;
    let netflix = spring::java_in("turbine", "classic", Jvm::Default)?.args([
        "--spring.profiles.active=turbine",
        "--turbine.app-config=service-0",
        "--turbine.cluster-name-expression='default'",
        &format!("--eureka.client.service-url.defaultZone={}/eureka/", registry.url()),
    ]);
    let theirs = servers::spring(netflix).await?;

    let mut readers = JoinSet::new();
    for server in [&ours, &theirs] {
        let (seen, mut total) = watch::channel(0);
        readers.spawn(read_stream(server.url(), seen));
        let complete = total.wait_for(|total| *total == size as u64 * CALLS);
        let name = server.name();
        tokio::time::timeout(SETTLING, complete)
            .await
            .with_context(|| format!("{name}'s total"))??;
    }
    sleep(Duration::from_secs(plan.pick(60, 0))).await;
    report
        .figure("CPU, % of a core", cpu(plan, [&ours, &theirs]).await?)
        .target(Target::Share(0.5));
    report.figure("Memory, MiB", memory([&ours, &theirs])?);
    ensure!(readers.try_join_next().is_none(), "a reader lost its stream");
    Ok(report)
}

async fn at_scale(plan: Plan) -> Result<Report> {
    let (size, services) = plan.pick((1_000, 50), (40, 2));
    let title = format!("Aggregator: {size} instances of {COMMANDS} links, one watcher");
    let mut report = Report::new(title, &["Muster"]);
    for (label, reporting) in [("Hystrix streams", false), ("SDK reports", true)] {
        let registry = start_registry().await?;
        let turbine = start_muster(&registry).await?;
        let _fleet = match reporting {
            true => Fleet::reporting(&turbine, size, services)?,
            false => Fleet::streaming(&registry, size, services).await?,
        };
        let (mut watching, (latest, views)) = (JoinSet::new(), watch::channel(View::default()));
        let request = ViewRequest { sparklines: true, ..ViewRequest::default() };
        let mut stream = fleet::client(&turbine)?.watch(request).await?.into_inner();
        watching.spawn(async move {
            while let Ok(Some(view)) = stream.message().await {
                latest.send_replace(view);
            }
        });
        let complete = || {
            let view = views.borrow();
            let counts = view.commands.iter().filter_map(|command| command.figures?.counts);
            let total: u64 = counts.map(|counts| counts.success).sum();
            ensure!(total == (size * COMMANDS) as u64 * CALLS, "the total is {total}");
            Ok(())
        };
        eventually_within(SETTLING, "every instance", async || complete()).await?;
        let used = cpu(plan, [&turbine]).await?;
        report.figure(&format!("{label}: CPU, % of a core"), used).target(Target::AtMost(25.0));
        // History takes all its room at its first step, so this is what it takes after a day too.
        let held = memory([&turbine])?;
        report.figure(&format!("{label}: memory, MiB"), held).target(Target::AtMost(150.0));
        complete()?;
        if reporting {
            let slowest = slowest_change_millis(plan, &registry, views).await?;
            let label = "A breaker's change reaches a watcher, slowest ms";
            report.figure(label, [vec![slowest]]).target(Target::AtMost(1_000.0));
        }
    }
    Ok(report)
}

async fn start_registry() -> Result<Server> {
    servers::muster(Launch::muster("muster-registry")?).await
}

async fn start_muster(registry: &Server) -> Result<Server> {
    servers::muster(Launch::muster("muster-turbine")?.args(["--registry", &registry.url()])).await
}

/// Each server's share of a core, in each round.
async fn cpu<const N: usize>(plan: Plan, servers: [&Server; N]) -> Result<Vec<Vec<f64>>> {
    let times = || servers.iter().map(|server| server.cpu_time()).collect::<Result<Vec<_>>>();
    let mut shares = vec![Vec::new(); N];
    for _ in 0..plan.rounds() {
        let (started, before) = (Instant::now(), times()?);
        sleep(Duration::from_secs(plan.pick(5, 2))).await;
        for ((shares, after), before) in shares.iter_mut().zip(times()?).zip(before) {
            shares.push((after - before).div_duration_f64(started.elapsed()) * 100.0);
        }
    }
    Ok(shares)
}

/// Reads `/turbine.stream`, and passes on the successes of the first command.
async fn read_stream(server: String, seen: watch::Sender<u64>) -> Result<()> {
    let request = muster_harness::http().get(format!("{server}/turbine.stream"));
    let mut response = request.timeout(4 * SETTLING).send().await?.error_for_status()?;
    let mut unread = String::new();
    while let Some(chunk) = response.chunk().await? {
        unread += std::str::from_utf8(&chunk)?;
        let whole = unread.rfind('\n').unwrap_or(0);
        let first = unread[..whole].lines().rfind(|line| line.contains(r#""command-0""#));
        if let Some(json) = first.and_then(|line| line.strip_prefix("data:")) {
            let record: Value = serde_json::from_str(json)?;
            seen.send_replace(record["rollingCountSuccess"].as_u64().unwrap_or(0));
        }
        unread.drain(..whole);
    }
    Ok(())
}

async fn slowest_change_millis(
    plan: Plan,
    registry: &Server,
    mut views: watch::Receiver<View>,
) -> Result<f64> {
    let application = Muster::builder("probe").registry(registry.url()).config(Config::empty());
    let application = application.connect().await?;
    let (breaker, mut samples) = (application.breaker("probe"), Vec::new());
    for change in 0..plan.pick(21, 3) {
        // So that changes fall at every point of the reporter's period.
        sleep(Duration::from_millis(u64::from(change) * 97 % 500)).await;
        let (started, open) = (Instant::now(), change % 2);
        breaker.set_mode(if open == 1 { Mode::ForcedOpen } else { Mode::Automatic });
        let shown = |view: &View| {
            let probe = view.commands.iter().find(|command| command.name == "probe");
            probe.and_then(|probe| probe.figures?.states).is_some_and(|it| it.forced_open == open)
        };
        views.wait_for(shown).await?;
        samples.push(started.elapsed().as_secs_f64() * 1e3);
    }
    // The first includes finding the aggregator.
    Ok(quantile(&samples[1..], 1.0))
}
