//! Vault's logins, and what is served while it is sealed, silent or refusing.

use std::fs;

use anyhow::{Context, Result, ensure};
use axum::{Json, Router};
use muster_harness::{Proxy, SigningKey, Vault, eventually, json_of};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::Config;

async fn start_vault() -> Result<Vault> {
    let vault = Vault::start().await?;
    vault.put("shop", json!({ "n": "first-secret" })).await?;
    vault.put("pay", json!({ "n": "pays-secret" })).await?;
    vault.policy("all", &["secret/*"]).await?;
    vault.policy("shop", &["secret/data/shop", "secret/data/application"]).await?;
    Ok(vault)
}

async fn start(url: &str, mut vault: Value) -> Result<Config> {
    (vault["url"], vault["kv_version"]) = (url.into(), 2.into());
    Config::start(json!({ "vault": vault })).await
}

/// Stands in for Kubernetes' API, and finds every token to be the service account's.
async fn token_reviewer() -> Result<String> {
    let user = json!({ "username": "system:serviceaccount:apps:config", "uid": "1" });
    let review =
        json!({ "status": { "authenticated": true, "user": user, "audiences": ["vault"] } });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(async || Json(review))).into_future(),
    );
    Ok(url)
}

#[tokio::test]
async fn every_login_works_and_is_repeated_when_its_token_is_revoked() -> Result<()> {
    let (vault, files) = (start_vault().await?, TempDir::new()?);
    for (path, kind) in [("approle", "approle"), ("k8s/prod", "kubernetes"), ("cert", "cert")] {
        vault.write(&format!("sys/auth/{path}"), json!({ "type": kind })).await?;
    }
    vault
        .write(
            "auth/approle/role/config",
            json!({ "token_policies": "all", "role_id": "the-role" }),
        )
        .await?;
    let secret_id = "auth/approle/role/config/secret-id";
    fs::write(
        files.path().join("id"),
        format!(
            "{}\r\n",
            vault.write(secret_id, json!({})).await?["data"]["secret_id"]
                .as_str()
                .context("no id")?
        ),
    )?;
    let wrapping = vault.post(&format!("/v1/{secret_id}")).header("x-vault-token", Vault::ROOT);
    let wrapped =
        json_of(wrapping.header("x-vault-wrap-ttl", "600")).await?["wrap_info"]["token"].take();

    let cluster = json!({ "kubernetes_host": token_reviewer().await?, "disable_local_ca_jwt": true, "kubernetes_ca_cert": vault.ca.cert_pem() });
    vault.write("auth/k8s/prod/config", cluster).await?;
    let role = json!({ "bound_service_account_names": "config", "bound_service_account_namespaces": "apps", "token_policies": "all" });
    vault.write("auth/k8s/prod/role/config", role).await?;
    let account =
        json!({ "namespace": "apps", "serviceaccount": { "name": "config", "uid": "1" } });
    let claims = json!({ "sub": "system:serviceaccount:apps:config", "kubernetes.io": account, "nbf": 1, "exp": 4_000_000_000_u64 });
    fs::write(files.path().join("jwt"), SigningKey::new("k8s")?.sign(&claims))?;

    let identity = vault.ca.client("config")?;
    vault
        .write(
            "auth/cert/certs/config",
            json!({ "certificate": vault.ca.cert_pem(), "token_policies": "all" }),
        )
        .await?;
    let tls =
        json!({ "ca": vault.ca.cert_path(), "cert": identity.cert_path, "key": identity.key_path });

    let mut servers = vec![start(&vault.tls_url, json!({ "login": "cert", "tls": tls })).await?];
    for login in [
        json!({ "role_id": "the-role", "secret_id_file": files.path().join("id") }),
        json!({ "role_id": "the-role", "token": wrapped }),
        json!({ "login": "approle", "role": "config", "token": Vault::ROOT }),
        json!({ "login": "kubernetes", "login_path": "k8s/prod", "role": "config", "token_file": files.path().join("jwt") }),
    ] {
        servers.push(start(&vault.url(), login).await?);
    }
    for config in &servers {
        config.comes_to_give("shop", 200, "first-secret").await?;
    }
    for path in ["approle", "k8s", "cert"] {
        vault.write(&format!("sys/leases/revoke-prefix/auth/{path}"), json!({})).await?;
    }
    vault.put("shop", json!({ "n": "second-secret" })).await?;
    for config in &servers {
        config.comes_to_give("shop", 200, "second-secret").await?;
        assert!(!config.server.log().contains("ERROR"), "{}", config.server.log());
    }

    let wrong =
        start(&vault.url(), json!({ "role_id": "another", "secret_id": "hunter2" })).await?;
    wrong.comes_to_give("shop", 503, "invalid role or secret ID").await?;
    assert!(!wrong.server.log().contains("hunter2"));
    let untrusting = start(&vault.tls_url, json!({ "token": Vault::ROOT })).await?;
    untrusting.comes_to_give("shop", 503, "UnknownIssuer").await
}

