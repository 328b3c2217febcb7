//! Branches, tags and commits, and how soon a read sees them move.

use std::{fs, os::unix::fs::symlink, time::Duration};

use anyhow::Result;
use muster_harness::{GitRepo, eventually};
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Config, Remote, value};

#[tokio::test]
async fn a_read_sees_every_commit_made_before_it() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: start")]).await?;
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        for n in 0..5 {
            let commit = remote.repo.commit_files([("shop.yml", format!("n: {n}"))])?;
            assert_eq!(config.server.get_json("/shop/default").await?["version"], commit, "{uri}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_local_repository_may_be_repacked_or_swapped_for_another() -> Result<()> {
    let (first, second) = (GitRepo::new()?, GitRepo::new()?);
    let place = tempfile::tempdir()?;
    let (current, next) = (place.path().join("current"), place.path().join("next"));
    symlink(first.path(), &current)?;
    let config = Config::of(&current.to_string_lossy()).await?;
    for (n, repo) in [&first, &first, &second, &first].into_iter().enumerate() {
        let commit = repo.commit_files([("shop.yml", format!("n: {n}"))])?;
        repo.git(&["tag", "--force", "live"])?;
        repo.git(&["gc", "--quiet", "--prune=now"])?;
        // Nothing is kept of a repository that has only just changed.
        sleep(Duration::from_millis(50)).await;
        symlink(repo.path(), &next)?;
        fs::rename(&next, &current)?;
        let environment = config.server.get_json("/shop/default/live").await?;
        assert_eq!((&environment["version"], value(&environment, "n")), (&json!(commit), json!(n)));
    }
    Ok(())
}

#[tokio::test]
async fn labels_are_branches_tags_and_commits() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "at: first\nonly: first")]).await?;
    let repo = &remote.repo;
    let first = repo.git(&["rev-parse", "HEAD"])?;
    repo.git(&["tag", "light"])?;
    repo.git(&["tag", "--annotate", "--message", "Release", "v1.0"])?;
    repo.git(&["branch", "feature/x"])?;
    let second = repo.commit_files([("shop.yml", "at: second")])?;
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        for label in ["light", "v1.0", "feature(_)x", &first, &first[..8]] {
            let environment = config.server.get_json(&format!("/shop/default/{label}")).await?;
            assert_eq!(environment["version"], first, "{uri} at {label}");
        }
        let both = "/shop/default/v1.0,main";
        assert_eq!(config.server.get_json(both).await?["version"], format!("{first},{second}"));
        assert_eq!(config.value(both, "at").await?, "second");
        assert_eq!(config.value(both, "only").await?, "first");
    }
    Ok(())
}

/// Spring answers 500 for an absent commit id, which ends a client's list of fallback labels.
#[tokio::test]
async fn every_unknown_label_is_404() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "a: 1")]).await?;
    let blob = remote.repo.git(&["rev-parse", "HEAD:shop.yml"])?;
    remote.repo.git(&["tag", "of-a-file", &blob])?;
    let absent = ["1".repeat(40), "1".repeat(41), "1".repeat(64), "0".repeat(40)];
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        let names = [
            "nope",
            "master",
            "abcd",
            "main~1",
            "a%20b",
            "main.lock",
            "of-a-file",
            "main,nope",
            &blob,
        ];
        for label in names.into_iter().chain(absent.iter().map(String::as_str)) {
            assert_eq!(
                config.status(&format!("/shop/default/{label}")).await?,
                404,
                "{uri} at {label}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn force_pushes_and_deleted_branches_are_followed() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "at: first")]).await?;
    let repo = &remote.repo;
    repo.commit_files([("shop.yml", "at: second")])?;
    repo.git(&["branch", "topic"])?;
    let config = Config::of(&remote.uri()).await?;
    assert_eq!(config.value("/shop/default/topic", "at").await?, "second");

    repo.git(&["reset", "--hard", "HEAD~1"])?;
    repo.git(&["branch", "--move", "topic", "topic/renamed"])?;
    assert_eq!(config.value("/shop/default", "at").await?, "first");
    assert_eq!(config.status("/shop/default/topic").await?, 404);
    assert_eq!(config.value("/shop/default/topic(_)renamed", "at").await?, "second");
    Ok(())
}

#[tokio::test]
async fn the_default_label_is_the_remotes_own_unless_set() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "at: main")]).await?;
    remote.repo.git(&["switch", "--create", "trunk"])?;
    remote.repo.commit_files([("shop.yml", "at: trunk")])?;
    for (git, expected) in [
        (json!({ "uri": remote.uri() }), "trunk"),
        (json!({ "uri": remote.uri(), "prefer_main": true }), "main"),
        (json!({ "uri": remote.uri(), "default_label": "main" }), "main"),
        // What a work tree has checked out is no one's choice of default.
        (json!({ "uri": remote.repo.uri() }), "main"),
    ] {
        let config = Config::start(json!({ "git": git })).await?;
        assert_eq!(config.value("/shop/default", "at").await?, expected, "{git}");
    }
    Ok(())
}

