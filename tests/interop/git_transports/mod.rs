//! `muster-config` fetching from git behind nginx, through tinyproxy, and from OpenSSH's server.

mod https;
mod ssh;

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use muster_harness::{Browser, GitRepo, Launch, Server};
use serde_json::{Value, json};

fn repository() -> Result<GitRepo> {
    GitRepo::with_files([("shop.yml", "n: 0")])
}

/// Runs a command in `folder`. Its words are split at spaces, and `''` is an empty one.
fn run(folder: &Path, command: &str) -> Result<()> {
    let words: Vec<_> = command.split(' ').map(|word| word.trim_matches('\'')).collect();
    let output = Command::new(words[0]).args(&words[1..]).current_dir(folder).output()?;
    ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A server with these `git` settings, whose home folder is `home`. It has no SSH agent or proxy but by `variables`.
async fn start(home: &Path, git: &Value, variables: &[(&str, &str)]) -> Result<Server> {
    let settings = home.join("settings.yml");
    fs::write(&settings, json!({ "git": git }).to_string())?;
    let unset = ["SSH_AUTH_SOCK", "http_proxy", "https_proxy", "no_proxy"].map(|name| (name, ""));
    let mut launch = Launch::muster("muster-config")?.ready_path("/actuator/health/liveness");
    for (name, value) in unset.iter().chain(variables) {
        launch = launch.env(name, value);
    }
    launch.env("HOME", home).arg("--settings").arg(settings).start().await
}

async fn assert_follows(home: &Path, repo: &GitRepo, git: Value) -> Result<()> {
    follows(&start(home, &git, &[]).await?, repo).await.map_err(|error| error.context(git))
}

/// Checks that the server clones, and then fetches a new commit.
async fn follows(server: &Server, repo: &GitRepo) -> Result<()> {
    server.get_text("/shop/default").await?;
    let commit = repo.commit_files([("shop.yml", format!("n: {}", fastrand::u64(..)))])?;
    muster_harness::eventually("the new commit", async || {
        let environment = server.get_text("/shop/default").await?;
        assert!(!environment.contains("hunter2"));
        ensure!(environment.contains(&commit));
        Ok(())
    })
    .await
}

/// Checks that an open dashboard follows the remote's head, and tells when `stop` has ended the remote.
async fn assert_shown(home: &Path, repo: &GitRepo, git: Value, stop: impl FnOnce()) -> Result<()> {
    let server = start(home, &git, &[]).await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--config-server", &server.url()]);
    let (dashboard, mut browser) = (dashboard.start().await?, Browser::start()?);
    browser.open(dashboard.url() + "/config").await?;
    browser.sees("dt", "Fetched").await?;
    let commit = repo.commit_files([("shop.yml", "n: 1")])?;
    browser.sees("dd .commit", &commit[..7]).await?;
    stop();
    browser.sees(".notice.warn", "the repository cannot be fetched").await?;
    ensure!(!browser.call(json!(["content"])).await?.to_string().contains("hunter2"));
    browser.check_console(&[]).await
}

/// Checks that the server fails to clone, says why, and gives no secret away.
async fn assert_refuses(home: &Path, git: Value, cause: &str) -> Result<()> {
    let server = start(home, &git, &[]).await?;
    let response = server.get("/shop/default").send().await?;
    assert_eq!(response.status(), 503, "{git}");
    let body = response.text().await?;
    assert!(body.contains(cause), "{git}: {body}");
    assert!(!(body + &server.log()).contains("hunter2"));
    Ok(())
}
