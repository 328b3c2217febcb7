//! A fault names the commit that brought it, since that is the one that somebody will revert.

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, eventually};
use muster_proto::config::ListWatchersRequest;
use serde_json::{Value, json};

use crate::support::{Config, Remote};

async fn blamed(config: &Config, path: &str) -> Result<Value> {
    let (status, body) = config.get(path).await?;
    ensure!(status == 500, "{body}");
    Ok(serde_json::from_str::<Value>(&body)?["commit"].take())
}

#[tokio::test]
async fn a_file_that_never_loaded_names_the_commit_that_added_it() -> Result<()> {
    let repo = GitRepo::with_files([("pay.yml", "n: 1")])?;
    let broken = repo.commit_files([("shop.yml", "n: [")])?;
    let head = repo.commit_files([("pay.yml", "n: 2")])?;
    let config = Config::of(&repo.uri()).await?;
    assert_eq!(blamed(&config, "/shop/default").await?, broken);
    assert_eq!(blamed(&config, &format!("/shop/default/{head}")).await?, broken);
    Ok(())
}

#[tokio::test]
async fn a_value_that_does_not_decrypt_names_the_commit_that_wrote_it() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "a: 1"), ("web.yml", "a: 1")]).await?;
    let repo = &remote.repo;
    let bad = "b: '{cipher}00'";
    let broken = repo.commit_files([("shop.yml", format!("a: 1\n{bad}"))])?;
    repo.commit_files([("shop.yml", format!("a: 2\n{bad}"))])?;
    let broken_file = repo.commit_files([("web.yml", bad)])?;
    repo.commit_files([("pay.yml", "a: 1")])?;
    let start = |uri| {
        let encrypt = json!({ "key": "muster", "decrypt_files": true });
        Config::start(json!({ "git": { "uri": uri }, "encrypt": encrypt }))
    };
    let (cloned, in_place) = (start(remote.uri()).await?, start(repo.uri()).await?);
    assert_eq!(blamed(&cloned, "/shop/default").await?, broken);
    assert_eq!(blamed(&cloned, "/pay/default/main/web.yml").await?, broken_file);
    assert_eq!(blamed(&in_place, "/shop/default").await?, broken);
    repo.write("pay.yml", bad)?;
    assert_eq!(blamed(&in_place, "/pay/default").await?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_rejection_names_the_commit_that_brought_the_rejected_value() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "limits.max-items: 1\nmotd: a")]).await?;
    let repo = &remote.repo;
    let config =
        Config::start(json!({ "git": { "uri": remote.uri(), "refresh_rate": "1h" } })).await?;
    let (mut watch, first) = config.watch("shop").await?;
    watch.answer(&first.version, None)?;
    let save = |items, motd| {
        repo.commit_files([("shop.yml", format!("limits.max-items: {items}\nmotd: {motd}"))])
    };
    // The commits so far arrive together, with one for another application on top.
    let mut reject = async |reason: &str| {
        repo.commit_files([("pay.yml", format!("note: '{reason}'"))])?;
        config.server.post("/monitor").send().await?.error_for_status()?;
        let offered = watch.environment().await?.version;
        let rejections = config.server.metric("muster_config_rejections_total").await?;
        watch.answer(&offered, Some(reason))?;
        eventually("the rejection", async || {
            ensure!(config.server.metric("muster_config_rejections_total").await? > rejections);
            let listed = config.insight()?.list_watchers(ListWatchersRequest::default()).await?;
            Ok(listed.into_inner().watchers.remove(0).rejection.context("none")?.version)
        })
        .await
    };

    let broken = save(0, "a")?;
    assert_eq!(reject("too few").await?, broken);
    save(0, "b")?;
    assert_eq!(reject("too few").await?, broken, "the reason is the same");
    let broken = save(-1, "b")?;
    save(-1, "c")?;
    assert_eq!(reject("`limits.maxItems`: too few").await?, broken, "the reason names the key");
    Ok(())
}
