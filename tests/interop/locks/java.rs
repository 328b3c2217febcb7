//! Rust and Java holders of the same lock.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{PATIENCE, Server, eventually, spring::Jvm, stores::lock_worker, text_of};
use muster_sdk::locks::Locks;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{LONG_LEASE, SHORT_LEASE, Store, assert_held};

/// Less than any lease here, and than the longest that a waiter sleeps, so only a wake-up meets it.
const WOKEN_WITHIN: Duration = Duration::from_secs(8);
/// Time for a waiter to fall asleep. If it has not, the check passes without showing a wake-up.
const FALL_ASLEEP: Duration = Duration::from_millis(200);

/// Runs every check against Java workers that reach the same store through `entrance`.
pub(super) async fn shares_locks(store: &Store, layout: &str, entrance: SocketAddr) -> Result<()> {
    let start = async |lease| lock_worker(Jvm::QuickStart, layout, entrance, lease)?.start().await;
    let (java, victim) = tokio::try_join!(start(LONG_LEASE), start(SHORT_LEASE))?;
    let recipes = match store {
        Store::Redis(_) => ["RLock", "RFencedLock"],
        Store::ZooKeeper(_) => ["InterProcessMutex", "InterProcessSemaphoreMutex"],
    };
    let locks = store.connect().await?;
    let lock = |recipe, name: &str| JavaLock { java: &java, recipe, name: name.to_owned() };
    for recipe in recipes {
        for name in ["/orders/größe 7", "/cart:{7}:items"] {
            exclude_and_wake_each_other(&locks, lock(recipe, name)).await.context(recipe)?;
        }
    }
    // Curator's two recipes do not exclude each other, so each has a counter of its own.
    let counters = recipes.map(|recipe| lock(recipe, &format!("/counter/{recipe}")));
    no_update_is_lost(store, &counters, victim).await
}

#[derive(Clone)]
struct JavaLock<'a> {
    java: &'a Server,
    recipe: &'static str,
    name: String,
}

impl JavaLock<'_> {
    async fn call(&self, path: &str, argument: (&str, &str)) -> Result<String> {
        let query = [("recipe", self.recipe), ("name", &self.name), argument];
        text_of(self.java.post(path).query(&query).timeout(5 * PATIENCE)).await
    }

    /// The token, which only `RFencedLock` sets, or `None` if the lock stays held.
    async fn acquire(&self, wait: Duration) -> Result<Option<u64>> {
        Ok(serde_json::from_str(
            &self.call("/acquire", ("wait", &wait.as_millis().to_string())).await?,
        )?)
    }

    async fn release(&self) -> Result<()> {
        self.call("/release", ("", "")).await.map(drop)
    }
}

async fn exclude_and_wake_each_other(locks: &Locks, java: JavaLock<'_>) -> Result<()> {
    let request = || locks.lock(&java.name).lease(LONG_LEASE);
    let first = request().acquire().await?;
    let first_token = first.token().get();
    ensure!(java.acquire(FALL_ASLEEP / 4).await?.is_none(), "Java took a lock that Rust holds");

    let release = async {
        sleep(FALL_ASLEEP).await;
        Ok(first.release().await?)
    };
    let woken =
        async { timeout(WOKEN_WITHIN, java.acquire(PATIENCE)).await.context("Java slept")? };
    let java_token = tokio::try_join!(woken, release)?.0.context("Java gave up")?;
    assert_held(locks, &java.name).await?;

    let release = async {
        sleep(FALL_ASLEEP).await;
        java.release().await
    };
    let woken = async { Ok(request().wait(WOKEN_WITHIN).acquire().await?) };
    let (last, ()) = tokio::try_join!(woken, release)?;
    let tokens = [first_token, java_token, last.token().get()];
    ensure!(tokens[0] < tokens[2], "{tokens:?}");
    ensure!(java.recipe != "RFencedLock" || tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    Ok(last.release().await?)
}

/// Two Rust and two Java workers add to each counter, while a Rust and a Java holder are killed.
async fn no_update_is_lost(
    store: &Store,
    locks: &[JavaLock<'_>; 2],
    mut victim: Server,
) -> Result<()> {
    let folders = [TempDir::new()?, TempDir::new()?];
    let counters = || locks.iter().zip(folders.iter().map(TempDir::path));
    for (_, folder) in counters() {
        fs::write(folder.join("counter"), "0")?;
    }
    let workers = try_join_all(counters().map(async |(lock, folder)| {
        let java = async || {
            Ok(lock.call("/count", ("folder", &folder.to_string_lossy())).await?.parse()?)
        };
        let rust = || count(store, &lock.name, folder);
        let added: [u64; 4] = tokio::try_join!(java(), java(), rust(), rust())?.into();
        ensure!(!added.contains(&0), "a worker never got {}: {added:?}", lock.name);
        ensure!(read(folder)? == added.iter().sum::<u64>(), "{} of {added:?}", read(folder)?);
        anyhow::Ok(())
    }));
    let progress = async || try_join_all(counters().map(|(_, folder)| grows(folder))).await;
    let killings = async {
        progress().await?;
        let lease = format!("--lease={}s", SHORT_LEASE.as_secs());
        try_join_all(locks.iter().map(async |lock| {
            let mut holder = store.muster_lock(&[&lease, &lock.name], "echo holding; sleep 60")?;
            holder.logged("holding").await?;
            holder.kill()
        }))
        .await?;
        progress().await?;
        for lock in locks {
            let lock = JavaLock { java: &victim, ..lock.clone() };
            lock.acquire(PATIENCE).await?.context("the Java victim never got the lock")?;
        }
        victim.kill()?;
        progress().await?;
        counters().try_for_each(|(_, folder)| fs::write(folder.join("stop"), ""))?;
        Ok(())
    };
    tokio::try_join!(workers, killings).map(drop)
}

/// Adds to the counter until told to stop, and returns how many times.
async fn count(store: &Store, name: &str, folder: &Path) -> Result<u64> {
    let (locks, mut added) = (store.connect().await?, 0);
    while !folder.join("stop").exists() {
        let add = async {
            let value = read(folder)?;
            sleep(Duration::from_millis(1)).await;
            anyhow::Ok(fs::write(folder.join("counter"), (value + 1).to_string())?)
        };
        locks.lock(name).lease(LONG_LEASE).wait(PATIENCE).run(add).await??;
        added += 1;
        sleep(Duration::from_millis(fastrand::u64(..20))).await;
    }
    Ok(added)
}

fn read(folder: &Path) -> Result<u64> {
    Ok(fs::read_to_string(folder.join("counter"))?.parse()?)
}

async fn grows(folder: &Path) -> Result<()> {
    let mut first = None;
    eventually("the counter to grow", async || {
        let value = read(folder)?;
        ensure!(value >= *first.get_or_insert(value) + 50, "it is {value}");
        Ok(())
    })
    .await
}
