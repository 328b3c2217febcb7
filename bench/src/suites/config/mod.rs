//! The config server against Spring Cloud Config and r-nacos, and its watchers, rollouts and holds.

mod rollouts;
mod spring;
pub(super) mod watchers;

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_harness::{GitDaemon, Launch};

use self::spring::{SPRING, Spring};
use crate::{
    api::{
        config::{self, read},
        floor::Floor,
        nacos::{NACOS, Nacos},
    },
    jvm::Compilers,
    load::Until,
    plan::Plan,
    report::{MUSTER, Report, Target},
    repository::{Repository, Shape},
    servers::Contender,
};

const BESIDE_SPRING: Target = Target::ShareOf(SPRING, 0.01);

/// A repository behind a `git daemon`.
struct Remote {
    repository: Repository,
    daemon: GitDaemon,
}

impl Remote {
    async fn generate(name: &str, shape: Shape) -> Result<Self> {
        let repository = Repository::generate(name, shape)?;
        Ok(Self { daemon: repository.git.serve().await?, repository })
    }
}

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("Config reads over HTTP", &[MUSTER]));
    let local = Repository::generate("local", Shape::SMALL)?;
    let small = Remote::generate("small", Shape::SMALL).await?;
    let large = Remote::generate("large", Shape::tenfold(plan)).await?;
    let spring = match plan.jvms() {
        true => Some(Spring::start(&local, [&small, &large]).await?),
        false => None,
    };
    let spring = spring.as_ref();
    if let Some(spring) = spring {
        let [in_git, native] = spring.read_local(&local);
        let in_git = [in_git].into_iter().chain(spring.read_remote(&small)).collect();
        plan.warm_up(&[in_git, vec![native]]).await?;
    }
    let jvms = || spring.into_iter().flat_map(Spring::jvms);
    let compilers = Compilers::watch(jvms())?;

    let in_git = config::start(&local.git.uri()).await?;
    let folder = Launch::muster("muster-config")?.arg("--config-dir").arg(local.git.path());
    let folder = Contender::muster(folder).await?.named("Muster, folder");
    let theirs = spring.into_iter().flat_map(|it| it.read_local(&local));
    let loads = [read(&in_git, &local), read(&folder, &local)].into_iter().chain(theirs);
    plan.compare(report, "Local repository", loads).await.target(BESIDE_SPRING);
    for server in [&in_git].into_iter().chain(jvms()) {
        report.row("Start to ready, ms").set(server.name(), [server.start_millis]);
    }

    let of_small = config::start(&small.daemon.uri()).await?;
    let of_large = config::start(&large.daemon.uri()).await?;
    for (label, server, remote) in [
        ("Remote repository".into(), &of_small, &small),
        (format!("Remote, {}", large.repository.shape), &of_large, &large),
    ] {
        let ours = read(server, &remote.repository);
        // Unlike Spring, Muster has a cache to fill, which the suite `scale` times.
        ours.run(Until::Operations(remote.repository.shape.applications as u64)).await?;
        let theirs = spring.into_iter().flat_map(|it| it.read_remote(remote));
        plan.compare(report, &label, [ours].into_iter().chain(theirs)).await.target(BESIDE_SPRING);
    }
    let theirs = spring.into_iter().flat_map(|it| it.read_remote(&small));
    let loads = [read(&of_small, &small.repository)].into_iter().chain(theirs);
    plan.compare(report, "Remote repository, 1 reader", loads.map(|it| it.connections(1))).await;
    report
        .memory("Memory after the large repository", [&of_large].into_iter().chain(jvms()))
        .target(Target::Share(0.1));

    with_refresh_rate(plan, &small, spring, report).await?;
    compilers.report(report)?;
    watchers::measure(plan, &of_small, &small.repository, report).await?;
    rollouts::measure(plan, reports).await
}

/// r-nacos holds Muster's replies as its texts, and the floor's reply is as long.
async fn with_refresh_rate(
    plan: Plan,
    remote: &Remote,
    spring: Option<&Spring>,
    report: &mut Report,
) -> Result<()> {
    let ours = config::start_with_refresh_rate(&remote.daemon.uri()).await?;
    let (nacos, floor) = (Nacos::both().await?, Floor::start().await?);
    let texts = config::replies(&ours, &remote.repository).await?;
    try_join_all(nacos.iter().map(|it| it.publish(&texts))).await?;
    let loads = [read(&ours, &remote.repository)]
        .into_iter()
        .chain(spring.map(|it| it.read_with_refresh_rate(remote)))
        .chain(nacos.iter().map(|it| it.read(&texts)))
        .chain([floor.reply(texts[0].len())]);
    let row = plan.compare(report, "Remote repository, with a refresh rate", loads).await;
    row.target(BESIDE_SPRING).target(Target::ShareOf(NACOS, 0.5));
    Ok(())
}
