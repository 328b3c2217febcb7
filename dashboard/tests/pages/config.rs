//! The Config pages agree with each other, and with what applications are served.

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, Server};
use muster_sdk::Muster;
use serde_json::json;

use super::{dashboard, page};

/// A dashboard, and the configuration server that it shows.
async fn servers(repo: &GitRepo) -> Result<(Server, Server)> {
    let config = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]);
    let config = config.env("ENCRYPT_KEY", "muster").start().await?;
    Ok((dashboard("--config-server", &config).await?, config))
}

async fn watcher(name: &str, config: &Server) -> Result<Muster> {
    Ok(Muster::builder(name).config_server(config.url()).connect().await?)
}

/// The path that the link with this text leads to.
fn link(page: &str, text: &str) -> Result<String> {
    let (before, _) = page.split_once(&format!(r#"">{text}"#)).context("no such link")?;
    let (_, href) = before.rsplit_once('"').context("no address")?;
    Ok(format!("/{}", href.replace("&amp;", "&")))
}

#[tokio::test]
async fn every_view_tells_of_a_broken_commit_and_a_shared_file_is_one_notice() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 1")])?;
    let good = repo.git(&["rev-parse", "HEAD"])?;
    let (dashboard, config) = servers(&repo).await?;
    let _watchers = (watcher("shop", &config).await?, watcher("stock", &config).await?);
    let shop = "/application?name=shop";

    repo.commit_files([("application.yml", "n: [2")])?;
    let overview = page(&dashboard, "/config", "holds back shop, stock").await?;
    assert_eq!(overview.matches("holds back").count(), 1);
    for view in ["", "history", "instances"] {
        page(&dashboard, &format!("{shop}&view={view}"), "A broken commit").await?;
    }
    let instances = page(&dashboard, &format!("{shop}&view=instances"), "Held back").await?;
    let diff =
        page(&dashboard, &format!("{shop}&view=diff&from={good}"), "cannot be compared").await?;
    ensure!(!instances.contains(">Applied<") && !diff.contains("are the same"));

    repo.commit_files([("application.yml", "n: '{cipher}00'")])?;
    page(&dashboard, shop, "so reads fail").await.map(drop)
}

#[tokio::test]
async fn values_show_what_they_override_and_what_matched_no_file() -> Result<()> {
    let files = [
        ("application.yml", "n: shared\npassword: hush1"),
        ("shop.yml", "n: own\npassword: hush2"),
    ];
    let repo = GitRepo::with_files(files)?;
    let (dashboard, _config) = servers(&repo).await?;
    let values = page(&dashboard, "/application?name=shop", "overrides <s>shared</s>").await?;
    ensure!(!values.contains("hush") && !values.contains("Nothing is written"), "{values}");
    page(&dashboard, "/application?name=shpo", "Nothing is written for the application shpo")
        .await?;
    page(&dashboard, "/application?name=shop&profiles=prdo", "for the profile prdo").await.map(drop)
}

#[tokio::test]
async fn a_rejection_shows_only_beside_the_values_that_were_rejected() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1"), ("shop-eu.yml", "n: 2")])?;
    let (dashboard, config) = servers(&repo).await?;
    let shop = watcher("shop", &config).await?;
    let _n =
        shop.config().bind_checked("n", |n: &u32| if *n > 0 { Ok(()) } else { Err("zero") })?;
    repo.commit_files([("shop.yml", "n: 0")])?;
    page(&dashboard, "/application?name=shop", "Rejected by 1 instance").await?;
    let other = page(&dashboard, "/application?name=shop&profiles=eu", "shop-eu.yml").await?;
    ensure!(!other.contains("Rejected"), "{other}");
    Ok(())
}

#[tokio::test]
async fn a_repository_that_cannot_be_fetched_troubles_only_its_own_applications() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let missing = format!("git://127.0.0.1:{}/config", muster_harness::free_port()?);
    let repos = json!([{ "uri": missing, "patterns": ["lost"] }]);
    repo.write(
        ".git/settings.yml",
        json!({ "git": { "uri": repo.uri(), "repos": repos } }).to_string(),
    )?;
    let config = Launch::muster("muster-config")?.ready_path("/actuator/health/liveness");
    let config =
        config.arg("--settings").arg(repo.path().join(".git/settings.yml")).start().await?;
    let dashboard = dashboard("--config-server", &config).await?;

    let lost = page(&dashboard, "/application?name=lost", "cannot answer").await?;
    ensure!(!lost.contains("server is down") && !lost.contains("last copy"), "{lost}");
    let shop = page(&dashboard, "/application?name=shop", "shop.yml").await?;
    ensure!(!shop.contains(r#"role="status"><svg"#), "{shop}");
    Ok(())
}

#[tokio::test]
async fn history_leads_to_every_change_and_leaves_the_other_tabs_at_the_head() -> Result<()> {
    let many: String = (0..30).map(|at| format!("key-{at:02}: 1\n")).collect();
    let repo = GitRepo::with_files([("shop.yml", &many)])?;
    for n in 0..20 {
        repo.commit_files([("shop.yml", format!("{many}n: {n}"))])?;
    }
    let (dashboard, _config) = servers(&repo).await?;
    let latest = page(&dashboard, "/application?name=shop&view=history", "Older commits").await?;
    let older = page(&dashboard, &link(&latest, "Older commits")?, "And 10 more changes").await?;
    assert_eq!(link(&older, "Values")?, "/application?name=shop");
    page(&dashboard, &link(&older, "And 10 more changes")?, "key-29").await.map(drop)
}
