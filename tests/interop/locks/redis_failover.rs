//! Sentinel and Cluster.
//!
//! Each starts with failure detection too slow for a busy machine to set it off, and speeds it up
//! just before a primary is killed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, eventually, free_port, stores::Redis};
use muster_sdk::locks::Locks;
use tokio::time::{sleep, timeout};

use super::{LONG_LEASE, Store, assert_held, java, promises};

#[tokio::test]
async fn sentinel_shares_locks_with_redisson_and_keeps_them_through_a_failover() -> Result<()> {
    let mut primary = Redis::start(&[]).await?;
    let replica = primary.start_replica().await?;
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.addr.port());
    let sentinel = Redis::start(&[&monitor]).await?;
    sentinel.reports("SENTINEL REPLICAS main", "master-link-status\nok").await?;
    // The first sentinel in the list is down.
    let url = format!("redis+sentinel://127.0.0.1:{},{}/main", free_port()?, sentinel.addr);

    for (mistake, cause) in [
        (sentinel.url(), "it is a sentinel"),
        (replica.url(), "it is a replica"),
        (format!("{},{}", primary.url(), replica.addr), "not part of a cluster"),
        (format!("redis+sentinel://{}/main", primary.addr), "not a sentinel"),
        (url.replace("/main", "/other"), "watches no primary of the name"),
    ] {
        let error = Locks::redis(&mistake).await.expect_err(cause);
        ensure!(error.to_string().contains(cause), "{error}");
    }

    let store = Store::Redis(url);
    promises::hold_in(&store).await?;
    java::shares_locks(&store, "sentinel", sentinel.addr).await?;
    survives(&store, "job", async || {
        sentinel.cli("SENTINEL SET main down-after-milliseconds 1000")?;
        primary.process.kill()?;
        sentinel.reports("SENTINEL MASTER main", &format!("port\n{}", replica.addr.port())).await
    })
    .await
}

#[tokio::test]
async fn a_cluster_shares_locks_with_redisson_and_keeps_them_through_changes() -> Result<()> {
    let mut nodes = cluster().await?;
    let store = Store::Redis(nodes[1].url());
    promises::hold_in(&store).await?;
    java::shares_locks(&store, "cluster", nodes[1].addr).await?;

    // "moving" is on the third node, and "{b}job" on the first, which has the replica.
    survives(&store, "moving", async || move_slot(&store, "moving", &nodes[2], &nodes[1]).await)
        .await
        .context("resharding")?;
    survives(&store, "{b}job", async || {
        for node in &nodes {
            node.cli("CONFIG SET cluster-node-timeout 1000")?;
        }
        nodes[0].process.kill()?;
        nodes[3].reports("ROLE", "master").await?;
        for node in &nodes[1..] {
            node.cli("CONFIG SET cluster-node-timeout 60000")?;
            node.reports("CLUSTER INFO", "cluster_state:ok").await?;
        }
        Ok(())
    })
    .await
}

/// Through `change`, a holder keeps its lock, a waiter is woken afterwards, and a client that was
/// idle all along needs no second try.
async fn survives(
    store: &Store,
    name: &str,
    change: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    let (holder, waiter, idler) =
        tokio::try_join!(store.connect(), store.connect(), store.connect())?;
    let lock = holder.lock(name).lease(LONG_LEASE).acquire().await?;
    let (token, candidate) = (lock.token(), waiter.lock(name).candidate()?);
    assert_held(&idler, name).await?;
    change().await?;
    assert_held(&idler, name).await?;
    ensure!(candidate.leading().is_none());
    lock.release().await?;
    let next = timeout(Duration::from_secs(8), candidate.elected()).await.context("it slept on")?;
    ensure!(next > token);
    Ok(())
}

/// Three primaries, and last a replica of the first.
async fn cluster() -> Result<[Redis; 4]> {
    let node = async || {
        let bus = free_port()?;
        let settings =
            ["cluster-enabled yes", "cluster-node-timeout 60000", &format!("cluster-port {bus}")];
        anyhow::Ok((Redis::start(&settings).await?, bus))
    };
    let nodes: [_; 4] = tokio::try_join!(node(), node(), node(), node())?.into();
    for (index, (node, _)) in nodes.iter().enumerate() {
        node.cli(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1))?;
    }
    for ((node, _), slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.cli(&format!("CLUSTER ADDSLOTSRANGE {slots}"))?;
    }
    for (index, (node, _)) in nodes.iter().enumerate() {
        for (other, bus) in &nodes[..index] {
            node.cli(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.addr.port()))?;
        }
    }
    let nodes = nodes.map(|(node, _)| node);
    let replicate = format!("CLUSTER REPLICATE {}", nodes[0].cli("CLUSTER MYID")?);
    eventually("the replica to meet its primary", async || nodes[3].cli(&replicate)).await?;
    nodes[3].reports("INFO replication", "master_link_status:up").await?;
    for node in &nodes {
        node.reports("CLUSTER INFO", "cluster_state:ok").await?;
        node.reports("CLUSTER NODES", "slave").await?;
    }
    Ok(nodes)
}

/// Moves the slot of a held lock, and tries the lock halfway, when only `ASK` leads to it.
async fn move_slot(store: &Store, name: &str, from: &Redis, to: &Redis) -> Result<()> {
    let slot = from.cli(&format!("CLUSTER KEYSLOT {name}"))?;
    let (from_id, to_id) = (from.cli("CLUSTER MYID")?, to.cli("CLUSTER MYID")?);
    // Lets the waiter fall asleep on the old node.
    sleep(Duration::from_millis(200)).await;
    to.cli(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"))?;
    from.cli(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"))?;
    let limit = PATIENCE.as_millis();
    for key in from.cli(&format!("CLUSTER GETKEYSINSLOT {slot} 100"))?.lines() {
        from.cli(&format!("MIGRATE 127.0.0.1 {} {key} 0 {limit}", to.addr.port()))?;
    }
    assert_held(&store.connect().await?, name).await?;
    for node in [to, from] {
        node.cli(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"))?;
    }
    Ok(())
}
