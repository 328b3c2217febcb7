//! Three registry nodes against three Eureka servers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{
    Launch, Server, eventually_within, free_port,
    spring::{self, Jvm},
};
use muster_proto::registry::registry_client::RegistryClient;
use muster_sdk::Muster;
use serde_json::Value;
use tokio::time::sleep;

use super::{CONTENDERS, eureka_api::EurekaApi, fleet::Fleet, grpc_api::GrpcApi};
use crate::{
    connection,
    load::{CONNECTIONS, Load, Until},
    plan::Plan,
    report::{Report, Target, quantile},
    servers::{self, memory},
};

const NODES: usize = 3;

/// Eureka repairs a lost replication at the next heartbeat, and then caches its lists for 30 s.
const PATIENCE: Duration = Duration::from_secs(300);

/// Longer than Eureka's 500 ms of batching, so that a round is charged for all its replication.
const AFTERMATH: Duration = Duration::from_secs(1);

const LISTED: &str = r#"muster_registry_instances{status="UP"}"#;
const PUBLISHED: &str = "muster_registry_facts_published_total";

type Nodes = [Server; NODES];

pub(crate) async fn run(plan: Plan) -> Result<()> {
    let fleet = Fleet::of(plan.pick(10_000, 1_000));
    let (ours, tenfold) =
        (alone(plan, fleet).await?, alone(plan, Fleet::of(fleet.size * 10)).await?);
    print!("{ours}{tenfold}");
    print!("{}", beside_eureka(plan, fleet).await?);
    Ok(())
}

/// The rows that Eureka has no counterpart of. Each node holds a third of the leases.
async fn alone(plan: Plan, fleet: Fleet) -> Result<Report> {
    let mut report = Report::new(format!("Cluster: {NODES} nodes, {fleet}"), &CONTENDERS[..1]);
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
    report.figure("Memory of one node, MiB", memory([&nodes[0]])?);
    let idle = plan.sample(async || {
        let (before, span) = (cpu_time(&nodes)?, Duration::from_secs(plan.pick(5, 1)));
        sleep(span).await;
        Ok((cpu_time(&nodes)? - before).div_duration_f64(span) * 100.0 / NODES as f64)
    });
    report.figure("Idle CPU of one node, % of a core", [idle.await?]);

    let (writer, mut medians, mut tails) = (GrpcApi::new(&nodes[0], fleet), Vec::new(), Vec::new());
    for _ in 0..plan.rounds() {
        let millis = writer.watch_millis(&nodes[1], plan.pick(300, 30)).await?;
        medians.push(quantile(&millis, 0.5));
        tails.push(quantile(&millis, 0.99));
    }
    let with_target = |report: &mut Report, label, samples, limit| {
        let row = report.figure(label, [samples]);
        if fleet.size <= 10_000 {
            row.target(Target::AtMost(limit));
        }
    };
    with_target(&mut report, "A write reaches a watcher on another node, median ms", medians, 5.0);
    with_target(&mut report, "The same, p99 ms", tails, 50.0);
    let drains = plan.sample(async || median_drain_millis(&nodes, plan.pick(30, 5)).await).await?;
    with_target(&mut report, "A drain with an SDK caller on each node, median ms", drains, 50.0);

    let catch_up = plan.sample(async || {
        let node = &mut nodes[NODES - 1];
        node.kill()?;
        node.wipe_dir()?;
        let started = Instant::now();
        node.restart().await?;
        let took = started.elapsed();
        ensure!(
            node.metric(LISTED).await? == fleet.size,
            "a node was ready before it had the fleet"
        );
        Ok(took.as_secs_f64() * 1e3)
    });
    report
        .figure("A node with an empty disk starts and has them all, ms", [catch_up.await?])
        .target(Target::AtMost(1000.0));
    Ok(report)
}

/// The same Eureka requests to one node of each cluster, charged to all three.
async fn beside_eureka(plan: Plan, fleet: Fleet) -> Result<Report> {
    let mut report =
        Report::new(format!("Cluster: Eureka API, {NODES} nodes, {fleet}"), CONTENDERS);
    let clusters = [start_muster().await?, start_eureka().await?];
    let apis = clusters.each_ref().map(|nodes| EurekaApi::new(&nodes[0], fleet));
    // Eureka drops what it cannot queue for a peer, so no burst is larger than its queue.
    let burst = Until::Operations(fleet.size.min(5_000));
    for (nodes, api) in clusters.iter().zip(&apis) {
        let (register, heartbeat) = (api.register(), api.heartbeat());
        register.run(Until::Operations(fleet.size)).await?;
        eventually_within(PATIENCE, "every node to list the fleet", async || {
            heartbeat.run(burst).await?;
            sleep(AFTERMATH).await;
            let fetches = nodes.iter().map(|node| node.get_json("/eureka/apps"));
            let hash = format!("UP_{}_", fleet.size);
            ensure!(
                try_join_all(fetches)
                    .await?
                    .iter()
                    .all(|apps| apps["applications"]["apps__hashcode"] == *hash)
            );
            Ok(())
        })
        .await?;
    }

    let (heartbeats, registers) =
        (apis.each_ref().map(EurekaApi::heartbeat), apis.each_ref().map(EurekaApi::register));
    plan.warm_up(50, &[&registers[1], &heartbeats[1]]).await?;
    for (label, loads) in [("Register", &registers), ("Heartbeat", &heartbeats)] {
        let published = clusters[0][0].metric(PUBLISHED).await?;
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..plan.rounds() {
            for ((nodes, load), samples) in clusters.iter().zip(loads).zip(&mut samples) {
                samples.push(cluster_micros_each(nodes, load, fleet.size.min(5_000)).await?);
            }
        }
        report.figure(&format!("{label}: CPU of all nodes, µs"), samples);
        if label == "Heartbeat" {
            let replicated = clusters[0][0].metric(PUBLISHED).await? - published;
            report
                .figure("Changes replicated by those heartbeats", [vec![replicated as f64]])
                .target(Target::AtMost(0.0));
        }
    }
    report.figure("Memory of one node, MiB", memory([&clusters[0][0], &clusters[1][0]])?);

    let mut visible = Vec::new();
    for (nodes, api) in clusters.iter().zip(&apis) {
        visible.push(plan.sample(async || millis_until_listed(api, &nodes[1]).await).await?);
    }
    report.figure("A change shows in another node's list, ms", visible);
    Ok(report)
}

