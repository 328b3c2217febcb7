//! Three registry nodes against three Eureka servers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{Launch, Server, eventually_within, free_port};
use serde_json::Value;
use tokio::time::sleep;

use super::{sdk, watch};
use crate::{
    api::{
        eureka::{self, EUREKA, EurekaApi},
        grpc,
    },
    connection,
    fleet::Fleet,
    jvm::Compilers,
    load::{Load, Until},
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers::{Contender, Settings, thread_time},
};

const NODES: usize = 3;

/// Eureka repairs a lost replication at the next heartbeat.
const PATIENCE: Duration = Duration::from_secs(120);

/// Longer than Eureka's 500 ms of batching, so that a round is charged for all its replication.
const AFTERMATH: Duration = Duration::from_secs(1);

const LISTED: &str = r#"muster_registry_instances{status="UP"}"#;
const PUBLISHED: &str = "muster_registry_facts_published_total";

type Nodes = [Contender; NODES];

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let usual = Fleet::usual(plan);
    for (fleet, has_targets) in [(usual, true), (Fleet::tenfold(plan), false)] {
        let report = Report::new(format!("Cluster of {NODES} nodes, {fleet}"), &[MUSTER]);
        alone(plan, fleet, has_targets, reports.push_mut(report)).await?;
    }
    let report =
        Report::new(format!("Cluster of {NODES} nodes over the Eureka API, {usual}"), &[MUSTER]);
    beside_eureka(plan, usual, reports.push_mut(report)).await
}

/// The rows that Eureka has no counterpart of. Each node holds a third of the leases.
async fn alone(plan: Plan, fleet: Fleet, has_targets: bool, report: &mut Report) -> Result<()> {
    let mut nodes = start_muster().await?;
    fill(&nodes, fleet).await?;
    for node in &nodes {
        let holds_all = async || {
            ensure!(node.metric(LISTED).await? == fleet.size);
            Ok(())
        };
        eventually_within(PATIENCE, "every node to list the fleet", holds_all).await?;
    }
    sleep(AFTERMATH).await;
    report.memory("Memory of one node", [&nodes[0]]);
    let idle = plan.sample(async || {
        let (before, span) = (thread_time(&nodes[0], "")?, Duration::from_secs(1));
        sleep(span).await;
        Ok(thread_time(&nodes[0], "")?.saturating_sub(before).div_duration_f64(span) * 100.0)
    });
    report.figure("Idle CPU of one node, % of a core", [idle.await?]);

    let watched = watch::over_grpc(plan, 50, &nodes[0], &nodes[1], 1).await;
    for (label, samples, limit) in [
        ("A write reaches a watcher on another node, ms", watched, 5.0),
        ("A drain with an SDK caller on each node, ms", drain_millis(plan, &nodes).await, 50.0),
    ] {
        let row = report.sampled(label, MUSTER, samples);
        if has_targets {
            row.target(Target::AtMost(limit));
        }
    }

    let catch_up = plan.sample(async || {
        let node = &mut nodes[NODES - 1];
        node.kill()?;
        node.wipe_dir()?;
        let started = Instant::now();
        node.restart().await?;
        let took = millis_since(started);
        ensure!(
            node.metric(LISTED).await? == fleet.size,
            "a node was ready before it had the fleet"
        );
        Ok(took)
    });
    report
        .sampled("A node with an empty disk starts and has them all, ms", MUSTER, catch_up.await)
        .target(Target::AtMost(1000.0));
    Ok(())
}

/// The same Eureka requests to one node of each cluster, charged to all three.
async fn beside_eureka(plan: Plan, fleet: Fleet, report: &mut Report) -> Result<()> {
    let mut clusters = vec![start_muster().await?];
    if plan.jvms() {
        clusters.push(start_eureka().await?);
    }
    let apis =
        try_join_all(clusters.iter().map(|nodes| EurekaApi::filled(&nodes[0], fleet))).await?;
    let operations: Vec<_> = apis.iter().map(|api| vec![api.register(), api.heartbeat()]).collect();
    plan.warm_up(&operations[1..]).await?;

    // Eureka drops what it cannot queue for a peer, so no burst is larger than its queue.
    let burst = fleet.size.min(5_000);
    for (nodes, loads) in clusters.iter().zip(&operations) {
        eventually_within(PATIENCE, "every node to list the fleet", async || {
            loads[1].run(Until::Operations(burst)).await?;
            sleep(AFTERMATH).await;
            let lists =
                try_join_all(nodes.iter().map(|node| node.get_text("/eureka/apps"))).await?;
            ensure!(lists.iter().all(|list| list.contains(&format!("UP_{}_", fleet.size))));
            Ok(())
        })
        .await?;
    }

    let compilers = Compilers::watch(clusters[1..].iter().map(|nodes| &nodes[0]))?;
    for (index, label) in ["Register", "Heartbeat"].into_iter().enumerate() {
        let published = clusters[0][0].metric(PUBLISHED).await?;
        for (nodes, loads) in clusters.iter().zip(&operations) {
            let samples =
                plan.sample(async || cluster_micros_each(nodes, &loads[index], burst).await);
            report.sampled(
                &format!("{label}: CPU of all nodes, µs"),
                nodes[0].name(),
                samples.await,
            );
        }
        if label == "Heartbeat" {
            let replicated = clusters[0][0].metric(PUBLISHED).await? - published;
            report
                .figure("Changes replicated by those heartbeats", [vec![replicated as f64]])
                .target(Target::AtMost(0.0));
        }
    }
    compilers.report(report)?;
    report.memory("Memory of one node", clusters.iter().map(|nodes| &nodes[0]));

    for (nodes, api) in clusters.iter().zip(&apis) {
        let samples = plan.sample(async || millis_until_listed(api, &nodes[1]).await).await;
        report.sampled("A change shows in another node's list, ms", nodes[0].name(), samples);
    }
    Ok(())
}

