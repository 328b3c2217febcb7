//! Notices of updates, for code that wants to know which keys changed and why.

use std::{sync::Arc, time::SystemTime};

use tokio::sync::broadcast::{self, error::RecvError};

/// An update that was applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The keys that it added, removed or gave another value, sorted. Keys that a higher layer hides are left out.
    pub keys: Vec<String>,
    /// When it was applied.
    pub time: SystemTime,
    /// The [name](super::Source::name) of the source that it came from.
    pub source: String,
    /// The source's version, if it has one: for the config server, the commit.
    pub version: Option<String>,
}

/// Notices of updates. See [`Config::changes`](super::Config::changes).
#[derive(Debug)]
pub struct Changes(pub(super) broadcast::Receiver<Arc<Change>>);

impl Changes {
    pub(super) const BACKLOG: usize = 64;

    /// The next notice, or `None` once the configuration has been dropped. A reader that falls 64 behind loses the
    /// oldest. This is cancel-safe.
    pub async fn recv(&mut self) -> Option<Arc<Change>> {
        loop {
            match self.0.recv().await {
                Err(RecvError::Lagged(_)) => {}
                received => return received.ok(),
            }
        }
    }
}
