//! The real Vault, in dev mode. `tests/interop/install vault` installs it.

use std::{fs, ops::Deref};

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Ca, Launch, Server, eventually, free_port, installed, text_of};

/// A Vault that keeps all in memory, with an engine of version 2 at `secret` and one of version 1 at `kv`.
#[derive(Debug)]
pub struct Vault {
    server: Server,
    /// Its second listener, with a certificate from `ca`.
    pub tls_url: String,
    /// The authority of that certificate.
    pub ca: Ca,
    _settings: TempDir,
}

impl Vault {
    /// The token that may do anything.
    pub const ROOT: &str = "root-token";

    /// Starts it, and waits until both engines answer.
    pub async fn start() -> Result<Self> {
        let (settings, ca, tls_port) = (TempDir::new()?, Ca::new()?, free_port()?);
        let (identity, file) = (ca.server()?, settings.path().join("vault.json"));
        let listener = json!({
            "address": format!("127.0.0.1:{tls_port}"),
            "tls_cert_file": identity.cert_path,
            "tls_key_file": identity.key_path,
        });
        fs::write(
            &file,
            json!({ "listener": [{ "tcp": listener }], "disable_clustering": true }).to_string(),
        )?;
        let launch = Launch::program("Vault", installed("vault/bin/vault")?)
            .args(["server", "-dev", "-dev-no-store-token", "-dev-listen-address=127.0.0.1:{port}"])
            .args([
                format!("-dev-root-token-id={}", Self::ROOT),
                format!("-config={}", file.display()),
            ])
            .env("HOME", "{dir}");
        let server = launch.ready_path("/v1/sys/health").start().await?;
        server.logged("Root Token:").await?;
        let tls_url = format!("https://127.0.0.1:{tls_port}");
        let vault = Self { server, tls_url, ca, _settings: settings };
        vault.write("sys/mounts/kv", json!({ "type": "kv" })).await?;
        eventually("the engine to start", async || {
            vault.write("secret/config", json!({ "max_versions": 2 })).await
        })
        .await?;
        Ok(vault)
    }

    /// See [`Process::keep_quiet`](crate::Process::keep_quiet).
    pub fn keep_quiet(&mut self) {
        self.server.keep_quiet();
    }

    /// Calls the API as root, and returns the reply, which may be null.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self.server.request(method, &format!("/v1/{path}"));
        let reply = text_of(request.header("x-vault-token", Self::ROOT).json(&body)).await?;
        Ok(serde_json::from_str(&reply).unwrap_or_default())
    }

    /// Like `vault write`.
    pub async fn write(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, body).await
    }

    /// Stores a secret in the engine of version 2.
    pub async fn put(&self, name: &str, fields: Value) -> Result<()> {
        self.write(&format!("secret/data/{name}"), json!({ "data": fields })).await.map(drop)
    }

    /// Sets a policy that may read these paths.
    pub async fn policy(&self, name: &str, paths: &[&str]) -> Result<()> {
        let rules =
            paths.iter().map(|path| format!("path {path:?} {{ capabilities = [\"read\"] }}\n"));
        let policy = json!({ "policy": String::from_iter(rules) });
        self.write(&format!("sys/policies/acl/{name}"), policy).await.map(drop)
    }

    /// Makes a token, with options such as `policies` and `ttl`.
    pub async fn token(&self, options: Value) -> Result<String> {
        let reply = self.write("auth/token/create", options).await?;
        Ok(reply["auth"]["client_token"].as_str().context("no token")?.to_owned())
    }

    /// Opens it again after a write to `sys/seal`.
    pub async fn unseal(&self) -> Result<()> {
        let line = self.server.logged("Unseal Key:").await?;
        self.write("sys/unseal", json!({ "key": line.split_whitespace().last() })).await.map(drop)
    }
}

impl Deref for Vault {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
