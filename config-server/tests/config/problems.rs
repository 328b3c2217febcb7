//! What the server tells the registry's journal, and what it remembers through a restart.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, Server, eventually, free_port};
use muster_net::{Dialer, Link};
use muster_proto::{
    config::{GetStatusRequest, RefreshSpringRequest},
    journal::{
        EntryKind, EntryQuery, GetOverviewRequest, Problem, Severity, journal_client::JournalClient,
    },
    registry::{Instance, RegisterRequest, registry_client::RegistryClient},
};
use serde_json::{Value, json};

use crate::support::{Config, Remote};

struct Fleet {
    config: Config,
    registry: Server,
}

impl Fleet {
    async fn start(git: Value) -> Result<Self> {
        let registry = Launch::muster("muster-registry")?.start().await?;
        let settings = json!({
            "git": git, "registry": registry.url(), "poll_interval": "100ms", "encrypt": { "key": "muster" },
        });
        Ok(Self { config: Config::start(settings).await?, registry })
    }

    fn journal(&self) -> Result<JournalClient<Link>> {
        Ok(JournalClient::new(Link::new(self.registry.url().parse()?, Dialer::default())))
    }

    /// Waits for a problem of this kind whose cause has these words.
    async fn problem(&self, kind: &str, words: &str) -> Result<Problem> {
        eventually("the problem", async || {
            let open = self.journal()?.get_overview(GetOverviewRequest {}).await?.into_inner().open;
            let found = open.iter().find(|it| it.kind == kind && it.cause.contains(words));
            found.cloned().with_context(|| format!("{open:?}"))
        })
        .await
    }

    /// Waits for the entry of `last`, and returns the services and the author of each commit.
    async fn commits(&self, last: &str) -> Result<BTreeMap<String, (Vec<String>, String)>> {
        eventually("the commit's entry", async || {
            let query = EntryQuery { kinds: vec![EntryKind::Commit.into()], ..Default::default() };
            let entries = self.journal()?.list_entries(query).await?.into_inner().entries;
            let commits = entries.into_iter().map(|mut it| {
                (it.attributes.remove("commit").unwrap_or_default(), (it.services, it.by))
            });
            let commits = BTreeMap::from_iter(commits);
            ensure!(commits.contains_key(last), "{commits:?}");
            Ok(commits)
        })
        .await
    }
}

#[tokio::test]
async fn commits_are_recorded_with_their_authors_for_the_applications_that_they_change()
-> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 0"), ("pay.yml", "n: 0")]).await?;
    let mut fleet = Fleet::start(json!({ "uri": remote.uri() })).await?;
    for path in ["/shop/default", "/shop/eu", "/pay/default"] {
        fleet.config.server.get_json(path).await?;
    }
    let author = remote.repo.git(&["log", "-1", "--format=%an"])?.trim().to_owned();
    let changed = |names: &[&str]| (names.iter().map(|&it| it.into()).collect(), author.clone());

    let shop = remote.repo.commit_files([("shop-eu.yml", "n: 1")])?;
    let mut expected = BTreeMap::from([(shop.clone(), changed(&["shop"]))]);
    assert_eq!(fleet.commits(&shop).await?, expected);

    // Several arrive in one fetch, and the applications never read again.
    fleet.config.server.stop().await?;
    expected.insert(remote.repo.commit_files([("pay.yml", "n: 1")])?, changed(&["pay"]));
    remote.repo.commit_files([("pay.yml", "# Only a comment\nn: 1"), ("README.md", "Hello")])?;
    let shared = remote.repo.commit_files([("application.yml", "all: 1")])?;
    expected.insert(shared.clone(), changed(&["pay", "shop"]));
    fleet.config.server.restart().await?;
    assert_eq!(fleet.commits(&shared).await?, expected);
    Ok(())
}

