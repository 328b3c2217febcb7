//! Registry nodes whose wall clocks are wrong, under libfaketime.

use std::{
    env::consts::ARCH,
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server, eventually, free_port};
use muster_net::{Dialer, Link};
use muster_proto::registry::{
    CancelRequest, EditRequest, GetServiceRequest, Instance, InstanceKey, RegisterRequest, Stamp,
    Status, registry_client::RegistryClient,
};
use tempfile::TempDir;

const DAY: u64 = 24 * 60 * 60;

/// A wall clock that the test sets. The monotonic clock is left alone.
struct FakeClock(TempDir);

impl FakeClock {
    fn new(offset: &str) -> Result<Self> {
        let clock = Self(TempDir::new()?);
        clock.set(offset)?;
        Ok(clock)
    }

    /// Takes an offset such as `+30d`.
    fn set(&self, offset: &str) -> Result<()> {
        let next = self.0.path().join("next");
        fs::write(&next, offset)?;
        Ok(fs::rename(next, self.0.path().join("offset"))?)
    }

    fn registry(&self) -> Result<Launch> {
        let library =
            PathBuf::from(format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1"));
        ensure!(library.exists(), "{} is missing; run tests/interop/install", library.display());
        Ok(Launch::muster("muster-registry")?
            .env("LD_PRELOAD", library)
            .env("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset"))
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
    }
}

fn client(node: &Server) -> Result<RegistryClient<Link>> {
    Ok(RegistryClient::new(Link::new(node.url().parse()?, Dialer::default())))
}

fn key(id: &str) -> Option<InstanceKey> {
    Some(InstanceKey { service: "cart".into(), id: id.into() })
}

/// Registers an instance, and gives how far its stamp is from the true time.
async fn register(node: &Server, id: &str, last_stamp: Option<Stamp>) -> Result<Duration> {
    let (service, host) = ("cart".into(), "127.0.0.1".into());
    let instance =
        Some(Instance { service, id: id.into(), host, port: 8080, ..Instance::default() });
    let reply =
        client(node)?.register(RegisterRequest { instance, lease: None, last_stamp }).await?;
    let stamp = reply.into_inner().stamp.context("no stamp")?;
    Ok(Duration::from_millis(stamp.time >> 16).abs_diff(SystemTime::UNIX_EPOCH.elapsed()?))
}

async fn assert_stamps_are_true(node: &Server, id: &str) -> Result<()> {
    let error = register(node, id, None).await?;
    ensure!(error < Duration::from_secs(60), "the stamp of {id} is {error:?} out");
    Ok(())
}

async fn set_status(node: &Server, id: &str, status: Status) -> Result<()> {
    let edit = EditRequest { key: key(id), status: Some(status.into()), ..EditRequest::default() };
    Ok(client(node)?.edit(edit).await.map(drop)?)
}

async fn until_status(node: &Server, id: &str, expected: Status) -> Result<()> {
    eventually(&format!("{id} to be {expected:?}"), async || {
        let request = GetServiceRequest { service: "cart".into(), polling: false };
        let listings = client(node)?.get_service(request).await?.into_inner().listings;
        let mut instances = listings.into_iter().filter_map(|listing| listing.instance);
        let status = instances.find(|instance| instance.id == id).map(|instance| instance.status());
        ensure!(status == Some(expected), "it is {status:?}");
        Ok(())
    })
    .await
}

/// Starts a node on `clock`, and then `others` on the true one.
async fn cluster(clock: &FakeClock, others: usize) -> Result<Vec<Server>> {
    let ports = (0..=others).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
    let peers: Vec<_> = ports.iter().map(|port| format!("http://127.0.0.1:{port}")).collect();
    let mut nodes = Vec::new();
    for port in ports {
        let launch =
            if nodes.is_empty() { clock.registry()? } else { Launch::muster("muster-registry")? };
        nodes.push(launch.port(port).args(["--peers", &peers.join(",")]).spawn()?);
    }
    for node in &mut nodes {
        node.ready().await?;
    }
    Ok(nodes)
}

async fn until_skew_in_days(node: &Server, expected: u64) -> Result<()> {
    eventually(&format!("a skew of {expected} days"), async || {
        let skew = node.metric("muster_registry_clock_skew_seconds").await?;
        ensure!(skew.abs_diff(expected * DAY) < 60, "it is {skew} s");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_clock_that_jumps_a_year_moves_no_stamp_and_is_reported() -> Result<()> {
    let clock = FakeClock::new("+0")?;
    let nodes = cluster(&clock, 2).await?;
    clock.set("+365d")?;
    for node in &nodes {
        until_skew_in_days(node, 365).await?;
    }
    nodes[1].logged("ahead of this node's").await?;
    for node in &nodes {
        eventually("the clock to be a problem", async || {
            ensure!(node.get_text("/metrics").await?.contains(r#"key="clock_skew/registry""#));
            Ok(())
        })
        .await?;
    }
    assert!(nodes[1].get_text("/actuator/health").await?.contains("its clock is"));
    for (node, id) in nodes.iter().zip(["a", "b", "c"]) {
        assert_stamps_are_true(node, id).await?;
    }
    clock.set("+0")?;
    until_skew_in_days(&nodes[1], 0).await
}

#[tokio::test]
async fn a_cluster_with_stamps_from_the_future_recovers() -> Result<()> {
    // Neither of two nodes can tell that it started with the wrong time.
    let clock = FakeClock::new("+365d")?;
    let mut nodes = cluster(&clock, 1).await?;
    assert!(register(&nodes[0], "x", None).await?.as_secs() > 364 * DAY);
    set_status(&nodes[0], "x", Status::Down).await?;
    until_status(&nodes[1], "x", Status::Down).await?;
    assert_stamps_are_true(&nodes[1], "y").await?;

    clock.set("+0")?;
    for node in &mut nodes {
        node.stop().await?;
    }
    // Each node is alone in turn, so the later edit knows nothing of the earlier ones.
    for (node, edits) in nodes.iter_mut().zip([3, 1]) {
        node.restart().await?;
        assert_stamps_are_true(node, "z").await?;
        register(node, "x", None).await?;
        for _ in 0..edits {
            set_status(node, "x", if edits == 1 { Status::OutOfService } else { Status::Up })
                .await?;
        }
        node.logged("some clock is or was wrong").await?;
        node.stop().await?;
    }
    for node in &mut nodes {
        node.restart().await?;
    }
    for node in &nodes {
        register(node, "x", None).await?;
        until_status(node, "x", Status::OutOfService).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_clients_stamp_from_the_future_moves_no_other() -> Result<()> {
    let node = Launch::muster("muster-registry")?.start().await?;
    let ahead = SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_secs(23 * 60 * 60);
    register(&node, "x", Some(Stamp { time: u64::try_from(ahead.as_millis())? << 16, node: 1 }))
        .await?;
    assert_stamps_are_true(&node, "y").await
}

#[tokio::test]
async fn an_absent_instances_edits_outlast_a_start_at_the_wrong_time() -> Result<()> {
    for offset in ["+30d", "-10y"] {
        let clock = FakeClock::new("+0")?;
        let mut node = clock.registry()?.start().await?;
        register(&node, "x", None).await?;
        set_status(&node, "x", Status::OutOfService).await?;
        client(&node)?.cancel(CancelRequest { key: key("x"), last_stamp: None }).await?;
        for offset in [offset, "+0"] {
            node.stop().await?;
            clock.set(offset)?;
            node.restart().await?;
        }
        register(&node, "x", None).await?;
        until_status(&node, "x", Status::OutOfService).await.context(offset)?;
    }
    Ok(())
}
