//! Scripts of the caller's own, sent over the connections that locks use.

use std::fmt;

use muster_net::Dialer;
use redis::cmd;
use tokio::sync::OnceCell;

use super::{keys::slot, node::Request, router::Router, url::RedisUrl};
use crate::BackendError;

/// Runs Lua scripts in one Redis server, a cluster, or the primary that sentinels name.
///
/// It connects when it is first used, and again after a failure. Concurrent scripts share one round trip.
pub struct RedisClient {
    url: RedisUrl,
    dialer: Dialer,
    router: OnceCell<Router>,
}

impl RedisClient {
    /// Takes a URL as [`Locks::redis`](crate::Locks::redis) does. It fails only if that is malformed.
    pub fn new(url: &str, dialer: Dialer) -> Result<Self, BackendError> {
        Ok(Self { url: url.parse()?, dialer, router: OnceCell::new() })
    }

    /// Runs a script that returns a list of integers. In a cluster, its keys must share a slot.
    ///
    /// It does not wait for replicas, so a failover may lose what the script wrote.
    pub async fn eval(
        &self,
        script: &str,
        keys: &[String],
        arguments: &[u32],
    ) -> Result<Vec<i64>, BackendError> {
        let connect = || Router::connect(self.url.clone(), self.dialer.clone());
        let router = self.router.get_or_try_init(connect).await?;
        let request = || {
            let command = cmd("EVAL").arg(script).arg(keys.len()).arg(keys).arg(arguments).take();
            Request { command, replicated: false, asking: false }
        };
        Ok(router.send(keys.first().map_or(0, |key| slot(key)), request).await?.value)
    }
}

impl fmt::Debug for RedisClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisClient").field("hosts", &self.url.hosts).finish_non_exhaustive()
    }
}
