//! What one read may take from Vault and from submodules.

use anyhow::Result;
use axum::{Json, Router, extract::Request};
use muster_harness::{GitRepo, Launch};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    MIB,
    caps::Capped,
    config::{PLAIN, change, commit, import, list, read},
    trial::Sides,
};

limits! {
    // With the shared secret and the default profile, these are 16 profiles of 16 or 17 applications.
    keys: on_vault(), Sides { within: 256, past: 272 }, "over 256 reads" => async |config, keys| {
        read(config, &format!("/{}/{}", list((keys / 16).max(2) - 1), list(15))).await
    };
    secret: on_vault(), 16 * MIB, "413 Payload Too Large" => async |config, bytes| {
        read(config, &format!("/{bytes}/default")).await
    };
    submodules: with_submodules(), 64, "64 submodules" => async |config, count| {
        let (top, inner) = &config.with;
        let (url, id) = (inner.uri(), inner.git(&["rev-parse", "HEAD"])?);
        let listed = (0..count).map(|at| format!("[submodule \"{at}\"]\npath = {at}\nurl = {url}\n"));
        let links = String::from_iter((0..count).map(|at| format!("M 160000 {id} {at}\n")));
        let changes = change(PLAIN, ".gitmodules", &String::from_iter(listed)) + &links;
        import(top, &(commit(&format!("of-{count}")) + &changes))?;
        read(config, &format!("/shop/default/of-{count}")).await
    };
}

/// Its stand-in for Vault has every secret. The reply for one whose name is a number has that many bytes.
async fn on_vault() -> Result<Capped> {
    let secret = async |request: Request| {
        let reply = |length| json!({ "data": { "found": "x".repeat(length) } });
        let bytes =
            request.uri().path().rsplit('/').next().and_then(|name| name.parse::<usize>().ok());
        Json(reply(bytes.map_or(1, |bytes| bytes - reply(0).to_string().len())))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().fallback(secret)).into_future());
    let launch = Launch::muster("muster-config")?.env("MUSTER_VAULT_TIMEOUT", "5m");
    Capped::start(launch.env("MUSTER_VAULT_URL", url).env("MUSTER_VAULT_TOKEN", "t"), ()).await
}

async fn with_submodules() -> Result<Capped<(GitRepo, GitRepo)>> {
    let top = GitRepo::with_files([("application.yml", "a: b")])?;
    let inner = GitRepo::with_files([("shop.yml", "found: it")])?;
    let launch = Launch::muster("muster-config")?.env("MUSTER_GIT_SUBMODULES", "true");
    Capped::start(launch.args(["--git-uri", &top.uri(), "--search-paths", "*"]), (top, inner)).await
}