#[tokio::test]
async fn with_a_refresh_rate_reads_never_fetch() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let mut rarely =
        Config::start(json!({ "git": { "uri": remote.uri(), "refresh_rate": "1h" } })).await?;
    rarely.server.logged("fetched changes").await?;
    let connections = remote.link.accepted();
    remote.repo.commit_files([("shop.yml", "n: 2")])?;
    assert_eq!(rarely.value("/shop/default", "n").await?, 1);
    assert_eq!(remote.link.accepted(), connections);
    // The clone that a restart finds is brought up to date before it is served.
    rarely.server.restart().await?;
    assert_eq!(rarely.value("/shop/default", "n").await?, 2);

    let often =
        Config::start(json!({ "git": { "uri": remote.uri(), "refresh_rate": "50ms" } })).await?;
    assert_eq!(often.value("/shop/default", "n").await?, 2);
    let commit = remote.repo.commit_files([("shop.yml", "n: 3")])?;
    eventually("a background fetch", async || {
        anyhow::ensure!(often.health().await?["repositories"][0]["commit"] == commit);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_local_repository_is_read_in_place_and_never_written() -> Result<()> {
    let repo = GitRepo::new()?;
    repo.write("shop.yml", "n: unborn")?;
    let config = Config::of(&repo.uri()).await?;
    assert_eq!(config.value("/shop/default", "n").await?, "unborn");
    repo.commit("First")?;
    repo.git(&["branch", "other"])?;
    // Each save has the same size, and comes within the same tick of the file system's clock.
    for n in 10..40 {
        repo.write("shop.yml", format!("n: {n}"))?;
        assert_eq!(config.value("/shop/default", "n").await?, n);
    }
    repo.write("shop-default.yml", "n: untracked")?;
    assert_eq!(config.value("/shop/default", "n").await?, "untracked");
    assert_eq!(config.value("/shop/default/other", "n").await?, "unborn");
    repo.git(&["pack-refs", "--all"])?;
    assert_eq!(config.value("/shop/default/other", "n").await?, "unborn");
    assert_eq!(
        repo.git(&["status", "--short", "--branch"])?,
        "## main\n M shop.yml\n?? shop-default.yml"
    );
    Ok(())
}

#[tokio::test]
async fn a_checkout_with_an_origin_follows_it_and_stands_in_for_it() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let checkout = GitRepo::new()?;
    checkout.git(&["remote", "add", "origin", &remote.uri()])?;
    let cloned = tokio::process::Command::from(checkout.command())
        .args(["pull", "-q", "origin", "main"])
        .status()
        .await?;
    assert!(cloned.success());
    checkout.commit_files([("shop.yml", "n: never pushed")])?;
    remote.repo.commit_files([("shop.yml", "n: 2")])?;
    remote.link.cut();

    let config = Config::of(&checkout.uri()).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);
    remote.link.heal();
    eventually("the origin's commit", async || {
        anyhow::ensure!(config.value("/shop/default", "n").await? == 2);
        Ok(())
    })
    .await?;
    assert_eq!(checkout.git(&["show", "HEAD:shop.yml"])?, "n: never pushed");
    Ok(())
}
