//! What the starter costs an application, and how soon a commit reaches its beans.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, Launch, Server, eventually, spring::Jvm};
use tokio::time::sleep;

use super::deploy::{application, default_zone, ready_at};
use crate::{
    plan::{Plan, millis_since},
    report::{Report, Target},
    servers,
};

const STARTER: &str = "Starter";
/// For the work that follows the start, such as the first answer of the config server.
const SETTLING: Duration = Duration::from_secs(2);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "greeting: 0")])?;
    let remote = repo.serve().await?;
    let config = Launch::muster("muster-config")?.args(["--git-uri", &remote.uri()]);
    let config = servers::muster(config.env("MUSTER_POLL_INTERVAL", "1h")).await?;
    let registry = servers::muster(Launch::muster("muster-registry")?).await?;
    let launch = |name, jvm| {
        let import = format!("--spring.config.import=configserver:{}", config.url());
        anyhow::Ok(application("eureka", name, jvm)?.args([default_zone(registry.port()), import]))
    };
    let _shop = servers::start(
        application("eureka", "shop", Jvm::QuickStart)?.arg(default_zone(registry.port())),
    )
    .await?;

    let off = "--muster.enabled=false".to_owned();
    let variants =
        [vec![], vec![off.clone(), format!("--bare-channel={}", registry.addr())], vec![off]];
    let (mut start, mut memory, mut apps) =
        ([(); 3].map(|()| Vec::new()), [(); 3].map(|()| Vec::new()), Vec::new());
    for _ in 0..plan.pick(5, 1) {
        apps.clear();
        for (index, arguments) in variants.iter().enumerate() {
            let began = SystemTime::now();
            let app = servers::start(launch("front", Jvm::Default)?.args(arguments)).await?;
            start[index].push(ready_at(&app).await?.duration_since(began)?.as_secs_f64());
            eventually("a first call", async || app.get_text("/call").await).await?;
            sleep(SETTLING).await;
            memory[index].push(number(&app, "/memory").await?);
            apps.push(app);
        }
    }
    let columns = [STARTER, "Spring's clients and a bare channel", "Spring's clients"];
    let report =
        reports.push_mut(Report::new("What the starter costs a Boot 3.5 application", &columns));
    let beyond = |samples: &[Vec<f64>], floor: usize| -> Vec<f64> {
        samples[0].iter().zip(&samples[floor]).map(|(ours, floor)| ours - floor).collect()
    };
    report
        .figure("Start, beyond a bare channel, s", [beyond(&start, 1)])
        .target(Target::AtMost(0.3));
    report.figure("Start, s", start);
    report
        .figure("Memory, beyond a bare channel, MiB", [beyond(&memory, 1)])
        .target(Target::AtMost(10.0));
    report.figure("Memory, MiB", memory);

    let mut commits = Vec::new();
    for round in 1..=plan.pick(5, 1) {
        repo.commit_files([("application.yml", format!("greeting: {round}"))])?;
        // A read makes the server fetch.
        config.get_text("/other/default").await?;
        let fetched = Instant::now();
        eventually("the new value", async || {
            ensure!(number(&apps[0], "/greeting").await? == f64::from(round));
            Ok(())
        })
        .await?;
        commits.push(millis_since(fetched));
        sleep(SETTLING / 4).await;
    }
    report
        .figure("From a fetched commit to the beans, ms", [commits])
        .target(Target::AtMost(500.0));

    let (mut calls, burst) = ([(); 3].map(|()| Vec::new()), "/burst?calls=2000");
    let (warm_up, rounds) = plan.pick((40, 21), (0, 1));
    for round in 0..warm_up + rounds {
        for index in [0, 2] {
            calls[index]
                .extend(Some(number(&apps[index], burst).await?).filter(|_| round >= warm_up));
        }
    }
    let added = calls[0].iter().zip(&calls[2]).map(|(ours, theirs)| (ours / theirs - 1.0) * 100.0);
    report.figure("A Feign call, % added", [added.collect()]).target(Target::AtMost(3.0));
    let [ours, _, theirs] = calls;
    report.row("A Feign call, µs of the caller's CPU").set(STARTER, ours).set(columns[2], theirs);
    Ok(())
}

async fn number(app: &Server, path: &str) -> Result<f64> {
    Ok(app.get_text(path).await?.parse()?)
}
