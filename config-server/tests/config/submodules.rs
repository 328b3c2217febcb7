//! Git submodules, each behind a `git daemon` of its own.

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, eventually};
use serde_json::json;

use crate::support::{Config, Remote, text};

/// Commits `url` at `commit` as the only submodule, whether or not either exists.
fn pin(repo: &GitRepo, path: &str, url: &str, commit: &str) -> Result<String> {
    repo.write(".gitmodules", format!("[submodule \"x\"]\n\tpath = {path}\n\turl = {url}\n"))?;
    repo.git(&["add", ".gitmodules"])?;
    repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")])?;
    repo.git(&["commit", "--message", "Move the submodule"])?;
    head(repo)
}

fn head(repo: &GitRepo) -> Result<String> {
    repo.git(&["rev-parse", "HEAD"])
}

async fn start(uri: &str) -> Result<Config> {
    let git = json!({ "uri": uri, "submodules": true, "search_paths": ["**"] });
    Config::start(json!({ "git": git, "poll_interval": "50ms" })).await
}

#[tokio::test]
async fn each_commit_is_served_with_the_submodules_that_it_names() -> Result<()> {
    let inner = Remote::with_files(&[("application.yml", "inner: 1")]).await?;
    let shared = Remote::with_files(&[("shop.yml", "n: 1"), ("site.conf", "n=${n}")]).await?;
    let top = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let named = pin(&shared.repo, "inner", &inner.uri(), &head(&inner.repo)?)?;
    let first = pin(&top.repo, "lib/shared", &shared.uri(), &named)?;
    let mut config = start(&top.uri()).await?;
    let (mut watch, environment) = config.watch("shop").await?;
    assert_eq!([text(&environment, "n"), text(&environment, "inner")], ["1", "1"]);
    assert_eq!(config.get("/shop/default/main/site.conf").await?, (200, "n=1".into()));

    shared.repo.write("shop.yml", "n: 2")?;
    shared.repo.git(&["commit", "--message", "Two", "shop.yml"])?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);
    let second = pin(&top.repo, "lib/shared", &shared.uri(), &head(&shared.repo)?)?;
    let mut changed = watch.next().await?;
    // On a loaded machine the fetch may outlast its wait, and the watcher then hears at a later poll.
    while !format!("{changed:?}").contains(&second) {
        changed = watch.next().await?;
    }
    assert_eq!(config.value("/shop/default", "n").await?, 2);
    assert_eq!(config.value(&format!("/shop/default/{first}"), "n").await?, 1);
    assert_eq!(config.status(&format!("/shop/default/{named}")).await?, 404);

    [&top, &shared, &inner].iter().for_each(|remote| remote.link.cut());
    config.server.restart().await?;
    assert_eq!(config.value("/shop/default", "n").await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_commit_that_was_not_pushed_leaves_the_last_good_one_until_it_is() -> Result<()> {
    let shared = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let top = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let good = pin(&top.repo, "shared", &shared.uri(), &head(&shared.repo)?)?;
    let config = start(&top.uri()).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);

    let laptop = GitRepo::new()?;
    laptop.git(&["pull", &shared.repo.uri(), "main"])?;
    let unpushed = laptop.commit_files([("shop.yml", "n: 2")])?;
    let early = pin(&top.repo, "shared", &shared.uri(), &unpushed)?;
    eventually("the fault", async || {
        assert_eq!(config.server.get_json("/shop/default").await?["version"], good);
        let health = config.health().await?.to_string();
        ensure!(
            health.contains(&format!("lacks the commit {unpushed}")) && health.contains(&early)
        );
        Ok(())
    })
    .await?;

    let (mut watch, _) = config.watch("shop").await?;
    shared.repo.git(&["pull", &laptop.uri(), "main"])?;
    assert_eq!(text(&watch.environment().await?, "n"), "2");
    Ok(())
}

#[tokio::test]
async fn a_submodule_that_cannot_be_read_is_never_taken_for_an_empty_one() -> Result<()> {
    let shared = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let top = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let on_disk = pin(&top.repo, "shared", &shared.repo.uri(), &head(&shared.repo)?)?;
    top.repo.write(".gitmodules", "")?;
    top.repo.git(&["commit", "--message", "Lose the list", ".gitmodules"])?;
    let unlisted = head(&top.repo)?;
    pin(&top.repo, "shared", &shared.uri(), &head(&shared.repo)?)?;
    shared.link.cut();
    let config = start(&top.uri()).await?;
    let (status, body) = config.get("/shop/default").await?;
    assert!(status == 503 && body.contains(&shared.uri()), "{status} {body}");
    let (status, body) = config.get(&format!("/shop/default/{on_disk}")).await?;
    assert!(status == 500 && body.contains("cannot be on this machine"), "{status} {body}");
    let (status, body) = config.get(&format!("/shop/default/{unlisted}")).await?;
    assert!(status == 500 && body.contains(".gitmodules has no `url`"), "{status} {body}");
    assert!(!config.server.log().contains("repairing"));

    shared.link.heal();
    eventually("the clone", async || config.value("/shop/default", "n").await).await?;
    // Unless they are asked for, submodules are not read.
    let plain =
        Config::start(json!({ "git": { "uri": top.uri() }, "search_paths": "shared" })).await?;
    assert_eq!(plain.value("/shop/default", "n").await?, 0);
    Ok(())
}
