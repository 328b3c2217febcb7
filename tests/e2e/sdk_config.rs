//! The SDK's configuration against real config servers.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, Proxy, Server, eventually};
use muster_proto::config::{
    ListWatchersRequest, Watcher, config_insight_client::ConfigInsightClient,
};
use muster_sdk::{Muster, MusterBuilder, config::Live};
use serde::Deserialize;

#[derive(Debug, Deserialize, PartialEq)]
struct Limits {
    max_items: u32,
    timeout: Duration,
    release: String,
}

fn repository() -> Result<GitRepo> {
    GitRepo::with_files([
        ("application.yml", "limits: {timeout: 2s, release: 1.10}"),
        ("orders.yml", "limits.max-items: 1"),
        ("orders-eu.properties", "limits.maxItems=${quota}"),
    ])
}

fn set_max_items(repo: &GitRepo, value: &str) -> Result<String> {
    repo.commit_files([("orders.yml", format!("# Limits\nlimits.max-items: {value}"))])
}

fn server(repo: &GitRepo) -> Result<Launch> {
    let launch = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]);
    Ok(launch.env("MUSTER_POLL_INTERVAL", "100ms"))
}

fn orders(urls: &str) -> MusterBuilder {
    Muster::builder("orders").without_discovery().config_server(urls)
}

async fn limits(builder: MusterBuilder) -> Result<Live<Limits>> {
    Ok(builder.connect().await?.config().bind("limits")?)
}

async fn reaches(limits: &Live<Limits>, max_items: u32) -> Result<()> {
    eventually("the new value", async || {
        ensure!(limits.get().max_items == max_items, "{limits:?}");
        Ok(())
    })
    .await
}

async fn watcher_where(server: &Server, holds: impl Fn(&Watcher) -> bool) -> Result<Watcher> {
    eventually("the watcher's answer", async || {
        let mut client = ConfigInsightClient::new(
            tonic::transport::Endpoint::new(server.url())?.connect().await?,
        );
        let watchers = client.list_watchers(ListWatchersRequest::default()).await?.into_inner();
        watchers
            .watchers
            .iter()
            .find(|watcher| holds(watcher))
            .cloned()
            .with_context(|| format!("{watchers:?}"))
    })
    .await
}

#[tokio::test]
async fn the_server_ranks_above_files_and_below_other_sources() -> Result<()> {
    let repo = repository()?;
    let server = server(&repo)?.start().await?;
    let file = server.dir().join("local.yml");
    fs::write(&file, "quota: 7\nlimits.timeout: 9s")?;
    let memory = muster_sdk::config::MemorySource::new();
    let builder = orders(&server.url())
        .config_source(memory.clone())
        .config_file(file)
        .config_defaults("quota: 6");
    let limits = limits(builder.profiles(["eu"])).await?;
    let expected = Limits { max_items: 7, timeout: Duration::from_secs(2), release: "1.10".into() };
    assert_eq!(*limits.get(), expected);
    memory.set("limits.max-items: 8").await?;
    assert_eq!(limits.get().max_items, 8);
    Ok(())
}

#[tokio::test]
async fn commits_arrive_by_themselves_and_the_server_hears_the_outcome() -> Result<()> {
    let repo = repository()?;
    let server = server(&repo)?.start().await?;
    let mut limits = limits(orders(&server.url()).instance_id("orders-1")).await?;

    let good = set_max_items(&repo, "2")?;
    reaches(&limits, 2).await?;
    let change = limits.changed().await;
    assert_eq!(
        (&change.keys[..], change.version.as_ref()),
        (&["limits.max-items".to_owned()][..], Some(&good))
    );

    let bad = set_max_items(&repo, "hunter2")?;
    let watcher = watcher_where(&server, |watcher| watcher.rejection.is_some()).await?;
    assert_eq!((watcher.instance.as_str(), watcher.applied_version), ("orders-1", Some(good)));
    let rejection = watcher.rejection.unwrap();
    assert_eq!(rejection.version, bad);
    assert!(
        rejection.reason.contains("`limits.max-items` (orders.yml:2)")
            && !rejection.reason.contains("hunter2")
    );
    assert_eq!(limits.get().max_items, 2);

    let mended = set_max_items(&repo, "3")?;
    watcher_where(&server, |watcher| watcher.applied_version.as_ref() == Some(&mended)).await?;
    assert_eq!(limits.get().max_items, 3);
    Ok(())
}

#[tokio::test]
async fn a_watcher_goes_by_its_instance_id_once_it_registers() -> Result<()> {
    let repo = repository()?;
    let mut server = server(&repo)?.start().await?;
    let muster = orders(&server.url()).connect().await?;
    let lease = muster.register("127.0.0.1:81".parse()?).await?;
    watcher_where(&server, |watcher| watcher.instance == lease.id()).await?;
    server.kill()?;
    server.respawn()?;
    watcher_where(&server, |watcher| watcher.instance == lease.id()).await.map(drop)
}

