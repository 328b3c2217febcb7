//! Locks in real Redis and ZooKeeper servers, shared with Redisson and Curator.

mod command;
mod java;
mod promises;
mod redis;
mod redis_failover;
mod zookeeper;

use std::{process::Command, time::Duration};

use anyhow::{Result, bail, ensure};
use muster_harness::{Process, binary};
use muster_sdk::locks::{Lock, LockError, Locks, Loss};

/// For holders that are about to be cut off or killed, so that rivals need not wait long.
const SHORT_LEASE: Duration = Duration::from_secs(2);
/// Longer than any wait in these tests, so that a hand-over cannot come from an expiry.
const LONG_LEASE: Duration = Duration::from_secs(60);

/// A store, as a user names it.
#[derive(Clone, Debug)]
enum Store {
    Redis(String),
    ZooKeeper(String),
}

impl Store {
    async fn connect(&self) -> Result<Locks> {
        Ok(match self {
            Self::Redis(url) => Locks::redis(url).await?,
            Self::ZooKeeper(address) => Locks::zookeeper(address).await?,
        })
    }

    /// Starts `muster lock` with further `options`, running a shell script.
    fn muster_lock(&self, options: &[&str], script: &str) -> Result<Process> {
        let mut command = Command::new(binary("muster")?);
        command.env_clear().env("PATH", std::env::var("PATH")?).arg("lock").args(match self {
            Self::Redis(url) => ["--redis", url],
            Self::ZooKeeper(address) => ["--zookeeper", address],
        });
        command.args(options).args(["--", "sh", "-c", script]);
        Process::spawn("muster lock", command)
    }
}

async fn assert_held(locks: &Locks, name: &str) -> Result<()> {
    let outcome = locks.try_acquire(name).await;
    ensure!(matches!(outcome, Err(LockError::Held { .. })), "{name:?} is not held: {outcome:?}");
    Ok(())
}

async fn loss_of(lock: &Lock) -> Result<Loss> {
    match tokio::time::timeout(muster_harness::PATIENCE, lock.lost()).await? {
        LockError::Lost { loss, .. } => Ok(loss),
        other => bail!(other),
    }
}
