//! ZooKeeper, alone and as an ensemble.

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, eventually, eventually_within, stores::ZooKeeper};
use tokio::time::timeout;

use super::{SHORT_LEASE, Store, assert_held, java, promises};

#[tokio::test]
async fn one_server_shares_locks_with_curator() -> Result<()> {
    let [server] = ZooKeeper::start().await?;
    java::shares_locks(&Store::ZooKeeper(server.addr.to_string()), "zookeeper", server.addr).await
}

#[tokio::test]
async fn one_server_keeps_every_promise() -> Result<()> {
    let [server] = ZooKeeper::start().await?;
    let store = Store::ZooKeeper(format!("ann:secret@{}/shop/eu", server.addr));
    let (rooted, plain) =
        (store.connect().await?, Store::ZooKeeper(server.addr.to_string()).connect().await?);
    let lock = rooted.try_acquire("job").await?;
    assert_held(&plain, "/shop/eu/job").await?;
    lock.release().await?;

    promises::hold_in(&store).await?;
    promises::hold_through_faults(server.addr, |addr| Store::ZooKeeper(addr.to_string())).await?;

    // Waiters that give up, in a session that lives on.
    let lock = plain.try_acquire("busy").await?;
    for _ in 0..3 {
        ensure!(plain.acquire("busy", SHORT_LEASE / 40).await.is_err());
    }
    lock.release().await?;
    eventually("every node and watch to be gone", async || {
        let nodes = server.report("mntr", "zk_ephemerals_count").await?;
        let watches = server.report("mntr", "zk_watch_count").await?;
        ensure!(nodes == "0" && watches == "0", "{nodes} nodes and {watches} watches");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_ensemble_keeps_a_lock_when_its_leader_dies_and_not_without_a_quorum() -> Result<()> {
    let mut servers = ZooKeeper::start::<3>().await?;
    let store =
        Store::ZooKeeper(servers.each_ref().map(|server| server.addr.to_string()).join(","));
    let (holder, waiter) = (store.connect().await?, store.connect().await?);
    let lock = holder.lock("job").lease(10 * SHORT_LEASE).acquire().await?;
    let candidate = waiter.lock("job").lease(2 * SHORT_LEASE).candidate()?;

    leader(&mut servers).await?.process.kill()?;
    eventually("the lock to be seen as held", async || assert_held(&waiter, "job").await).await?;
    ensure!(candidate.leading().is_none());
    let token = lock.token();
    // The holder's own connection may not be back yet, in which case the release follows it.
    lock.check()?;
    drop(lock);
    ensure!(timeout(PATIENCE, candidate.elected()).await? > token);

    leader(&mut servers).await?.process.kill()?;
    // It has one lease, from a renewal that the last server may still confirm as the leader dies.
    eventually_within(4 * SHORT_LEASE, "it to stop leading", async || {
        ensure!(candidate.leading().is_none(), "it leads without a quorum");
        Ok(())
    })
    .await
}

async fn leader(servers: &mut [ZooKeeper]) -> Result<&mut ZooKeeper> {
    let index = eventually("a leader", async || {
        let mut leader = None;
        for (index, server) in servers.iter().enumerate() {
            if server.report("srvr", "Mode: ").await.is_ok_and(|mode| mode == "leader") {
                leader = Some(index);
            }
        }
        leader.context("there is none")
    })
    .await?;
    Ok(&mut servers[index])
}