async fn start_muster() -> Result<Nodes> {
    start_nodes(async |port, ports| {
        let peers = ports.map(|port| format!("http://127.0.0.1:{port}")).join(",");
        servers::muster(Launch::muster("muster-registry")?.port(port).args(["--peers", &peers]))
            .await
    })
    .await
}

async fn start_eureka() -> Result<Nodes> {
    let url = |port: u16| format!("http://localhost:{port}/eureka/");
    start_nodes(async |port, ports| {
        let peers = format!("--eureka.client.service-url.defaultZone={}", ports.map(url).join(","));
        // Without this, a node takes every peer on its own host for itself.
        let own = format!("--eureka.server.my-url={}", url(port));
        servers::spring(spring::eureka_server(Jvm::Default)?.port(port).args([peers, own])).await
    })
    .await
}

async fn start_nodes(start: impl AsyncFn(u16, [u16; NODES]) -> Result<Server>) -> Result<Nodes> {
    let ports = [free_port()?, free_port()?, free_port()?];
    let nodes = try_join_all(ports.map(|port| start(port, ports))).await?;
    nodes.try_into().ok().context("there is a node for each port")
}

async fn fill(nodes: &Nodes, fleet: Fleet) -> Result<()> {
    let api = GrpcApi::new(&nodes[0], fleet);
    let connect =
        async || try_join_all(nodes.iter().map(|node| connection::grpc(node.addr()))).await;
    let load = Load::new(&nodes[0], CONNECTIONS, connect, async |channels: &mut Vec<_>, number| {
        let mut client = RegistryClient::new(&mut channels[number as usize % NODES]);
        Ok(client.register(api.registration(fleet.member(number))).await.map(drop)?)
    });
    load.run(Until::Operations(fleet.size)).await.map(drop)
}

async fn cluster_micros_each(nodes: &Nodes, load: &Load<'_>, operations: u64) -> Result<f64> {
    sleep(AFTERMATH).await;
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
        let first =
            instances.iter().find(|instance| instance["instanceId"] == *Fleet::of(1).member(0).id);
        Ok(first.context("the first instance is not listed")?["metadata"]["build"].clone())
    };
    // As in a fleet that polls, the reply is in the cache before the change.
    let old = build_at(reader).await?;
    writer.register().run(Until::Operations(1)).await?;
    let started = Instant::now();
    eventually_within(PATIENCE, "the change to show", async || {
        ensure!(build_at(reader).await? != old);
        Ok(())
    })
    .await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

async fn median_drain_millis(nodes: &Nodes, drains: usize) -> Result<f64> {
    let connect = async |name: &str, node: &Server| {
        anyhow::Ok(
            Muster::builder(name).registry(node.url()).without_config_server().connect().await?,
        )
    };
    let callers = try_join_all(nodes.iter().map(|node| connect("caller", node))).await?;
    let rosters: Vec<_> = callers.iter().map(|caller| caller.discover("drained")).collect();
    let service = connect("drained", &nodes[0]).await?;
    let mut millis = Vec::new();
    for _ in 0..drains {
        let lease = service.register(([127, 0, 0, 1], 8080).into()).await?;
        for roster in &rosters {
            roster.wait_for(|view| !view.members().is_empty()).await;
        }
        sleep(Duration::from_millis(50)).await;
        let started = Instant::now();
        let drained = lease.drain(PATIENCE).await;
        millis.push(started.elapsed().as_secs_f64() * 1e3);
        ensure!(
            rosters.iter().all(|roster| roster.view().members().is_empty()),
            "the drain ended early: {drained:?}"
        );
        lease.deregister().await;
    }
    for caller in &callers {
        caller.close().await;
    }
    Ok(quantile(&millis, 0.5))
}

fn cpu_time(nodes: &Nodes) -> Result<Duration> {
    nodes.iter().map(|node| node.cpu_time()).sum()
}