#[tokio::test]
async fn broken_and_rejected_commits_are_problems_with_their_causes() -> Result<()> {
    let remote = Remote::with_files(&[("application.yml", "n: 0")]).await?;
    let fleet = Fleet::start(json!({ "uri": remote.uri() })).await?;
    fleet.config.server.get_json("/pay/default").await?;
    let (mut watch, _) = fleet.config.watch("shop").await?;

    let rejected = remote.repo.commit_files([("shop.yml", "port: none")])?;
    let offered = watch.environment().await?.version;
    watch.answer(&offered, Some("`port` is no number"))?;
    let problem = fleet.problem("config_rejected", "1 instance of shop rejected").await?;
    ensure!(problem.cause.ends_with("`port` is no number"), "{problem:?}");
    assert_eq!((&*problem.service, &problem.attributes["commit"]), ("shop", &rejected));

    let broken = remote.repo.commit_files([("application.yml", "n: [")])?;
    let problem = fleet.problem("config_broken", "pay, shop stays at its last good commit").await?;
    assert_eq!((problem.severity(), &problem.attributes["commit"]), (Severity::Warning, &broken));
    ensure!(fleet.commits(&broken).await?[&broken].0.contains(&"pay".to_owned()));

    remote.repo.commit_files([("application.yml", "n: 0"), ("pay.yml", "key: '{cipher}00'")])?;
    let problem = fleet.problem("config_broken", "pay cannot be read").await?;
    assert_eq!((problem.severity(), &*problem.service), (Severity::Critical, "pay"));
    Ok(())
}

#[tokio::test]
async fn a_remote_with_no_copy_and_a_disk_that_fails_are_problems() -> Result<()> {
    let (repo, lost) = (
        GitRepo::with_files([("pay.yml", "n: 1")])?,
        Remote::with_files(&[("shop.yml", "n: 1")]).await?,
    );
    lost.link.cut();
    let repos = json!([{ "uri": lost.uri(), "patterns": ["shop"] }]);
    let fleet = Fleet::start(json!({ "uri": repo.uri(), "repos": repos })).await?;
    let problem = fleet.problem("config_source_failing", &lost.uri()).await?;
    assert_eq!(problem.severity(), Severity::Critical);

    fs::create_dir(fleet.config.server.dir().join("followed-v1.json"))?;
    fleet.config.server.get_json("/pay/default").await?;
    fleet.problem("config_disk_failing", "cannot write").await.map(drop)
}

#[tokio::test]
async fn a_refresh_that_fails_is_a_problem_of_its_service() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let fleet = Fleet::start(json!({ "uri": repo.uri() })).await?;
    let (service, id, host) = ("shop".into(), "shop-1".into(), "127.0.0.1".into());
    let instance = Instance { service, id, host, port: free_port()?.into(), ..Instance::default() };
    let mut registry =
        RegistryClient::new(Link::new(fleet.registry.url().parse()?, Dialer::default()));
    registry.register(RegisterRequest { instance: Some(instance), ..Default::default() }).await?;
    let request = RefreshSpringRequest { service: "shop".into(), ..Default::default() };
    fleet.config.insight()?.refresh_spring(request).await?;
    let problem = fleet
        .problem("refresh_failed", "1 instance of shop could not be refreshed. shop-1")
        .await?;
    assert_eq!(problem.service, "shop");
    Ok(())
}

#[tokio::test]
async fn a_restart_forgets_no_fault_of_an_application_that_read_once() -> Result<()> {
    let remote = Remote::with_files(&[("shop-eu.yml", "n: 0"), ("pay.yml", "n: [")]).await?;
    let settings = json!({ "git": { "uri": remote.uri() }, "poll_interval": "100ms" });
    let mut config = Config::start(settings).await?;
    assert_eq!(
        (config.status("/shop/eu").await?, config.status("/pay/default").await?),
        (200, 500)
    );
    config.server.stop().await?;
    remote.repo.commit_files([("shop-eu.yml", "n: [")])?;
    config.server.restart().await?;
    eventually("both faults", async || {
        let faults = config.insight()?.get_status(GetStatusRequest {}).await?.into_inner().faults;
        let files = faults.into_iter().filter_map(|report| Some(report.fault?.file));
        ensure!(Vec::from_iter(files) == ["pay.yml", "shop-eu.yml"]);
        Ok(())
    })
    .await
}
