//! The `Watch` stream.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, eventually};
use muster_proto::config::{
    GetRequest, ListWatchersRequest, Outcome, Subscribe, config_client::ConfigClient,
    property::Typed, watch_response::Response,
};
use serde_json::json;
use tonic::{Code, Status};

use crate::support::{Config, HELLO, Remote, Watch, folder, selector, subscription, text};

#[tokio::test]
async fn grpc_carries_the_text_as_written() -> Result<()> {
    let local = folder([("shop.yml", format!("version: 1.10\ncountry: no\npassword: '{HELLO}'"))])?;
    let config = Config::start(
        json!({ "folder": { "path": local.path() }, "encrypt": { "key": "muster" } }),
    )
    .await?;
    let mut client = ConfigClient::new(config.link("")?);
    let environment = client.get(GetRequest { selector: selector("shop") }).await?.into_inner();
    let properties = environment.sources[0].properties.iter();
    let properties: Vec<_> =
        properties.map(|p| (p.text.as_str(), p.typed.clone(), p.line, p.secret)).collect();
    assert_eq!(
        properties,
        [
            ("1.10", Some(Typed::Float(1.1)), 1, false),
            ("no", Some(Typed::Boolean(false)), 2, false),
            ("hello", None, 3, true)
        ]
    );
    assert_eq!(client.get(GetRequest::default()).await.unwrap_err().code(), Code::InvalidArgument);
    Ok(())
}

#[tokio::test]
async fn a_watcher_hears_only_of_changes_to_its_own_values() -> Result<()> {
    let remote = Remote::with_files(&[
        ("application.yml", "n: 0\nhosts: [a]"),
        ("shop.yml", "n: 1\nhosts: [b]"),
    ])
    .await?;
    let config =
        Config::start(json!({ "git": { "uri": remote.uri() }, "poll_interval": "20ms" })).await?;
    let (mut shop, _) = config.watch("shop").await?;
    let (mut pay, _) = config.watch("pay").await?;
    for (n, shop_file) in
        [("7", "# A comment\nn: 1\nhosts: [b]"), ("8", "hosts: [b]\nn: 1"), ("9", "broken: [")]
    {
        // All that changes in the shared file is hidden from shop by its own.
        remote.repo.commit_files([
            ("application.yml", format!("n: {n}\nhosts: [a, {n}]")),
            ("shop.yml", shop_file.into()),
        ])?;
        assert_eq!(text(&pay.environment().await?, "n"), n);
    }
    let commit = remote.repo.commit_files([("shop.yml", "n: 2")])?;
    let changed = shop.environment().await?;
    assert_eq!((text(&changed, "n"), &changed.version), ("2", &commit));
    Ok(())
}

#[tokio::test]
async fn saves_and_commits_in_place_arrive_without_a_poll() -> Result<()> {
    let (repo, bare) = (GitRepo::with_files([("shop.yml", "n: 1")])?, GitRepo::bare()?);
    let push = || repo.git(&["push", &bare.uri(), "main"]);
    push()?;
    let start = |uri| {
        Config::start(
            json!({ "git": { "uri": uri }, "search_paths": "later/on", "poll_interval": "1h" }),
        )
    };
    let (of_work_tree, of_bare) = (start(repo.uri()).await?, start(bare.uri()).await?);
    let ((mut saves, _), (mut pushes, _)) =
        (of_work_tree.watch("shop").await?, of_bare.watch("shop").await?);
    for (path, n) in [("shop.yml", "2"), ("later/on/shop.yml", "3"), ("later/on/shop.yml", "4")] {
        repo.write(path, format!("n: {n}"))?;
        assert_eq!(text(&saves.environment().await?, "n"), n);
        assert_eq!(repo.commit("Change")?, saves.environment().await?.version);
        push()?;
        assert_eq!(text(&pushes.environment().await?, "n"), n);
    }
    Ok(())
}

#[tokio::test]
async fn a_work_trees_edits_are_never_announced_as_the_commit_that_lacks_them() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "shared: 1"), ("shop.yml", "n: 1")])?;
    let mut commit = repo.git(&["rev-parse", "HEAD"])?;
    let config = Config::of(&repo.uri()).await?;
    let ((mut shop, _), (mut pay, _)) = (config.watch("shop").await?, config.watch("pay").await?);
    let edits: [&dyn Fn() -> Result<()>; 3] =
        [&|| repo.write("shop.yml", "n: 2"), &|| repo.write("shop-default.yml", "n: 3"), &|| {
            Ok(fs::remove_file(repo.path().join("shop-default.yml"))?)
        }];
    for edit in edits {
        edit()?;
        let edited = shop.environment().await?;
        assert_eq!(edited.version, format!("{commit}-dirty"));
        assert_eq!(config.server.get_json("/shop/default").await?["version"], commit);
        assert_eq!(config.watch("pay").await?.1.version, commit);

        commit = repo.commit("Change")?;
        let committed = shop.environment().await?;
        assert_eq!((&committed.version, committed.digest), (&commit, edited.digest));
    }
    // Those commits were no news to another application, and other line ends are no edit.
    repo.write("shop.yml", "# Saved again\r\nn: 2\r\n")?;
    assert_eq!(config.watch("shop").await?.1.version, commit);
    repo.write("pay.yml", "n: 4")?;
    assert_eq!(text(&pay.environment().await?, "n"), "4");
    Ok(())
}