#[tokio::test]
async fn a_token_is_renewed_while_nobody_reads() -> Result<()> {
    let vault = start_vault().await?;
    // Its first lease is short, but long enough for a loaded machine.
    let token = vault.token(json!({ "policies": ["all"], "period": "16s" })).await?;
    let _config = start(&vault.url(), json!({ "token": token })).await?;
    eventually("a renewal", async || {
        let found = vault.write("auth/token/lookup", json!({ "token": token })).await?;
        ensure!(found["data"]["last_renewal_time"].is_number(), "{found}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_outage_serves_the_last_answer_and_a_refusal_does_not() -> Result<()> {
    let (vault, files) = (start_vault().await?, TempDir::new()?);
    let (link, file) = (Proxy::to(vault.addr()).await?, files.path().join("token"));
    let token = vault.token(json!({ "policies": ["shop"], "no_default_policy": true })).await?;
    fs::write(&file, &token)?;
    let config = start(&link.url(), json!({ "token_file": file, "timeout": "3s" })).await?;
    config.comes_to_give("shop", 200, "first-secret").await?;
    config.comes_to_give("pay", 403, "permission denied").await?;

    vault.write("sys/seal", json!({})).await?;
    config.gives("shop", 200, "first-secret").await?;
    config.reports("Vault is sealed").await?;
    eventually("the metric", async || {
        (config.server.metric("muster_config_failing_remotes").await? == 1)
            .then_some(())
            .context("0")
    })
    .await?;
    config.comes_to_give("stock", 503, "Vault is sealed").await?;
    vault.unseal().await?;
    eventually("Vault to open", async || vault.put("shop", json!({ "n": "second-secret" })).await)
        .await?;
    config.comes_to_give("shop", 200, "second-secret").await?;

    link.hang();
    config.gives("shop", 200, "second-secret").await?;
    config.reports("did not answer in 3s").await?;
    config.server.get_text("/actuator/health/readiness").await?;
    link.heal();

    vault.write("auth/token/revoke", json!({ "token": token })).await?;
    config.comes_to_give("shop", 503, "permission denied").await?;
    fs::write(&file, vault.token(json!({ "policies": ["all"] })).await?)?;
    config.comes_to_give("pay", 200, "pays-secret").await?;

    vault.call(Method::DELETE, "sys/mounts/secret", json!({})).await?;
    config.comes_to_give("stock", 503, "no handler for route").await?;
    let log = config.server.log();
    assert!(!log.contains("-secret") && !log.contains(&token), "{log}");
    Ok(())
}

#[tokio::test]
async fn what_one_clients_token_read_is_never_served_to_another() -> Result<()> {
    let vault = start_vault().await?;
    let config = start(&vault.url(), json!({})).await?;
    let status = async |application, token: &str| {
        let (status, body) = config.read_with(application, Some(token)).await?;
        ensure!(body.contains("-secret") == (status == 200), "{status} {body}");
        anyhow::Ok(status)
    };
    let shops = vault.token(json!({ "policies": ["shop"] })).await?;
    assert_eq!([status("pay", Vault::ROOT).await?, status("shop", &shops).await?], [200, 200]);
    // Vault answers 500 to the last.
    for token in [&*shops, "unknown", "hvb.!"] {
        assert_eq!(status("pay", token).await?, 403, "{token}");
    }
    config.gives("pay", 400, "X-Config-Token").await?;

    let revoked = vault.token(json!({ "policies": ["shop"] })).await?;
    assert_eq!(status("shop", &revoked).await?, 200);
    vault.write("auth/token/revoke", json!({ "token": revoked })).await?;
    eventually("a refusal", async || {
        (status("shop", &revoked).await? == 403).then_some(()).context("served")
    })
    .await?;

    vault.write("sys/seal", json!({})).await?;
    assert_eq!(status("shop", &shops).await?, 200);
    assert_eq!([status("shop", &revoked).await?, status("shop", "new").await?], [403, 503]);
    assert!(!config.server.log().contains(&shops));
    Ok(())
}

#[tokio::test]
async fn an_engine_of_the_other_version_is_not_taken_for_an_empty_one() -> Result<()> {
    let vault = start_vault().await?;
    let config =
        Config::start(json!({ "vault": { "url": vault.url(), "token": Vault::ROOT } })).await?;
    config.comes_to_give("shop", 503, "kv_version: 2").await
}
