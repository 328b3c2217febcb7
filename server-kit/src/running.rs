//! Runs a server and shuts it down in order: it fails readiness, deregisters, finishes requests, and then stops tasks.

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
    task: JoinHandle<anyhow::Result<()>>,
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
            failed = &mut self.task => return failed?,
            () = signal => drop(self.stop),
        }
        self.task.await?
    }
}

/// A server's entry in the registry.
pub(crate) struct Registration {
    pub(crate) muster: Muster,
    pub(crate) address: Address,
    pub(crate) metadata: Vec<(String, String)>,
    /// The server fails if the registry refuses it.
    pub(crate) required: bool,
}

impl Registration {
    async fn maintain(
        self,
        health: &Health,
        until: &CancellationToken,
    ) -> Result<(), RegisterError> {
        // It registers as starting, so that no caller sees the instance up before its metadata is set.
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

/// The resources that a server releases when it stops.
#[derive(Default)]
pub(crate) struct Lifecycle {
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: JoinSet<()>,
    pub(crate) stop_hooks: Vec<BoxFuture<'static, ()>>,
    pub(crate) data_dir: Option<DataDir>,
    pub(crate) shutdown_timeout: Duration,
}

impl Lifecycle {
    pub(crate) fn start(
        self,
        serving: impl Future<Output = ()> + Send + 'static,
        health: Health,
        registration: Option<Registration>,
        address: SocketAddr,
        url: ServerUrl,
    ) -> Running {
        let asked_to_stop = CancellationToken::new();
        let task =
            tokio::spawn(self.supervise(serving, health, registration, asked_to_stop.clone()));
        Running { address, url, stop: asked_to_stop.drop_guard(), task }
    }

    async fn supervise(
        mut self,
        serving: impl Future<Output = ()>,
        health: Health,
        registration: Option<Registration>,
        asked_to_stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let mut serving = pin!(serving);
        let registered = async {
            match registration {
                Some(registration) => registration.maintain(&health, &asked_to_stop).await,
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
            registered = registered => registered.map_err(Into::into),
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
        for work in self.stop_hooks {
            work.await;
        }
        outcome
    }
}
