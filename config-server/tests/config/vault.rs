//! What needs a stand-in for Vault: counting its requests, and namespaces, which only Vault Enterprise has.
//!
//! The interop tests use the real one.

use std::{collections::HashMap, fs, sync::Arc};

use anyhow::{Result, ensure};
use axum::{Json, Router, extract::Request, http::StatusCode};
use futures_util::future::try_join_all;
use muster_harness::eventually;
use muster_proto::config::{DescribeRequest, DiffRequest, watch_response::Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Config, Watch, answer, folder, selector, subscription, text};

/// Secrets and the number of reads of each, by namespace and path.
#[derive(Clone, Default)]
struct FakeVault(Arc<Mutex<HashMap<String, (Value, usize)>>>);

impl FakeVault {
    /// Returns it with the settings of a source that reads it.
    async fn start() -> Result<(Self, Value)> {
        let (vault, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("http://{}", listener.local_addr()?);
        let secrets = vault.clone();
        let read = async move |request: Request| {
            let namespace = request.headers()["x-vault-namespace"].to_str().unwrap_or_default();
            match secrets.0.lock().get_mut(&format!("{namespace}{}", request.uri())) {
                Some((Value::Null, _)) => {
                    (StatusCode::FORBIDDEN, Json(json!({ "errors": ["permission denied"] })))
                }
                Some((secret, reads)) => {
                    *reads += 1;
                    (StatusCode::OK, Json(json!({ "data": secret })))
                }
                None => (StatusCode::NOT_FOUND, Json(json!({ "errors": [] }))),
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(read)).into_future());
        Ok((vault, json!({ "url": url, "token": "t", "namespace": "team/a" })))
    }

    /// Null stands for a secret that may not be read.
    fn put(&self, name: &str, secret: Value) {
        self.0.lock().insert(format!("team/a/v1/secret/{name}"), (secret, 0));
    }

    fn reads_since_put(&self, name: &str) -> usize {
        self.0.lock()[&format!("team/a/v1/secret/{name}")].1
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_watchers_cost_the_store_what_one_does() -> Result<()> {
    let (vault, settings) = FakeVault::start().await?;
    vault.put("shop", json!({ "n": 1 }));
    let config = Config::start(json!({ "vault": settings, "poll_interval": "1h" })).await?;
    let links = (0..10).map(|_| config.link("")).collect::<Result<Vec<_>>>()?;
    let opening = (0..1000).map(|at| Watch::open(links[at % 10].clone(), subscription("shop")));
    let mut watches = try_join_all(opening).await?;
    try_join_all(watches.iter_mut().map(Watch::environment)).await?;

    vault.put("shop", json!({ "n": 2 }));
    assert_eq!(answer(config.server.post("/monitor")).await?.0, 200);
    for changed in try_join_all(watches.iter_mut().map(Watch::environment)).await? {
        assert_eq!(text(&changed, "n"), "2");
    }
    // The server's own followers may look too, as they would for one watcher.
    assert!(vault.reads_since_put("shop") <= 3, "{}", vault.reads_since_put("shop"));
    Ok(())
}

#[tokio::test]
async fn watchers_hear_of_a_secret_that_a_file_refers_to_and_operators_never_see_it() -> Result<()>
{
    let (vault, mut settings) = FakeVault::start().await?;
    vault.put("db", json!({ "colour": "hunter2" }));
    vault.put("shop", json!({ "size": "hunter2" }));
    settings["references"] = true.into();
    let files = folder([("shop.yml", "colour: '{vault}:db#colour'"), ("next/shop.yml", "a: 1")])?;
    let config = Config::start(
        json!({ "vault": settings, "folder": { "path": files.path() }, "poll_interval": "20ms" }),
    )
    .await?;
    let (mut watch, first) = config.watch("shop").await?;
    assert_eq!([text(&first, "colour"), text(&first, "size")], ["hunter2"; 2]);
    assert!(first.sources.iter().flat_map(|source| &source.properties).all(|it| it.secret));

    let described =
        config.insight()?.describe(DescribeRequest { selector: selector("shop") }).await?;
    let diff = DiffRequest { selector: selector("shop"), from_label: "next".into() };
    let shown = format!("{described:?} {:?}", config.insight()?.diff(diff).await?);
    assert!(shown.contains("vault:shop") && !shown.contains("hunter2"), "{shown}");

    vault.put("db", json!({ "colour": "red" }));
    assert_eq!(text(&watch.environment().await?, "colour"), "red");
    for (secret, cause) in
        [(json!({}), "field that Vault does not have"), (Value::Null, "permission denied")]
    {
        vault.put("db", secret);
        let heard = watch.next().await?;
        assert!(matches!(&heard, Response::Failure(it) if it.message.contains(cause)), "{heard:?}");
    }
    assert!(!config.server.log().contains("hunter2"));
    Ok(())
}

/// Servers keep digests on disk. One that another process can work out would let a short secret be guessed.
#[tokio::test]
async fn a_digest_of_secrets_is_of_no_use_outside_its_process() -> Result<()> {
    let (vault, settings) = FakeVault::start().await?;
    vault.put("shop", json!({ "pin": "1234" }));
    let mut config = Config::start(json!({ "vault": settings })).await?;
    let digest = config.watch("shop").await?.1.digest;
    assert_eq!(config.watch("shop").await?.1.digest, digest);
    config.server.restart().await?;
    assert_ne!(config.watch("shop").await?.1.digest, digest);
    Ok(())
}

#[tokio::test]
async fn a_profile_does_not_lead_to_another_applications_secret() -> Result<()> {
    let (vault, mut settings) = FakeVault::start().await?;
    for name in ["pay-dev", "pay-api", "pay-api-dev"] {
        vault.put(name, json!({ "n": name }));
    }
    settings["profile_separator"] = "-".into();
    let users = ["pay", "pay-api"]
        .map(|name| json!({ "name": name, "password": "pw", "grants": { "read_config": name } }));
    let config = Config::start(json!({ "vault": settings, "users": users })).await?;
    for (user, path, status) in [
        ("pay", "/pay/dev", 200),
        ("pay", "/pay/api", 403),
        ("pay", "/pay/api-dev", 403),
        ("pay-api", "/pay-api/dev", 200),
    ] {
        assert_eq!(
            answer(config.server.get(path).basic_auth(user, Some("pw"))).await?.0,
            status,
            "{path}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_request_for_too_many_secrets_is_refused_and_the_tokens_file_is_not_served() -> Result<()>
{
    let (_, mut settings) = FakeVault::start().await?;
    let files = folder([("shop.yml", "a: 1")])?;
    fs::write(files.path().join("token.txt"), "t")?;
    settings["token_file"] = json!(files.path().join("token.txt"));
    let config =
        Config::start(json!({ "vault": settings, "folder": { "path": files.path() } })).await?;
    eventually("an answer", async || {
        ensure!(config.status("/shop/dev/master/shop.yml").await? == 200);
        Ok(())
    })
    .await?;
    assert_eq!(config.status("/shop/dev/master/token.txt").await?, 404);
    let names = |count| Vec::from_iter((0..count).map(|at| format!("n{at}"))).join(",");
    assert_eq!(config.status(&format!("/{0}/{0}", names(15))).await?, 200);
    assert_eq!(config.status(&format!("/{0}/{0}", names(16))).await?, 400);
    Ok(())
}

#[tokio::test]
async fn mistakes_in_the_settings_stop_the_start() -> Result<()> {
    for (settings, cause) in [
        (json!({ "vault": { "url": "vault:8200" } }), "like https://"),
        (json!({ "vault": { "url": "http://127.0.0.1:1", "kv_version": 3 } }), "1 or 2"),
        (
            json!({ "vault": { "url": "http://127.0.0.1:1", "login": "kubernetes" } }),
            "needs a `role`",
        ),
        (json!({ "sql": { "url": "jdbc:h2:mem:a" } }), "must start with"),
        (json!({ "sql": { "url": "mysql://127.0.0.1:1/a" } }), "needs a `username`"),
        (json!({ "sql": { "url": "mysql://a@127.0.0.1:1/a", "query": "select ?" } }), "has 1 `?`"),
    ] {
        let log = Config::refusal(settings).await?;
        assert!(log.contains(cause), "{log}");
    }
    Ok(())
}
