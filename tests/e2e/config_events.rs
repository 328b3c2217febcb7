//! The config server's announcements, as a subscriber at the registry gets them.

use anyhow::{Context, Result};
use muster_harness::{GitRepo, Launch, PATIENCE};
use muster_sdk::{Muster, events::ConfigChanged};
use muster_tests::application;

#[tokio::test]
async fn a_change_is_announced_for_what_is_read_or_watched_and_for_nothing_else() -> Result<()> {
    let repo = GitRepo::with_files([("orders.yml", "a: 1"), ("mail.yml", "a: 1")])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let config = Launch::muster("muster-config")?
        .args(["--git-uri", &repo.uri(), "--registry", &registry.url()])
        .env("MUSTER_POLL_INTERVAL", "100ms");
    let config = config.start().await?;
    let events = application("audit", &registry.url()).connect().await?.events();
    let mut changes = events.subscribe::<ConfigChanged>();
    events.ready().await;
    config.get_text("/orders/eu").await?;
    let _mail =
        Muster::builder("mail").without_discovery().config_server(config.url()).connect().await?;

    repo.commit_files([("orders.yml", "# No new value\na: 1")])?;
    for (application, profile) in [("orders", "eu"), ("mail", "default")] {
        let version = repo.commit_files([(format!("{application}.yml"), "a: 2")])?;
        let event = tokio::time::timeout(PATIENCE, changes.recv()).await?.context("it ended")??;
        let (application, profiles) = (application.to_owned(), vec![profile.to_owned()]);
        assert_eq!(event.data, ConfigChanged { application, profiles, label: None, version });
    }
    Ok(())
}
