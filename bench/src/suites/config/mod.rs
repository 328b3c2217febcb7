//! The config server against Spring Cloud Config, both on their default settings.

mod repository;
mod watchers;

use anyhow::{Context, Result, ensure};
use http::{Method, StatusCode};
use muster_harness::{
    Launch, Server,
    spring::{self, Jvm},
};
use serde_json::Value;

use self::repository::{Repository, Shape};
use crate::{
    connection::{Http, KnownGood},
    load::{CONNECTIONS, Load},
    plan::Plan,
    report::{Report, Target},
    servers::{self, memory, start_millis},
};

pub(super) async fn run(plan: Plan) -> Result<()> {
    let mut report = Report::new("Config: reading an environment", &["Muster", "Spring"]);
    let small = Shape { applications: 100, branches: 1, commits: 1 };
    let large = plan.pick(
        Shape { applications: 2_000, branches: 400, commits: 5_000 },
        Shape { applications: 200, branches: 40, commits: 500 },
    );
    let local = Repository::generate("local", small)?;
    let remote = Repository::generate("remote", small)?;
    let big = Repository::generate("large", large)?;
    let (remote_daemon, big_daemon) = (remote.git.serve().await?, big.git.serve().await?);

    // One JVM serves all three repositories, by pattern, so that it needs warming only once.
    let spring = spring::config_server(Jvm::Default, &local.git.uri())?.args(
        [("remote", remote_daemon.uri()), ("large", big_daemon.uri())].iter().flat_map(
            |(name, uri)| {
                let prefix = format!("--spring.cloud.config.server.git.repos.{name}");
                [format!("{prefix}.uri={uri}"), format!("{prefix}.pattern={name}-*")]
            },
        ),
    );
    let spring = servers::spring(spring).await?;
    for repository in [&local, &remote] {
        plan.warm_up(50, &[&read(&spring, repository, CONNECTIONS)]).await?;
    }

    let cases = [
        ("Local repository".into(), &local, local.git.uri()),
        ("Remote repository".into(), &remote, remote_daemon.uri()),
        (format!("Remote, {large}"), &big, big_daemon.uri()),
    ];
    for (label, repository, uri) in cases {
        let muster = start_muster(&uri).await?;
        let compare = async |readers| {
            let loads = [&muster, &spring].map(|server| read(server, repository, readers));
            plan.compare(loads.each_ref()).await
        };
        let many = compare(CONNECTIONS).await?;
        report.load(&format!("{label}, {CONNECTIONS} readers"), &many).target(Target::Ratio(100.0));
        report.load(&format!("{label}, 1 reader"), &compare(1).await?);
        let memory = memory([&muster, &spring])?;
        report.figure(&format!("{label}: memory, MiB"), memory).target(Target::Ratio(10.0));
    }
    drop(spring);

    let uri = local.git.uri();
    let start_spring = async || servers::spring(spring::config_server(Jvm::Default, &uri)?).await;
    let starts = [
        plan.sample(async || start_millis(start_muster(&uri)).await).await?,
        plan.sample(async || start_millis(start_spring()).await).await?,
    ];
    report.figure("Start to ready, ms", starts);

    let muster = start_muster(&remote_daemon.uri()).await?;
    watchers::measure(plan, &muster, &remote, &mut report).await?;
    print!("{report}");
    Ok(())
}

async fn start_muster(git_uri: &str) -> Result<Server> {
    servers::muster(Launch::muster("muster-config")?.args(["--git-uri", git_uri])).await
}

/// Reads each application's `prod` environment in turn.
fn read<'a>(server: &'a Server, repository: &'a Repository, readers: usize) -> Load<'a> {
    let known: Vec<_> = (0..repository.shape.applications).map(|_| KnownGood::default()).collect();
    let connect = async || Http::connect(server.addr()).await;
    Load::new(server, readers, connect, async move |http: &mut Http, number| {
        let index = number as usize % known.len();
        let application = repository.application(index);
        let request = Http::request(Method::GET, &format!("/{application}/prod"));
        known[index].check(http.send(request, "", StatusCode::OK).await?, |body| {
            let reply: Value = serde_json::from_slice(body)?;
            let sources = reply["propertySources"].as_array().context("no sources")?;
            let is_own = |source: &Value| source["source"]["service.name"] == application;
            let complete = sources.len() == 3 && sources.iter().any(is_own);
            ensure!(complete && reply["version"] == repository.head, "wrong reply: {reply}");
            Ok(())
        })
    })
}
