//! Undoing a write to the cache.
//!
//! Values are cached as soon as every live value accepts them, but at a start there are none yet, and others are bound
//! late. So the values that they displaced are kept, in case a later binding shows that those were the last good ones.

use std::{fmt, sync::Arc};

use muster_properties::Layer;
use muster_proto::config as proto;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::wire::snapshot;
use crate::cache::CacheFile;

/// What the cache held before the server gave other values.
pub(in crate::config) struct Displaced {
    cache: CacheFile,
    environment: proto::Environment,
    /// Locked during each write, so that the newer values cannot land after these were put back.
    restored: Mutex<bool>,
}

impl Displaced {
    pub(super) fn new(cache: CacheFile, environment: proto::Environment) -> Self {
        Self { cache, environment, restored: Mutex::new(false) }
    }

    pub(in crate::config) fn layers(&self) -> Vec<Layer> {
        snapshot(&self.environment).layers
    }

    /// Caches `newer`, unless a binding has already rejected it.
    pub(super) async fn overwrite(self: Arc<Self>, newer: proto::Environment) {
        let writing = spawn_blocking(move || {
            let restored = self.restored.lock();
            if !*restored {
                self.cache.write_blocking(&newer);
            }
        });
        _ = writing.await;
    }

    /// Puts these values back. It blocks, since an application that cannot bind its settings is about to exit.
    pub(in crate::config) fn restore(&self) {
        let mut restored = self.restored.lock();
        if !std::mem::replace(&mut *restored, true) {
            let version = &self.environment.version;
            tracing::warn!(version, "keeping the last good configuration in the cache");
            self.cache.write_blocking(&self.environment);
        }
    }
}

/// Shows no values.
impl fmt::Debug for Displaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Displaced").field(&self.environment.version).finish()
    }
}