async fn start_muster() -> Result<Nodes> {
    start_nodes(async |port, ports| {
        let peers = ports.map(|port| format!("http://127.0.0.1:{port}")).join(",");
        Contender::muster(Launch::muster("muster-registry")?.port(port).args(["--peers", &peers]))
            .await
    })
    .await
}

/// Tuned only, since three more JVMs would need another warm-up. By default a cache adds up to 30 s to each change.
async fn start_eureka() -> Result<Nodes> {
    let url = |port: u16| format!("http://localhost:{port}/eureka/");
    start_nodes(async |port, ports| {
        let peers = format!("--eureka.client.service-url.defaultZone={}", ports.map(url).join(","));
        // Without this, a node takes every peer on its own host for itself.
        let own = format!("--eureka.server.my-url={}", url(port));
        let launch = eureka::launch(Settings::Tuned)?.port(port).args([peers, own]);
        let launch = launch.arg("--eureka.server.use-read-only-response-cache=false");
        Contender::start(Settings::Tuned.name(EUREKA), launch).await
    })
    .await
}

async fn start_nodes(start: impl AsyncFn(u16, [u16; NODES]) -> Result<Contender>) -> Result<Nodes> {
    let ports = [free_port()?, free_port()?, free_port()?];
    let nodes = try_join_all(ports.map(|port| start(port, ports))).await?;
    nodes.try_into().ok().context("there is a node for each port")
}

async fn fill(nodes: &Nodes, fleet: Fleet) -> Result<()> {
    let connect =
        async || try_join_all(nodes.iter().map(|node| connection::grpc(node.addr()))).await;
    let load = Load::new(&nodes[0], connect, async |channels: &mut Vec<_>, number| {
        grpc::register(&channels[number as usize % NODES], fleet.member(number), 0).await
    });
    load.run(Until::Operations(fleet.size)).await.map(drop)
}

async fn cluster_micros_each(nodes: &Nodes, load: &Load<'_>, operations: u64) -> Result<f64> {
    let before = cpu_time(nodes)?;
    load.run(Until::Operations(operations)).await?;
    sleep(AFTERMATH).await;
    Ok((cpu_time(nodes)? - before).as_secs_f64() * 1e6 / operations as f64)
}

/// From the reply to a new registration until `reader`'s list of its service has the new record.
async fn millis_until_listed(writer: &EurekaApi<'_>, reader: &Server) -> Result<f64> {
    let build_at = async |server: &Server| -> Result<Value> {
        let path = format!("/eureka/apps/{}", Fleet::LARGE.name);
        let reply = server.get_json(&path).await?;
        let instances = reply["application"]["instance"].as_array().context("no instances")?;
        let first = instances
            .iter()
            .find(|instance| instance["instanceId"] == *Fleet { size: 1 }.member(0).id);
        Ok(first.context("the first instance is not listed")?["metadata"]["build"].clone())
    };
    // As in a fleet that polls, the reply is in the cache before the change.
    let old = build_at(reader).await?;
    writer.change(1).await?;
    let started = Instant::now();
    eventually_within(PATIENCE, "the change to show", async || {
        ensure!(build_at(reader).await? != old);
        Ok(())
    })
    .await?;
    Ok(millis_since(started))
}

async fn drain_millis(plan: Plan, nodes: &Nodes) -> Result<Vec<f64>> {
    let callers = try_join_all(nodes.iter().map(|node| sdk::application("caller", node))).await?;
    let rosters: Vec<_> = callers.iter().map(|caller| caller.discover("drained")).collect();
    let service = sdk::application("drained", &nodes[0]).await?;
    let samples = plan.medians(9, async || {
        let lease = service.register(([127, 0, 0, 1], 8080).into()).await?;
        for roster in &rosters {
            roster.wait_for(|view| !view.members().is_empty()).await;
        }
        sleep(Duration::from_millis(50)).await;
        let started = Instant::now();
        let drained = lease.drain(PATIENCE).await;
        let took = millis_since(started);
        ensure!(
            rosters.iter().all(|roster| roster.view().members().is_empty()),
            "the drain ended early: {drained:?}"
        );
        lease.deregister().await;
        Ok(took)
    });
    let samples = samples.await;
    sdk::close(callers.into_iter().chain([service])).await;
    samples
}

fn cpu_time(nodes: &Nodes) -> Result<Duration> {
    nodes.iter().map(|node| node.cpu_time()).sum()
}
