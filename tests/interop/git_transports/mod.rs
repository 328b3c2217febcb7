//! `muster-config` fetching over HTTPS and SSH, from git's and OpenSSH's own servers.

mod https;
mod ssh;

use std::{fs, path::Path};

use anyhow::Result;
use muster_harness::{GitRepo, Launch, Server};
use serde_json::{Value, json};

fn repository() -> Result<GitRepo> {
    GitRepo::with_files([("shop.yml", "n: 0")])
}

/// A server with these `git` settings, whose home folder is `home`.
async fn start(home: &Path, git: &Value) -> Result<Server> {
    let settings = home.join("settings.yml");
    fs::write(&settings, json!({ "git": git }).to_string())?;
    let launch = Launch::muster("muster-config")?.ready_path("/actuator/health/liveness");
    launch.env("HOME", home).arg("--settings").arg(settings).start().await
}

/// Checks that the server clones, and then fetches a new commit.
async fn assert_follows(home: &Path, repo: &GitRepo, git: Value) -> Result<()> {
    let server = start(home, &git).await?;
    server.get_text("/shop/default").await?;
    let commit = repo.commit_files([("shop.yml", format!("n: {}", fastrand::u64(..)))])?;
    muster_harness::eventually("the new commit", async || {
        let environment = server.get_text("/shop/default").await?;
        assert!(!environment.contains("hunter2"));
        anyhow::ensure!(environment.contains(&commit), "{git}");
        Ok(())
    })
    .await
}

/// Checks that the server fails to clone, says why, and gives no secret away.
async fn assert_refuses(home: &Path, git: Value, cause: &str) -> Result<()> {
    let server = start(home, &git).await?;
    let response = server.get("/shop/default").send().await?;
    assert_eq!(response.status(), 503, "{git}");
    let body = response.text().await?;
    assert!(body.contains(cause), "{git}: {body}");
    assert!(!(body + &server.log()).contains("hunter2"));
    Ok(())
}
