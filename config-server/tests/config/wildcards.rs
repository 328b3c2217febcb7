//! Search paths that match many folders.

use std::{fs, time::Duration};

use anyhow::Result;
use muster_harness::GitRepo;
use muster_proto::config::HistoryRequest;
use serde_json::json;

use crate::support::{Config, Remote, folder, selector, text};

#[tokio::test]
async fn a_change_costs_what_it_touches_however_many_folders_match() -> Result<()> {
    let repo = GitRepo::with_files((0..1000).map(|n| (format!("app{n}/app{n}.yml"), "n: 0")))?;
    let daemon = repo.serve().await?;
    for (change, uri) in (1..).zip([daemon.uri(), repo.uri()]) {
        let start = |paths| Config::start(json!({ "git": { "uri": uri }, "search_paths": paths }));
        let servers = [start("{application}").await?, start("*").await?];
        for config in &servers {
            config.value("/app0/default", "n").await?;
        }
        repo.commit_files([("app0/app0.yml", format!("n: {change}"))])?;
        let mut costs = Vec::new();
        for config in &servers {
            let before = config.server.cpu_time()?;
            assert_eq!(config.value("/app0/default", "n").await?, change);
            for n in 1..40 {
                assert_eq!(config.value(&format!("/app{n}/default"), "n").await?, 0);
            }
            costs.push((config.server.cpu_time()? - before).as_millis());
        }
        // Processor time, which other work on the machine does not add to.
        assert!(costs[1] < 1000 + 5 * costs[0], "{uri}: {costs:?} ms");
    }
    Ok(())
}

#[tokio::test]
async fn files_that_come_and_go_in_other_folders_are_seen() -> Result<()> {
    let remote = Remote::with_files(&[("a/shop.yml", "at: a"), ("b/pay.yml", "at: b")]).await?;
    let repo = &remote.repo;
    for uri in remote.both_uris() {
        let config = Config::start(json!({ "git": { "uri": uri }, "search_paths": "*" })).await?;
        assert_eq!(config.value("/shop/dev", "at").await?, "a");
        let mut commits = Vec::new();
        for (path, at) in [("b/shop.yml", "b"), ("c/shop.yml", "c"), ("b/application-dev.yml", "d")]
        {
            commits.push(repo.commit_files([(path, format!("at: {at}"))])?);
            assert_eq!(config.value("/shop/dev", "at").await?, at, "{uri}");
        }
        repo.commit_files([("d/web/site-dev.conf", "site")])?;
        assert_eq!(config.get("/shop/dev/main/web/site.conf").await?.1, "site");

        repo.git(&["rm", "-r", "b/shop.yml", "b/application-dev.yml", "c", "d"])?;
        let removal = repo.commit("Remove")?;
        assert_eq!(config.value("/shop/dev", "at").await?, "a");
        let request = HistoryRequest { selector: selector("shop"), limit: 3 };
        let history = config.insight()?.history(request).await?.into_inner().revisions;
        let ids: Vec<_> = history.into_iter().filter_map(|it| Some(it.commit?.id)).collect();
        assert_eq!(ids, [&*removal, &commits[1], &commits[0]]);
    }
    Ok(())
}

#[tokio::test]
async fn the_watchers_of_a_folder_share_each_look_at_it() -> Result<()> {
    let local = folder((0..1000).map(|n| (format!("app{n}/app{n}.yml"), "n: 0")))?;
    let settings = json!({ "folder": { "path": local.path() }, "search_paths": "*", "poll_interval": "200ms" });
    let config = Config::start(settings).await?;
    let mut watches = Vec::new();
    for n in 0..100 {
        watches.push(config.watch(&format!("app{n}")).await?.0);
    }
    let before = config.server.cpu_time()?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let idle = config.server.cpu_time()? - before;
    assert!(idle < Duration::from_millis(600), "{idle:?} of processor time");

    fs::write(local.path().join("app999/app7.yml"), "n: 1")?;
    assert_eq!(text(&watches[7].environment().await?, "n"), "1");
    Ok(())
}
