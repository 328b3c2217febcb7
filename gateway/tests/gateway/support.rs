use std::{fs, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use muster_gateway::Settings;
use muster_harness::{free_port, mirror};
use muster_server_kit::Running;
use tempfile::TempDir;

/// A gateway in this process, on a route file of its own.
pub(crate) struct Gateway {
    running: Running,
    folder: TempDir,
    backend: String,
}

impl Gateway {
    /// In `routes`, `${backend}` is `backend`, and `${dead}` is a URL at which nothing listens.
    pub(crate) async fn start(backend: &str, routes: &str) -> Result<Self> {
        Self::with(backend, routes, |_| Ok(())).await
    }

    pub(crate) async fn with(
        backend: &str,
        routes: &str,
        set_up: impl FnOnce(&mut Settings) -> Result<()>,
    ) -> Result<Self> {
        let folder = TempDir::new()?;
        let mut settings = Settings::default();
        settings.server.listen = Some("0".to_owned());
        settings.own.routes = Some(write(&folder, backend, routes)?);
        set_up(&mut settings)?;
        Ok(Self {
            running: muster_gateway::start(settings).await?,
            folder,
            backend: backend.to_owned(),
        })
    }

    pub(crate) fn save(&self, routes: &str) -> Result<()> {
        write(&self.folder, &self.backend, routes).map(drop)
    }

    pub(crate) fn addr(&self) -> SocketAddr {
        self.running.local_addr()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.addr())
    }

    pub(crate) async fn check(&self, script: &str) -> Result<()> {
        mirror::check(self.addr(), script).await
    }
}

fn write(folder: &TempDir, backend: &str, routes: &str) -> Result<PathBuf> {
    let file = folder.path().join("routes.yml");
    fs::write(
        &file,
        format!("{routes}\n---\nbackend: {backend}\ndead: http://127.0.0.1:{}\n", free_port()?),
    )?;
    Ok(file)
}

/// One route for every path.
pub(crate) fn everything(filters: &str) -> String {
    format!(
        "spring.cloud.gateway.routes: [{{id: all, uri: '${{backend}}', predicates: [Path=/**], filters: [{filters}]}}]"
    )
}
