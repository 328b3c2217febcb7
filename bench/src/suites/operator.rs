//! The command line and every page of the dashboard, at ten times the usual size and at the usual size.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, binary, eventually};
use tokio::process::Command;

use super::turbine::fleet::Fleet as Reporters;
use crate::{
    api::{config, grpc::GrpcApi},
    fleet::Fleet,
    plan::{Plan, millis_since},
    report::{Report, TENFOLD, Target, USUAL, quantile},
    repository::{Repository, Shape},
    servers::{self, Contender},
};

/// A page's path or a command's arguments, some text that it must show, and how its job grows.
type View = (&'static str, &'static str, Target);

const VIEWS: &[View] = &[
    ("/problems", "service-0", Target::LINEAR),
    ("/fleet", "service-0", Target::LINEAR),
    ("/service?name=service-0", "127.1.0.0", Target::FLAT),
    ("/fleet?q=service-42", "service-42", Target::LINEAR),
    ("/instance?service=service-0&id=127.1.0.0:service-0:8080", "management.port", Target::FLAT),
    ("/journal", "service-", Target::FLAT),
    ("/nodes", "127.0.0.1", Target::FLAT),
    ("/events", "Events", Target::FLAT),
    ("/config", "main", Target::LINEAR),
    ("/application?name=app-2&profiles=prod", "own.setting-0", Target::FLAT),
    ("/application?name=app-2&view=history", "Change", Target::LINEAR),
    ("status", "problem", Target::FLAT),
    ("journal", "service-", Target::FLAT),
    ("services", "service-10", Target::LINEAR),
    ("instances", "127.1.0.200", Target::LINEAR),
    ("instances --json", "management.port", Target::LINEAR),
    ("instances service-0", "127.1.0.99", Target::FLAT),
    ("weight service-0 127.1.0.1:8080 2", "127.1.0.1", Target::FLAT),
    ("cluster", "127.0.0.1", Target::FLAT),
    ("config get app-2", "own.setting-0", Target::FLAT),
    ("config explain app-2 service.name", "app-2.yml", Target::FLAT),
    ("config history app-2", "own.setting-0", Target::LINEAR),
    ("config diff app-2 topic-1", "own.setting-0", Target::FLAT),
    ("config status", "main", Target::FLAT),
    ("config check", "files", Target::LINEAR),
];

/// These come last, since the reports keep the aggregator and the driver busy.
const BREAKER_VIEWS: &[View] = &[
    ("/breakers", "command-", Target::LINEAR),
    ("/breaker?service=service-0&command=command-0", "instance-0", Target::FLAT),
    ("/sources", "instance-", Target::LINEAR),
    ("/map", "service-1", Target::LINEAR),
    ("breakers", "command-19", Target::LINEAR),
    ("breakers --instances", "instance-1", Target::LINEAR),
];

/// The instances of each service that reports.
const REPORTERS_EACH: usize = 20;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let (fleet, shape, reporters) =
        (Fleet::tenfold(plan), Shape::tenfold(plan), plan.pick(1_000, 400));
    let title = format!(
        "Commands and pages with {fleet}, {reporters} reporters and {shape}, beside a tenth of each"
    );
    let report = reports.push_mut(Report::new(title, &[TENFOLD, USUAL]));
    let systems = [
        System::start(TENFOLD, fleet, shape).await?,
        System::start(USUAL, Fleet::usual(plan), Shape::usual(plan)).await?,
    ];
    measure(plan, VIEWS, &systems, report).await;
    let _reporters =
        [systems[0].report(reporters).await?, systems[1].report(reporters / 10).await?];
    measure(plan, BREAKER_VIEWS, &systems, report).await;
    report
        .memory("The dashboard's memory", systems.iter().map(|it| &it.dashboard))
        .target(Target::LINEAR);
    Ok(())
}

