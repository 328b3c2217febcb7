//! Every view that an operator has agrees with what applications get.

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, eventually};
use muster_proto::config::{
    DescribeRequest, DescribeResponse, DiffRequest, GetStatusRequest, GetStatusResponse,
    HistoryRequest, ListWatchersRequest, Selector, WatcherState, is_source_outage,
};
use serde_json::json;

use crate::support::{Config, HELLO, Remote, selector};

async fn describe(config: &Config, application: &str, profiles: &str) -> Result<DescribeResponse> {
    let profiles = profiles.split_terminator(',').map(String::from).collect();
    let selector = Some(Selector { application: application.into(), profiles, label: "".into() });
    Ok(config.insight()?.describe(DescribeRequest { selector }).await?.into_inner())
}

async fn status(config: &Config) -> Result<GetStatusResponse> {
    Ok(config.insight()?.get_status(GetStatusRequest {}).await?.into_inner())
}

#[tokio::test]
async fn every_view_names_the_commit_that_broke_a_file_or_a_cipher() -> Result<()> {
    for (content, reads_fail) in [("n: [", false), ("n: '{cipher}00ff'", true)] {
        let repo = GitRepo::with_files([("pay.yml", "n: 0")])?;
        let good = repo.commit_files([("shop.yml", format!("n: '{HELLO}'"))])?;
        let remote = repo.serve().await?;
        let git = json!({ "uri": format!("git://{}/config", remote.addr()) });
        let config = Config::start(json!({ "git": git, "encrypt": { "key": "muster" } })).await?;
        let (watch, first) = config.watch("shop").await?;
        watch.answer(&first.version, None)?;
        assert_eq!(describe(&config, "shop", "").await?.read_failure, None);

        let broken = repo.commit_files([("shop.yml", content)])?;
        repo.commit_files([("pay.yml", "n: 1")])?;
        let described = describe(&config, "shop", "").await?;
        assert_eq!(described.read_failure.is_some(), reads_fail);
        let fault = described.read_failure.or(described.faults.first().cloned());
        assert_eq!(fault.as_ref().context("no fault")?.commit, broken);

        let mut insight = config.insight()?;
        let request = DiffRequest { selector: selector("shop"), from_label: good };
        let diff = insight.diff(request).await?.into_inner();
        assert_eq!(diff.read_failure.or(diff.faults.first().cloned()), fault);
        let request = HistoryRequest { selector: selector("shop"), limit: 0 };
        assert_eq!(insight.history(request).await?.into_inner().revisions[0].fault, fault);
        eventually("the watcher to be held back", async || {
            let listed = config.insight()?.list_watchers(ListWatchersRequest::default()).await?;
            let watcher = &listed.get_ref().watchers[0];
            ensure!(watcher.state() == WatcherState::HeldBack && watcher.fault == fault);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_shared_file_is_one_cause_and_a_question_lists_no_fault() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 0")])?;
    repo.commit_files([("application.yml", "n: [")])?;
    let config = Config::of(&repo.uri()).await?;
    for name in ["shop", "pay", "stock"] {
        assert_eq!(config.status(&format!("/{name}/default")).await?, 200);
    }
    assert_eq!(describe(&config, "misspelt", "").await?.faults.len(), 1);
    let status = status(&config).await?;
    let causes = status.faults_by_cause();
    assert_eq!(Vec::from_iter(causes.iter().map(|(_, held)| held.len())), [3]);
    Ok(())
}

#[tokio::test]
async fn a_remotes_trouble_belongs_to_its_own_applications() -> Result<()> {
    let (common, own) = (
        Remote::with_files(&[("pay.yml", "n: 1")]).await?,
        Remote::with_files(&[("shop.yml", "n: 1")]).await?,
    );
    own.link.cut();
    let repos = json!([{ "uri": own.uri(), "patterns": ["shop"] }]);
    let config = Config::start(json!({ "git": { "uri": common.uri(), "repos": repos } })).await?;

    let request = DescribeRequest { selector: selector("shop") };
    let refusal = config.insight()?.describe(request).await.unwrap_err();
    assert!(is_source_outage(&refusal) && refusal.message().contains(&own.uri()), "{refusal}");
    let repositories = describe(&config, "pay", "").await?.repositories;
    let shown = repositories.into_iter().map(|it| (it.location, it.error));
    assert_eq!(Vec::from_iter(shown), [(common.uri(), String::new())]);
    Ok(())
}

#[tokio::test]
async fn names_that_nothing_is_written_for_are_pointed_out() -> Result<()> {
    let repo = GitRepo::with_files([
        ("application.yml", "spring.profiles.group.live: eu"),
        ("shop.yml", "n: 1\n---\nspring.config.activate.on-profile: dev | test\nn: 2"),
        ("shop-eu.yml", "n: 3"),
        ("old.yml", "n: 1\n---\nspring.profiles: dev\nn: 2"),
        ("pay/application.yml", "n: 1"),
    ])?;
    let settings = json!({ "git": { "uri": repo.uri() }, "search_paths": "{application}" });
    let config = Config::start(settings).await?;
    for (application, profiles, expected) in [
        ("shop", "", ""),
        ("shop", "eu,test,live", ""),
        ("pay,application", "default", ""),
        ("old", "dev", ""),
        ("old", "dve", "dve"),
        ("shop", "eu,e", "e"),
        ("shop,sho", "prod", "sho prod"),
    ] {
        let described = describe(&config, application, profiles).await?;
        let unmatched = [described.unmatched_applications, described.unmatched_profiles].concat();
        assert_eq!(unmatched.join(" "), expected, "{application}/{profiles}");
    }
    Ok(())
}

#[tokio::test]
async fn a_key_lists_what_it_overrides_with_secrets_masked() -> Result<()> {
    let repo = GitRepo::with_files([
        ("application.yml", format!("max-size: '{HELLO}'")),
        ("shop.yml", "alone: 1\nmaxSize: 2".into()),
        ("shop-eu.yml", "maxSize: 3".into()),
    ])?;
    let described = describe(&Config::of(&repo.uri()).await?, "shop", "eu").await?;
    let overridden = |key: &str| {
        let settings = described.settings.iter().filter(|setting| setting.key == key);
        let losers = settings.flat_map(|setting| &setting.overrides);
        Vec::from_iter(losers.map(|it| format!("{} {}:{}", it.text, it.file, it.line)))
    };
    assert_eq!(overridden("maxSize"), ["2 shop.yml:2", "****** application.yml:1"]);
    assert!(overridden("alone").is_empty());
    Ok(())
}

#[tokio::test]
async fn the_head_is_current_though_nobody_watches() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let settings = json!({ "git": { "uri": remote.uri() }, "poll_interval": "50ms" });
    let config = Config::start(settings).await?;
    for number in 2..4 {
        let head = remote.repo.commit_files([("shop.yml", format!("n: {number}"))])?;
        eventually("the new head", async || {
            let repository = status(&config).await?.repositories.remove(0);
            ensure!(repository.head.is_some_and(|commit| commit.id == head));
            Ok(())
        })
        .await?;
    }
    Ok(())
}
