//! On a real Eureka and a real Spring Cloud Config, beside a Feign caller.

use anyhow::{Result, ensure};
use muster_harness::{
    GitRepo, Launch, Server, Signal, eventually,
    spring::{self, App, Jvm, Release},
};
use serde_json::json;

use super::{counts, gateway, spreads_over, stock};

const HOST: &str = "127.0.0.1";
const ROUND_ROBIN: &str = "muster.client.default.rule: round-robin";

async fn hats(repository: &GitRepo, count: u32, instances: [&Server; 2]) -> Result<()> {
    let file = format!("stock.items.hat: {count}");
    repository.commit_files([("stock-eu.yml", file)])?;
    let call = async || instances[0].get_text("/count/hat").await;
    spreads_over(counts(count, HOST, &instances), call).await
}

async fn reaches(caller: &Server, path: &str, instances: &[&Server]) -> Result<()> {
    let hellos = instances.iter().map(|it| format!("stock at {}", it.addr()));
    spreads_over(hellos, async || caller.get_text(path).await).await
}

#[tokio::test(flavor = "multi_thread")]
async fn one_binary_runs_on_springs_servers_moves_to_streams_and_back() -> Result<()> {
    let repository = GitRepo::with_files([("application.yml", ROUND_ROBIN)])?;
    // Spring would work in a local repository itself, and race with the test's commits.
    let git = repository.serve().await?;
    let eureka = spring::eureka_server(Jvm::QuickStart)?;
    let mut eureka = eureka.arg("--eureka.server.response-cache-update-interval-ms=500").spawn()?;
    let mut config = spring::config_server(Jvm::QuickStart, &git.uri())?.spawn()?;
    let feign = App::new(Release::Current, "feign").registry(&eureka.url()).eager();
    let mut feign = feign.launch()?.spawn()?;
    tokio::try_join!(eureka.ready(), config.ready(), feign.ready())?;

    let (registry_url, config_url) = (format!("{}/eureka/", eureka.url()), config.url());
    let start = async |version: &str| {
        let servers = stock(HOST)?.env("MUSTER_REGISTRY_URL", &registry_url);
        let servers = servers.env("MUSTER_CONFIG_URL", &config_url).env("MUSTER_PROFILES", "eu");
        let paced =
            servers.env("MUSTER_SPRING_POLL_INTERVAL", "500ms").env("MUSTER_EUREKA_DRAIN", "10m");
        paced.env("MUSTER_VERSION", version).start().await
    };
    let (first, second) = (start("1.0").await?, start("2.0").await?);
    let folder = tempfile::tempdir()?;
    let routes =
        gateway(&folder, ROUND_ROBIN)?.args(["--service-routes", "--registry", &registry_url]);
    let gateway = routes.env("MUSTER_SPRING_POLL_INTERVAL", "500ms").spawn()?;

    hats(&repository, 7, [&first, &second]).await?;
    reaches(&feign, "/call/stock", &[&first, &second]).await?;
    reaches(&gateway, "/stock/hello", &[&first, &second]).await?;
    spreads_over(["Hello from feign"], async || gateway.get_text("/feign/hello").await).await?;
    let listed = feign.get_json("/instances/stock").await?;
    ensure!(listed.to_string().contains(r#""version":"2.0""#), "{listed}");

    // Muster takes both servers' ports.
    eureka.kill()?;
    config.kill()?;
    let registry = Launch::muster("muster-registry")?.port(eureka.port()).start().await?;
    let server = Launch::muster("muster-config")?.args(["--git-uri", &git.uri()]);
    let server = server.port(config.port()).start().await?;
    eventually("streams", async || {
        let streams = [
            registry.metric("muster_registry_event_subscribers").await?,
            registry.metric("muster_registry_watchers").await?,
            server.metric("muster_config_watchers").await?,
        ];
        // The gateway watches both the list of services and those that it calls.
        ensure!(streams == [2, 4, 2], "there are {streams:?}");
        for log in [first.log(), second.log(), gateway.log()] {
            let last = log.lines().rfind(|line| line.contains("registered"));
            ensure!(last.is_some_and(|line| !line.contains("Eureka")), "{last:?}");
        }
        Ok(())
    })
    .await?;
    hats(&repository, 8, [&first, &second]).await?;

    // Spring's servers return, and Eureka knows nobody.
    drop((registry, server));
    tokio::try_join!(eureka.restart(), config.restart())?;
    let mut third = start("3.0").await?;
    reaches(&gateway, "/stock/hello", &[&first, &second, &third]).await?;
    reaches(&feign, "/call/stock", &[&first, &second, &third]).await?;

    // An instance that is told to stop serves on while its callers let go. A second signal ends the wait.
    let entry = |it: &Server| format!("/eureka/apps/STOCK/{HOST}:stock:{}", it.port());
    third.signal(Signal::TERM)?;
    reaches(&feign, "/call/stock", &[&first, &second]).await?;
    hats(&repository, 9, [&first, &second]).await?;
    let listed = eureka.get(&entry(&third)).header("accept", "application/json").send().await?;
    assert_eq!(listed.json::<serde_json::Value>().await?["instance"]["status"], json!("DOWN"));
    third.get_text("/hello").await?;
    third.stop().await?;
    assert_eq!(eureka.get(&entry(&third)).send().await?.status(), 404);

    // A URL that leads to the wrong server fails the start, and says so.
    for (variable, url, words) in [
        ("MUSTER_REGISTRY_URL", config.url(), "neither Muster's registry nor Eureka"),
        ("MUSTER_CONFIG_URL", eureka.url(), "it answers 404"),
    ] {
        let wrong =
            stock(HOST)?.env("MUSTER_REGISTRY_URL", "none").env("MUSTER_CONFIG_URL", "none");
        let mut wrong = wrong.env(variable, url).spawn()?;
        ensure!(!wrong.exited().await?.success() && wrong.log().contains(words), "{}", wrong.log());
    }
    Ok(())
}
