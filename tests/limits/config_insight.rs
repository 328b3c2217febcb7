//! How much the config server lists, follows and keeps.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{GitDaemon, GitRepo, Launch, Server, eventually};
use muster_proto::config::{
    GetStatusRequest, HistoryRequest, HistoryResponse, Selector,
    config_insight_client::ConfigInsightClient,
};
use tempfile::TempDir;

use crate::{
    KIB, MIB,
    caps::Capped,
    config::{PLAIN, change, commit, config, config_on_git, import, on_a_folder, read, save},
    crowd::{Crowd, each},
    requests::link,
    trial::capped,
};

limits! {
    revisions: config_on_git(), 200, "up to 200 revisions" => async |config, count| {
        let branch = format!("of-{count}");
        let commits = (0..count).map(|at| commit(&branch) + &change(PLAIN, "shop.yml", &format!("a: {at}")));
        import(&config.with, &String::from_iter(commits))?;
        let came = history(config, branch, count).await?.revisions.len();
        ensure!(came == count, "{came} revisions came");
        Ok(())
    };
    commits_searched_for_history: config_on_git(), 10_000, "it stopped early" => async |config, count| {
        let branch = format!("of-{count}");
        let first = commit(&branch) + &change(PLAIN, "shop.yml", "a: b");
        import(&config.with, &(first + &commit(&branch).repeat(count - 1)))?;
        let HistoryResponse { revisions, next_label } = history(config, branch, 10).await?;
        ensure!(next_label.is_empty() && revisions.len() == 1, "it stopped early");
        Ok(())
    };
    faults: config(), 1000, "1000 are listed" => async |config, count| {
        save(config, "application.yml", "[")?;
        each(0..count, async |at| Ok(config.get(&format!("/app-{at}/default")).send().await?.status())).await?;
        let status = ConfigInsightClient::new(link(config)?).get_status(GetStatusRequest {}).await?;
        let listed = status.into_inner().faults.len();
        ensure!(listed >= count, "{listed} are listed");
        Ok(())
    };
    #[ignore = "needs a release build"]
    reads_followed: refreshing(), 10_000, "not followed" => async |config, count| {
        let known = config.log().len();
        each(0..count, async |at| read(config, &format!("/app-{at}/default")).await).await?;
        if count > 10_000 {
            config.logged("reads are followed").await?;
        }
        ensure!(!config.log()[known..].contains("reads are followed"), "some are not followed");
        Ok(())
    };
    #[ignore = "needs a release build"]
    clones: cloning(), 1024, "1024 clones" => async |config, count| {
        config.with.0.resize(count, async |at| read(config, &format!("/app-{at}/default")).await).await?;
        let kept = eventually("unused clones to be deleted", async || {
            let kept = fs::read_dir(config.dir().join("clones-v1"))?.count();
            ensure!(kept <= 1024, "there are {kept}");
            Ok(kept)
        }).await?;
        ensure!(kept >= count, "it keeps {kept} clones");
        Ok(())
    };
}

/// Past a cache's limit nothing is refused, so the cap on memory is the test.
#[tokio::test]
#[ignore = "needs a release build"]
async fn a_gibibyte_of_files_passes_through_the_caches() -> Result<()> {
    let (config, files) = (config().await?, 4096);
    let keys = 256 * KIB / 64;
    let text: String = (0..keys).map(|key| format!("key.{key:04}={key:054}\n")).collect();
    for at in 0..files {
        save(&config, &format!("app-{at}.properties"), &format!("app={at}\n{text}"))?;
    }
    let reads = each(0..files, async |at| read(&config, &format!("/app-{at}/default")).await);
    capped(&config, 1024 * MIB, reads).await?.map(drop)
}

async fn history(config: &Server, branch: String, limit: usize) -> Result<HistoryResponse> {
    let selector = Selector { application: "shop".into(), label: branch, ..Selector::default() };
    let request = HistoryRequest { selector: Some(selector), limit: limit.try_into()? };
    Ok(ConfigInsightClient::new(link(config)?).history(request).await?.into_inner())
}

async fn refreshing() -> Result<Capped<(Server, TempDir)>> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let (launch, folder) = on_a_folder()?;
    let launch = launch.args(["--registry", &registry.url()]).env("MUSTER_REFRESH_ENABLED", "true");
    Capped::start(launch, (registry, folder)).await
}

async fn cloning() -> Result<Capped<(Crowd<()>, GitDaemon, GitRepo)>> {
    let repo = GitRepo::with_files([("application.yml", "found: it")])?;
    let daemon = repo.serve().await?;
    let uri = format!("git://{}/{{application}}", daemon.addr());
    let launch = Launch::muster("muster-config")?.args(["--git-uri", &uri]);
    Capped::start(launch, (Crowd::new(), daemon, repo)).await
}
