//! `muster-config` on the real Vault, PostgreSQL and MariaDB: logins, TLS, outages and refusals.

mod sql;
mod vault;

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, eventually};
use serde_json::Value;
use tempfile::TempDir;

/// A config server that may not be ready yet.
struct Config {
    server: Server,
    _settings: TempDir,
}

impl Config {
    async fn start(settings: Value) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("settings.yml");
        fs::write(&file, settings.to_string())?;
        let launch = Launch::muster("muster-config")?.ready_path("/actuator/health/liveness");
        Ok(Self { server: launch.arg("--settings").arg(file).start().await?, _settings: folder })
    }

    /// The status and body of an application's values, for a client that may have a token.
    async fn read_with(&self, application: &str, token: Option<&str>) -> Result<(u16, String)> {
        let mut request = self.server.get(&format!("/{application}-default.properties"));
        if let Some(token) = token {
            request = request.header("x-config-token", token);
        }
        let response = request.send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    /// Checks that the next read has this status, and this text in its body.
    async fn gives(&self, application: &str, status: u16, text: &str) -> Result<()> {
        let (found, body) = self.read_with(application, None).await?;
        ensure!(
            found == status && body.contains(text),
            "expected {status} with {text:?}: {found} {body}"
        );
        Ok(())
    }

    /// Waits until a read does.
    async fn comes_to_give(&self, application: &str, status: u16, text: &str) -> Result<()> {
        eventually(text, async || self.gives(application, status, text).await).await
    }

    /// Waits until health names this trouble.
    async fn reports(&self, trouble: &str) -> Result<()> {
        eventually(trouble, async || {
            let health = self.server.get("/actuator/health").send().await?.text().await?;
            ensure!(health.contains(trouble), "{health}");
            Ok(())
        })
        .await
    }
}