#[tokio::test]
async fn a_failure_leaves_the_watch_open() -> Result<()> {
    let local = folder([("shop.yml", "n: 1")])?;
    let mut config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    let (mut watch, _) = config.watch("shop").await?;
    fs::write(local.path().join("shop.yml"), "n: '{cipher}00'")?;
    assert!(
        matches!(watch.next().await?, Response::Failure(failure) if failure.message.contains("`n`"))
    );
    let refused = Watch::open(config.link("")?, subscription("shop")).await.unwrap_err();
    assert_eq!(refused.code(), Code::FailedPrecondition);
    fs::write(local.path().join("shop.yml"), "n: 2")?;
    assert_eq!(text(&watch.environment().await?, "n"), "2");

    let (stopped, ended) = tokio::join!(config.server.stop(), watch.next());
    assert!(stopped?.success());
    assert_eq!(ended.unwrap_err().downcast::<Status>()?.code(), Code::Unavailable);
    Ok(())
}

#[tokio::test]
async fn a_server_that_lacks_the_watchers_commit_fetches_first() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let ahead = Config::of(&remote.repo.uri()).await?;
    let behind =
        Config::start(json!({ "git": { "uri": remote.uri(), "refresh_rate": "1h" } })).await?;
    behind.server.logged("fetched changes").await?;
    let resume = async |n: &str| {
        remote.repo.commit_files([("shop.yml", format!("n: {n}"))])?;
        let (_, has) = ahead.watch("shop").await?;
        let subscribe =
            Subscribe { version: has.version, digest: has.digest, ..subscription("shop") };
        anyhow::Ok(Watch::open(behind.link("")?, subscribe).await)
    };
    assert!(matches!(resume("2").await??.next().await?, Response::Unchanged(_)));
    remote.link.cut();
    assert_eq!(resume("3").await?.unwrap_err().code(), Code::Unavailable);
    Ok(())
}

#[tokio::test]
async fn operators_see_who_applied_and_who_rejected() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let config = Config::of(&repo.uri()).await?;
    let (mut watch, first) = config.watch("shop").await?;
    watch.answer(&first.version, None)?;
    repo.commit_files([("shop.yml", "n: -1")])?;
    let second = watch.environment().await?;
    watch.answer(&second.version, Some("n must be positive"))?;
    let watchers = async || {
        anyhow::Ok(
            config
                .insight()?
                .list_watchers(ListWatchersRequest::default())
                .await?
                .into_inner()
                .watchers,
        )
    };
    let watcher = eventually("the rejection", async || {
        let watcher = watchers().await?.remove(0);
        ensure!(watcher.rejection.is_some());
        Ok(watcher)
    })
    .await?;
    assert_eq!(
        (watcher.instance.as_str(), watcher.applied_version),
        ("shop-1", Some(first.version))
    );
    assert_eq!(watcher.offered_version, second.version);
    assert_eq!(watcher.rejection.unwrap().reason, "n must be positive");

    drop(watch);
    eventually("the watcher to go", async || {
        ensure!(watchers().await?.is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn keys_that_need_a_restart_are_bounded_and_last_until_the_next_applied_outcome() -> Result<()>
{
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let config = Config::of(&repo.uri()).await?;
    let (watch, first) = config.watch("shop").await?;
    let version = first.version;
    let shows = async |keys: &[String], rejected: bool| {
        eventually("the outcome", async || {
            let listed = config.insight()?.list_watchers(ListWatchersRequest::default()).await?;
            let watcher = listed.into_inner().watchers.remove(0);
            ensure!(watcher.restart_keys == keys && watcher.rejection.is_some() == rejected);
            Ok(())
        })
        .await
    };
    let restart_keys = vec!["€".repeat(100); 70];
    watch.send(Outcome { version: version.clone(), rejection: None, restart_keys })?;
    let kept = vec!["€".repeat(85); 64];
    shows(&kept, false).await?;
    watch.answer(&version, Some("no"))?;
    shows(&kept, true).await?;
    watch.answer(&version, None)?;
    shows(&[], false).await
}
