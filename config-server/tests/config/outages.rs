//! A remote that is down or silent, and a clone that is damaged.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::eventually;
use serde_json::json;

use crate::support::{Config, Remote};

async fn eventually_serves(config: &Config, n: i32) -> Result<()> {
    eventually("the new value", async || {
        ensure!(config.value("/shop/default", "n").await? == n);
        Ok(())
    })
    .await
}

/// In Spring such a remote blocks every reader.
#[tokio::test]
async fn a_remote_that_hangs_holds_one_fetch_and_no_reader() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1"), ("pay.yml", "n: 1")]).await?;
    // Longer than the test may take, so a reader that waited for the fetch would fail it.
    let mut config =
        Config::start(json!({ "git": { "uri": remote.uri(), "timeout": "1h" } })).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);
    assert_eq!(config.value("/shop/default", "n").await?, 1);
    remote.link.hang();
    let connections = remote.link.accepted();

    for path in ["/shop/default", "/pay/default", "/shop/default/main"] {
        let values = try_join_all((0..32).map(|_| config.value(path, "n"))).await?;
        assert!(values.iter().all(|value| value == 1));
    }
    assert_eq!(remote.link.accepted(), connections + 1);
    assert_eq!(config.health().await?["repositories"][0]["error"], "the remote is slow to answer");
    assert_eq!(config.status("/actuator/health/readiness").await?, 200);
    assert!(config.server.stop().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_silent_remote_times_out_and_is_tried_again() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    remote.link.hang();
    let config = Config::start(json!({ "git": { "uri": remote.uri(), "timeout": "1s" } })).await?;
    let (status, body) = config.get("/shop/default").await?;
    assert!(status == 503 && body.contains("cannot clone git://"), "{body}");
    assert_eq!(config.status("/actuator/health/readiness").await?, 503);
    remote.link.heal();
    eventually_serves(&config, 1).await?;
    eventually("readiness", async || config.server.get_text("/actuator/health/readiness").await)
        .await?;
    Ok(())
}

#[tokio::test]
async fn it_serves_through_an_outage_and_a_restart_during_one() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 0"), ("pay.yml", "n: 1")]).await?;
    remote.repo.git(&["branch", "--move", "trunk"])?;
    let mut config = Config::of(&remote.uri()).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 0);
    let commit = remote.repo.commit_files([("shop.yml", "n: 1")])?;
    eventually_serves(&config, 1).await?;
    remote.link.cut();
    remote.repo.commit_files([("shop.yml", "n: 2")])?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);

    config.server.restart().await?;
    assert_eq!(config.value("/pay/default", "n").await?, 1);
    assert_eq!(config.status("/actuator/health").await?, 200);
    let repository = &config.health().await?["repositories"][0];
    assert_eq!((&repository["branch"], &repository["commit"]), (&json!("trunk"), &json!(commit)));
    assert!(repository["error"].is_string() && repository["commitAgeSeconds"].is_u64());
    remote.link.heal();
    eventually_serves(&config, 2).await
}

#[tokio::test]
async fn health_never_fetches() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let config = Config::of(&remote.uri()).await?;
    config.server.logged("fetched changes").await?;
    let connections = remote.link.accepted();
    for path in ["/actuator/health", "/actuator/health/readiness", "/", "/metrics"] {
        config.status(path).await?;
    }
    assert_eq!(remote.link.accepted(), connections);
    Ok(())
}

fn clone_of(config: &Config) -> Result<PathBuf> {
    let slot =
        fs::read_dir(config.server.dir().join("clones-v1"))?.next().context("no clone")??;
    Ok(slot.path().join("clone.git"))
}

fn overwrite_packs(clone: &Path) -> std::io::Result<()> {
    for file in fs::read_dir(clone.join("objects/pack"))? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "pack") {
            let mut bytes = fs::read(&path)?;
            let end = bytes.len() - 20;
            bytes[12..end].fill(0x55);
            fs::remove_file(&path).and_then(|()| fs::write(&path, bytes))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_clone_repairs_itself() -> Result<()> {
    let damages: [fn(&Path) -> std::io::Result<()>; 6] = [
        overwrite_packs,
        |clone| fs::remove_dir_all(clone.join("objects/pack")),
        |clone| fs::remove_file(clone.join("HEAD")),
        |clone| fs::write(clone.join("refs/heads/main"), "garbage"),
        |clone| fs::write(clone.join("refs/heads/main.lock"), ""),
        |clone| fs::remove_dir_all(clone),
    ];
    let remote = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let mut config = Config::of(&remote.uri()).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 0);
    for (n, damage) in (0..).zip(damages) {
        config.server.kill()?;
        damage(&clone_of(&config)?)?;
        config.server.restart().await?;
        assert_eq!(config.value("/shop/default", "n").await?, n, "damage {n}");
        remote.repo.commit_files([("shop.yml", format!("n: {}", n + 1))])?;
        eventually_serves(&config, n + 1).await?;
    }

    fs::remove_dir_all(config.server.dir().join("clones-v1"))?;
    remote.repo.commit_files([("shop.yml", "n: 100")])?;
    eventually_serves(&config, 100).await
}

#[tokio::test]
async fn a_clone_does_not_gather_packs_for_ever() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let config = Config::of(&remote.uri()).await?;
    eventually_serves(&config, 0).await?;
    let packs = clone_of(&config)?.join("objects/pack");
    // Quicker than 128 pushes.
    for file in fs::read_dir(&packs)?.collect::<Result<Vec<_>, _>>()? {
        let extension = file.path().extension().context("no extension")?.to_owned();
        for n in 0..128 {
            fs::hard_link(
                file.path(),
                packs.join(format!("pack-{n:040}")).with_extension(&extension),
            )?;
        }
    }
    remote.repo.commit_files([("shop.yml", "n: 1")])?;
    eventually_serves(&config, 1).await?;
    assert_eq!(fs::read_dir(&packs)?.count(), 2);
    Ok(())
}

#[tokio::test]
async fn fetches_leave_no_files_open() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let config = Config::of(&remote.uri()).await?;
    eventually_serves(&config, 0).await?;
    let before = config.server.descriptors()?;
    for n in 1..=16 {
        remote.repo.commit_files([("shop.yml", format!("n: {n}"))])?;
        eventually_serves(&config, n).await?;
    }
    let after = config.server.descriptors()?;
    assert!(after < before + 8, "from {before} descriptors to {after}");
    Ok(())
}
