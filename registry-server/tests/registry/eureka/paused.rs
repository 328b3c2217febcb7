//! A registry in the test's own process, so that the test can move its clock.

use std::time::Duration;

use anyhow::Result;
use muster_server_kit::{Running, Settings};
use tempfile::TempDir;

use super::client::Eureka;

pub(super) struct Node {
    pub(super) eureka: Eureka,
    _running: Running,
    _data: TempDir,
}

impl Node {
    pub(super) async fn start() -> Result<Self> {
        let data = TempDir::new()?;
        let mut settings = Settings::default();
        settings.server.listen = Some("127.0.0.1:0".into());
        settings.server.data_dir = Some(data.path().into());
        let running = muster_registry::start(settings).await?;
        Ok(Self {
            eureka: Eureka::at(&format!("http://{}", running.local_addr())),
            _running: running,
            _data: data,
        })
    }
}

/// Moves the clock on. It runs again afterwards, since a paused clock skips ahead while a socket is awaited.
pub(super) async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
    // Lets both ends notice that their idle connections have timed out.
    tokio::time::sleep(Duration::from_millis(10)).await;
}
