use anyhow::{Result, ensure};
use muster_harness::{Ca, Proxy, free_port};
use muster_server_kit::{Overrides, Settings};
use serde_json::json;

use crate::support::{Up, muster};

#[tokio::test]
async fn moves_on_from_a_dead_or_silent_server_and_says_what_to_check() -> Result<()> {
    let up = Up::start().await?;
    let dead = format!("http://ann:hush@127.0.0.1:{}", free_port()?);
    let silent = Proxy::to(up.server.addr()).await?;
    silent.hang();
    let list = format!("{dead},{}", up.server.url());
    let run = muster("services --registry").arg(list).env("MUSTER_CLIENT_TLS_CA", "");
    assert!(run.out().await?.starts_with("SERVICE"));

    let neither = format!("{dead},{}", silent.url());
    for words in ["services", "instances", "watch", "cluster", "drain a b", "refresh --all"] {
        let run = muster(words).arg("--timeout=200ms").env("MUSTER_REGISTRY_URL", &neither);
        let said = run.fails(69, &["cannot reach", "no answer in 200ms", "--registry"]).await?;
        ensure!(!said.contains("hush"), "{said}");
    }
    let run = muster("config get shop --config-url").arg(up.server.url());
    run.fails(69, &["--config-url"]).await?;
    let run = muster("services --registry http://ann:hu/sh@127.0.0.1:1");
    ensure!(!run.fails(2, &["--registry"]).await?.contains("hu/sh"));
    let help = muster("services --help").env("MUSTER_REGISTRY_URL", &dead).out().await?;
    ensure!(help.contains("MUSTER_REGISTRY_URL") && !help.contains("hush"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hashed_password_signs_in_over_mutual_tls_with_only_its_grants() -> Result<()> {
    let hash = muster("hash-password").input("\u{feff}hush hush \r\n").out().await?;
    let (ca, data) = (Ca::new()?, tempfile::tempdir()?);
    let (server, client) = (ca.server()?, ca.client("ann")?);
    let mut overrides = Overrides::default();
    overrides.set("listen", "127.0.0.1:0");
    overrides.set("data_dir", json!(data.path()));
    let tls =
        json!({ "cert": server.cert_path, "key": server.key_path, "client_ca": ca.cert_path() });
    overrides.set("tls", tls);
    let users = json!([
        { "name": "ann", "password_hash": hash.trim(), "grants": { "discover": "shop" } },
        { "name": "deploys", "token": "a-token", "admin": true },
    ]);
    overrides.set("users", users);
    let registry = muster_registry::start(Settings::from_overrides(overrides)?).await?;

    let untrusting = |words| muster(words).env("MUSTER_REGISTRY_URL", registry.url().to_string());
    let nameless = |words| {
        untrusting(words)
            .env("MUSTER_CLIENT_TLS_CA", ca.cert_path())
            .env("MUSTER_CLIENT_TLS_CERT", &client.cert_path)
            .env("MUSTER_CLIENT_TLS_KEY", &client.key_path)
    };
    let ann =
        |words| nameless(words).env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush hush ");
    untrusting("services").fails(69, &["--tls-ca"]).await?;
    for words in ["services", "instances", "watch shop"] {
        nameless(words).fails(77, &["MUSTER_TOKEN"]).await?;
    }
    nameless("services").env("MUSTER_USER", "ann").fails(2, &["MUSTER_PASSWORD"]).await?;
    nameless("services -u ann").env("MUSTER_PASSWORD", "wrong").fails(77, &[]).await?;
    nameless("services -u ann").env("MUSTER_PASSWORD", "hush hush ").out().await?;
    nameless("cluster").env("MUSTER_TOKEN", "a-token").out().await?;
    assert!(ann("cluster").exits(0).await?.err.contains("`operate`"));
    ann("disable shop a").fails(77, &["`operate`"]).await?;
    ann("watch till").fails(77, &["`discover`"]).await.map(drop)
}

#[tokio::test]
async fn refuses_a_password_that_could_not_be_meant() -> Result<()> {
    muster("hash-password").input("\n").fails(2, &["empty"]).await?;
    muster("hash-password").input("one\ntwo\n").fails(2, &["one line"]).await?;
    muster("hash-password").input(*b"caf\xe9").fails(2, &["UTF-8"]).await.map(drop)
}
