//! A server's life from its first request to its last.

use std::{net::SocketAddr, pin::pin, time::Duration};

use anyhow::Context;
use futures_util::{FutureExt, future::BoxFuture};
use muster_net::{Address, ServerUrl};
use muster_sdk::{Muster, discovery::Status, registration::RegisterError, server::parts::Health};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::data_dir::DataDir;

/// A server that is serving. Dropping it stops the server in the background.
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct Running {
    address: SocketAddr,
    url: ServerUrl,
    stop: DropGuard,
    life: JoinHandle<anyhow::Result<()>>,
}

impl Running {
    /// The bound address.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The URL at which others reach the server.
    pub fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// Fails readiness, leaves the registry, tells streams to move, and waits for the requests under way.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.run_until(async {}).await
    }

    /// Serves until `signal` completes, and then [stops](Self::stop). Returns early if the server fails.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            failed = &mut self.life => return failed?,
            () = signal => drop(self.stop),
        }
        self.life.await?
    }
}

/// A server's entry in the registry.
pub(crate) struct Listing {
    pub(crate) muster: Muster,
    pub(crate) address: Address,
    pub(crate) metadata: Vec<(String, String)>,
    /// The server fails if the registry refuses it.
    pub(crate) required: bool,
}

impl Listing {
    async fn hold(self, health: &Health, until: &CancellationToken) -> Result<(), RegisterError> {
        // Up comes last, so that no caller sees the instance without its metadata.
        let Some(lease) = until
            .run_until_cancelled(self.muster.register_at(self.address, Status::Starting))
            .await
        else {
            return Ok(());
        };
        let lease = match lease {
            Err(error) if !self.required => {
                tracing::warn!(%error, "serving without a listing");
                until.cancelled().await;
                return Ok(());
            }
            lease => lease?,
        };
        self.metadata.into_iter().for_each(|(key, value)| lease.set_metadata(key, value));
        until.run_until_cancelled(lease.follow(health)).await;
        lease.deregister().await;
        Ok(())
    }
}

/// What a server owns and must wind down, in order.
pub(crate) struct Lifecycle {
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: JoinSet<()>,
    pub(crate) last_work: Vec<BoxFuture<'static, ()>>,
    pub(crate) data_dir: Option<DataDir>,
    shutdown_timeout: Duration,
}

impl Lifecycle {
    pub(crate) fn new(shutdown_timeout: Duration) -> Self {
        Self {
            stopping: CancellationToken::new(),
            tasks: JoinSet::new(),
            last_work: Vec::new(),
            data_dir: None,
            shutdown_timeout,
        }
    }

    pub(crate) fn start(
        self,
        serving: impl Future<Output = ()> + Send + 'static,
        health: Health,
        listing: Option<Listing>,
        address: SocketAddr,
        url: ServerUrl,
    ) -> Running {
        let asked_to_stop = CancellationToken::new();
        let life = tokio::spawn(self.live(serving, health, listing, asked_to_stop.clone()));
        Running { address, url, stop: asked_to_stop.drop_guard(), life }
    }

    async fn live(
        mut self,
        serving: impl Future<Output = ()>,
        health: Health,
        listing: Option<Listing>,
        asked_to_stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let mut serving = pin!(serving);
        let listed = async {
            match listing {
                Some(listing) => listing.hold(&health, &asked_to_stop).await,
                None => asked_to_stop.cancelled().map(Ok).await,
            }
        };
        let unready_when_asked = async {
            asked_to_stop.cancelled().await;
            health.stop();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            () = unready_when_asked => unreachable!("it never completes"),
            listed = listed => listed.map_err(Into::into),
            () = &mut serving => unreachable!("it serves until told to stop"),
            panic = muster_sdk::task::panicked() => Err(panic).context("one of the server's tasks failed"),
        };
        tracing::info!("stopping");
        health.stop();
        self.stopping.cancel();
        if tokio::time::timeout(self.shutdown_timeout, serving).await.is_err() {
            tracing::warn!(waited = ?self.shutdown_timeout, "closing connections whose requests have not finished");
        }
        self.tasks.shutdown().await;
        for work in self.last_work {
            work.await;
        }
        outcome
    }
}
