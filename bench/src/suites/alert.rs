//! How long it takes from a link failing to its problem being listed, and to its alert arriving.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{Router, routing::post};
use http::StatusCode;
use muster_harness::{Launch, PATIENCE, eventually, text_of};
use muster_net::{Dialer, Link};
use muster_proto::journal::{GetOverviewRequest, journal_client::JournalClient};
use muster_sdk::{Muster, config::Config};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::JoinSet,
    time::{interval, sleep, timeout},
};

use crate::{
    plan::Plan,
    report::{Report, Target, quantile},
    servers,
};

const CALLS_PER_SECOND: u32 = 20;

/// When each text was first seen: the key of a problem, or the body of an alert.
type Seen = watch::Sender<HashMap<String, Instant>>;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let (listed, alerted, mut tasks) = (Seen::default(), Seen::default(), JoinSet::new());
    let (webhook, seen) = (TcpListener::bind("127.0.0.1:0").await?, alerted.clone());
    let registry = Launch::muster("muster-registry")?
        .env("MUSTER_ALERTS_WEBHOOK", format!("http://{}/", webhook.local_addr()?));
    let receive = post(async move |body: String| note(&seen, body));
    tasks.spawn(async { Ok(axum::serve(webhook, Router::new().route("/", receive)).await?) });

    let registry = servers::muster(registry).await?;
    let start = |name| anyhow::Ok(Launch::muster(name)?.args(["--registry", &registry.url()]));
    let _turbine = servers::muster(start("muster-turbine")?).await?;
    // Each sample has a service of its own, since a problem that soon comes back is not told again.
    let mut services = Vec::new();
    for number in 0..plan.pick(7, 2) {
        let (name, failures) = (format!("shop-{number}"), Arc::new(AtomicU64::new(0)));
        serve(&name, &registry.url(), failures.clone(), &mut tasks).await?;
        services.push((name, failures));
    }
    let gateway = start("muster-gateway")?.arg("--service-routes").ready_path("/shop-0/");
    let gateway = servers::muster(gateway).await?;

    let mut journal = JournalClient::new(Link::new(registry.url().parse()?, Dialer::default()));
    let mut overviews = journal.watch_overview(GetOverviewRequest::default()).await?.into_inner();
    let seen = listed.clone();
    tasks.spawn(async move {
        while let Some(overview) = overviews.message().await? {
            overview.open.into_iter().for_each(|problem| note(&seen, problem.key));
        }
        anyhow::Ok(())
    });

    for (name, _) in &services {
        let (http, url) = (muster_harness::http(), format!("{}/{name}/", gateway.url()));
        eventually("its route", async || text_of(http.get(&url)).await).await?;
        tasks.spawn(async move {
            let mut ticks = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
            loop {
                ticks.tick().await;
                http.get(&url).send().await?.bytes().await?;
            }
        });
    }
    // A window that is full of successes is the slowest to show a failure.
    sleep(Duration::from_secs(plan.pick(11, 1))).await;

    let mut samples = [Vec::new(), Vec::new()];
    for (name, failures) in services {
        let (began, key) = (Instant::now(), format!("link_failing/muster-gateway/{name}"));
        failures.store(1, Relaxed);
        for (samples, seen) in samples.iter_mut().zip([&listed, &alerted]) {
            let find = |seen: &HashMap<String, Instant>| {
                seen.iter().filter(|(text, _)| text.contains(&key)).map(|(_, at)| *at).min()
            };
            let mut seen = seen.subscribe();
            let seen = timeout(PATIENCE, seen.wait_for(|seen| find(seen).is_some())).await??;
            samples.push((find(&seen).context("it was seen")? - began).as_secs_f64() * 1e3);
        }
        // So that the failures begin at every point of the reporter's period.
        sleep(Duration::from_millis(137)).await;
    }
    let title =
        format!("Half of {CALLS_PER_SECOND} calls a second through the gateway begin to fail");
    let mut report = Report::new(title, &["Muster"]);
    for (label, samples) in ["The problem is listed", "Its alert arrives"].iter().zip(samples) {
        let slowest = [vec![quantile(&samples, 1.0)]];
        report.figure(&format!("{label}, slowest ms"), slowest).target(Target::AtMost(5_000.0));
    }
    reports.push(report);
    Ok(())
}

fn note(seen: &Seen, text: String) {
    seen.send_modify(|seen| _ = seen.entry(text).or_insert_with(Instant::now));
}

/// Once `failures` is above zero it counts the calls, and every second one fails.
async fn serve(
    name: &str,
    registry: &str,
    failures: Arc<AtomicU64>,
    tasks: &mut JoinSet<Result<()>>,
) -> Result<()> {
    let muster = Muster::builder(name).registry(registry).config(Config::empty()).connect().await?;
    let answer =
        async move || match failures.load(Relaxed) > 0 && failures.fetch_add(1, Relaxed) % 2 == 1 {
            true => StatusCode::INTERNAL_SERVER_ERROR,
            false => StatusCode::OK,
        };
    let server =
        muster.server(TcpListener::bind("127.0.0.1:0").await?).http(Router::new().fallback(answer));
    tasks.spawn(async { Ok(server.run(std::future::pending::<()>()).await.map(drop)?) });
    Ok(())
}