#[tokio::test]
async fn a_refresh_sees_a_push_that_no_poll_has() -> Result<()> {
    let repo = repository()?;
    let daemon = repo.serve().await?;
    let launch = Launch::muster("muster-config")?.args(["--git-uri", &daemon.uri()]);
    let mut server = launch.env("MUSTER_POLL_INTERVAL", "1h").start().await?;
    let muster = orders(&server.url()).connect().await?;
    let config = muster.config();
    assert!(config.refresh().await?.is_empty());
    set_max_items(&repo, "2")?;
    assert_eq!(config.refresh().await?, ["limits.max-items"]);
    server.kill()?;
    assert!(config.refresh().await.unwrap_err().to_string().contains(&server.url()));
    assert_eq!(config.get("limits.max-items")?, Some(2));
    Ok(())
}

#[tokio::test]
async fn it_moves_between_servers_and_outlives_them_all() -> Result<()> {
    let repo = repository()?;
    let (mut first, mut second) = tokio::try_join!(server(&repo)?.start(), server(&repo)?.start())?;
    let limits = limits(orders(&format!("{},{}", first.url(), second.url()))).await?;
    first.kill()?;
    set_max_items(&repo, "2")?;
    reaches(&limits, 2).await?;
    second.stop().await?;
    set_max_items(&repo, "3")?;
    assert_eq!(limits.get().max_items, 2);
    first.respawn()?;
    reaches(&limits, 3).await
}

#[tokio::test]
async fn a_start_without_a_server_needs_a_cache_or_an_explicit_choice() -> Result<()> {
    let repo = repository()?;
    let server = server(&repo)?.start().await?;
    let (proxy, other) = (Proxy::to(server.addr()).await?, Proxy::to(server.addr()).await?);
    let folder = server.dir().join("cache");
    let cached = |url: String| orders(&url).cache_dir(&folder).config_wait(Duration::ZERO);

    let running = limits(cached(proxy.url())).await?;
    set_max_items(&repo, "bad")?;
    watcher_where(&server, |watcher| watcher.rejection.is_some()).await?;
    drop(running);
    let file = folder.join("config@orders@@.cache");
    let mode = |path| fs::metadata(path).map(|metadata| metadata.permissions().mode() & 0o777);
    assert_eq!((mode(&folder)?, mode(&file)?), (0o700, 0o600));

    proxy.cut();
    other.cut();
    let from_cache = limits(cached(proxy.url())).await?;
    assert_eq!(from_cache.get().max_items, 1, "a rejected commit is never cached");
    let optional = orders(&proxy.url()).config_optional().connect().await?;
    let late = optional.config().bind::<Option<String>>("limits.release")?;
    assert_eq!(*late.get(), None);

    let refusal = async |builder: MusterBuilder| builder.connect().await.unwrap_err().to_string();
    let error = refusal(orders(&proxy.url()).config_wait(Duration::ZERO)).await;
    assert!(error.contains(&proxy.url()) && error.contains("MUSTER_CONFIG_URL"), "{error}");
    refusal(cached(proxy.url()).profiles(["eu"])).await;
    refusal(cached(other.url())).await;
    let whole = fs::read(&file)?;
    fs::write(&file, &whole[..whole.len() - 1])?;
    refusal(cached(proxy.url())).await;

    set_max_items(&repo, "4")?;
    proxy.heal();
    reaches(&from_cache, 4).await?;
    eventually("the optional server's values", async || {
        late.get().as_ref().clone().context("none yet")
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn values_that_fail_to_bind_at_a_start_leave_the_last_good_ones_in_the_cache() -> Result<()> {
    let repo = repository()?;
    let server = server(&repo)?.start().await?;
    let proxy = Proxy::to(server.addr()).await?;
    let cached = || orders(&proxy.url()).cache_dir(server.dir().join("cache"));
    let from_cache = async || {
        proxy.cut();
        let max_items = limits(cached()).await?.get().max_items;
        proxy.heal();
        anyhow::Ok(max_items)
    };
    limits(cached()).await?;

    set_max_items(&repo, "bad")?;
    assert!(limits(cached()).await.is_err());
    assert!(cached().connect().await?.config().get::<u32>("limits.max-items").is_err());
    assert_eq!(from_cache().await?, 1);

    // The older values would not bind to this either, so the newer ones are not at fault.
    set_max_items(&repo, "2")?;
    assert!(cached().connect().await?.config().bind::<u32>("absent").is_err());
    assert_eq!(from_cache().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_refusal_fails_the_start_even_with_a_cache() -> Result<()> {
    let repo = repository()?;
    let server =
        server(&repo)?.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hunter2").start().await?;
    let as_ann = |password| {
        let url = format!("http://ann:{password}@{}", server.addr());
        orders(&url).cache_dir(server.dir().join("cache")).config_optional()
    };
    assert_eq!(limits(as_ann("hunter2")).await?.get().max_items, 1);
    let error = as_ann("hunter3").connect().await.unwrap_err().to_string();
    assert!(error.contains(&server.url()) && !error.contains("hunter"), "{error}");
    let error = as_ann("hunter2").config_label("nowhere").connect().await.unwrap_err().to_string();
    assert!(error.contains("nowhere"), "{error}");
    Ok(())
}