async fn measure(plan: Plan, views: &[View], systems: &[System; 2], report: &mut Report) {
    for &(view, expected, target) in views {
        let label = if view.starts_with('/') {
            format!("Page `{view}`, ms")
        } else {
            format!("`muster {view}`, ms")
        };
        // A small job's time is mostly noise, so it is taken more often.
        let times = if target == Target::FLAT { 15 } else { 1 };
        match in_turns(plan, times, systems, view, expected).await {
            Ok(samples) => report.figure(&label, samples).target(target),
            Err(error) => report.sampled(&label, TENFOLD, Err(error)),
        };
    }
}

/// For each system, each round's median time.
async fn in_turns(
    plan: Plan,
    times: usize,
    systems: &[System; 2],
    view: &str,
    expected: &str,
) -> Result<[Vec<f64>; 2]> {
    let mut millis = [Vec::new(), Vec::new()];
    for _ in 0..plan.rounds() * times {
        for (system, millis) in systems.iter().zip(&mut millis) {
            millis.push(system.millis_to_show(view, expected).await?);
        }
    }
    Ok(millis.map(|millis| millis.chunks(times).map(|round| quantile(round, 0.5)).collect()))
}

struct System {
    registry: Contender,
    config: Contender,
    turbine: Server,
    dashboard: Contender,
    repository: Repository,
}

impl System {
    async fn start(size: &str, fleet: Fleet, shape: Shape) -> Result<Self> {
        let (registry, repository) =
            (Contender::registry().await?, Repository::generate("app", shape)?);
        let config = config::start(&repository.git.uri()).await?;
        let turbine = servers::muster(Launch::muster("muster-turbine")?).await?;
        let dashboard = Launch::muster("muster-dashboard")?
            .args(["--registry", &registry.url(), "--config-server", &config.url()])
            .args(["--turbine", &turbine.url()]);
        let dashboard = Contender::muster(dashboard).await?.named(size);
        GrpcApi::filled(&registry, fleet).await?;
        let last = fleet.member(fleet.size - 1);
        let system = Self { registry, config, turbine, dashboard, repository };
        eventually("the dashboard to have the fleet", async || {
            system.millis_to_show(&format!("/fleet?service={}", last.service), &last.id).await
        })
        .await?;
        Ok(system)
    }

    /// Starts this many reporters, and waits for the last.
    async fn report(&self, count: usize) -> Result<Reporters> {
        let services = count / REPORTERS_EACH;
        let reporters = Reporters::reporting(&self.turbine, count, services)?;
        let arguments = format!("breakers service-{} --instances", services - 1);
        let last = format!("instance-{}", count - 1);
        eventually("the last instance to report", async || {
            self.millis_to_show(&arguments, &last).await
        })
        .await?;
        Ok(reporters)
    }

    async fn millis_to_show(&self, view: &str, expected: &str) -> Result<f64> {
        let started = Instant::now();
        let shown = match view.starts_with('/') {
            true => self.page(view).await?,
            false => self.command(view).await?,
        };
        let took = millis_since(started);
        ensure!(shown.contains(expected), "{view} does not show {expected:?}: {shown:.2000}");
        Ok(took)
    }

    /// A page that has waited long for a server says so, and shows the answer when it is asked again.
    async fn page(&self, path: &str) -> Result<String> {
        eventually("the page to have its data", async || {
            let page = self.dashboard.get_text(path).await?;
            ensure!(!page.contains(r#"class="waiting""#), "it is still waiting");
            Ok(page)
        })
        .await
    }

    async fn command(&self, arguments: &str) -> Result<String> {
        let output = Command::new(binary("muster")?)
            .args(arguments.split(' '))
            .current_dir(self.repository.git.path())
            .env("MUSTER_REGISTRY_URL", self.registry.url())
            .env("MUSTER_CONFIG_URL", self.config.url())
            .env("MUSTER_TURBINE_URL", self.turbine.url())
            .kill_on_drop(true)
            .output()
            .await?;
        // 1 is for a command that found something, such as a difference.
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(matches!(output.status.code(), Some(0 | 1)), "{}: {complaint}", output.status);
        Ok(String::from_utf8(output.stdout)? + &complaint)
    }
}
