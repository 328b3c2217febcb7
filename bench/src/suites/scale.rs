//! Each server at ten times the usual size beside itself at the usual size, with warm and cold caches.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::dns;
use crate::{
    api::{
        config,
        eureka::{EurekaApi, Format},
        grpc::GrpcApi,
        http_load,
    },
    connection::KnownGood,
    fleet::Fleet,
    load::{Load, Until},
    plan::{Plan, millis_since},
    report::{Report, TENFOLD, Target, USUAL},
    repository::{Repository, Shape},
    servers::Contender,
};

const SIZES: [&str; 2] = [TENFOLD, USUAL];

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let fleets = [Fleet::tenfold(plan), Fleet::usual(plan)];
    let title = format!("The registry with {}, beside {}", fleets[0], fleets[1]);
    registry(plan, fleets, reports.push_mut(Report::new(title, &SIZES))).await?;
    let shapes = [Shape::tenfold(plan), Shape::usual(plan)];
    let title = format!("The config server with {}, beside a tenth of each", shapes[0]);
    configuration(plan, shapes, reports.push_mut(Report::new(title, &SIZES))).await
}

async fn registry(plan: Plan, fleets: [Fleet; 2], report: &mut Report) -> Result<()> {
    let ((tenfold, tenfold_dns), (usual, usual_dns)) =
        (dns::registry().await?, dns::registry().await?);
    let (mut nodes, dns_ports) =
        ([tenfold.named(TENFOLD), usual.named(USUAL)], [tenfold_dns, usual_dns]);
    let apis = [
        EurekaApi::filled(&nodes[0], fleets[0]).await?,
        EurekaApi::filled(&nodes[1], fleets[1]).await?,
    ];
    report.memory("Memory when loaded", &nodes).target(Target::LINEAR);
    let (each, over_grpc) =
        (apis.each_ref(), [0, 1].map(|it| GrpcApi::new(&nodes[it], fleets[it])));
    let over_dns = |record_type| {
        let query = dns::query(Fleet::SMALL.name, record_type);
        [0, 1].map(|it| {
            dns::over_udp(&nodes[it], dns_ports[it], query.clone(), Fleet::SMALL.size as u16)
        })
    };
    let rows = [
        ("Register", each.map(EurekaApi::register), Target::FLAT),
        ("Heartbeat", each.map(EurekaApi::heartbeat), Target::FLAT),
        (
            "A change, and a lookup of its 100",
            each.map(EurekaApi::lookup_after_change),
            Target::FLAT,
        ),
        (
            "Listing the services over gRPC",
            over_grpc.each_ref().map(GrpcApi::list_services),
            Target::LINEAR,
        ),
        (
            "A change, and a full fetch",
            each.map(EurekaApi::full_fetch_after_change),
            Target::LINEAR,
        ),
        ("The addresses of a service of 10, over DNS", over_dns(dns::A), Target::FLAT),
        ("Its SRV records", over_dns(dns::SRV), Target::FLAT),
        ("Prometheus's targets", [0, 1].map(|it| targets(&nodes[it], fleets[it])), Target::LINEAR),
    ];
    for (label, loads, target) in rows {
        plan.compare(report, label, loads).await.target(target);
    }
    apis.iter().try_for_each(EurekaApi::check_churn)?;

    for (node, fleet) in nodes.iter_mut().zip(fleets) {
        let [mut starts, mut json, mut xml, mut listed] = [const { Vec::new() }; 4];
        for _ in 0..plan.rounds() {
            node.stop().await?;
            let started = Instant::now();
            node.restart().await?;
            starts.push(millis_since(started));
            let api = EurekaApi::new(node, fleet);
            json.push(api.full_fetch_millis(Format::Json).await?);
            xml.push(api.full_fetch_millis(Format::Xml).await?);
            listed.push(targets(node, fleet).run(Until::Operations(1)).await?.latency_millis(0.5));
        }
        for (label, samples) in [
            ("Start from a snapshot, ms", starts),
            ("The first full fetch after it, ms", json),
            ("The first in XML, ms", xml),
            ("The first list of Prometheus's targets, ms", listed),
        ] {
            report.row(label).set(node.name(), samples).target(Target::LINEAR);
        }
    }
    Ok(())
}

fn targets(node: &Contender, fleet: Fleet) -> Load<'_> {
    let known = KnownGood::default();
    let load = http_load(node, async move |http, _| {
        known.check(http.get("/prometheus/targets").await?, |reply| {
            let listed = str::from_utf8(reply)?.matches(r#""targets""#).count() as u64;
            ensure!(listed == fleet.size, "{listed} targets are listed");
            Ok(())
        })
    });
    load.connections(1)
}

async fn configuration(plan: Plan, shapes: [Shape; 2], report: &mut Report) -> Result<()> {
    let mut warm = Vec::new();
    for (size, shape) in SIZES.into_iter().zip(shapes) {
        let repository = Repository::generate("app", shape)?;
        let daemon = repository.git.serve().await?;
        let (mut starts, mut firsts) = (Vec::new(), Vec::new());
        for _ in 0..plan.rounds() {
            let started = Instant::now();
            let server = config::start_with_refresh_rate(&daemon.uri()).await?;
            let read = config::read(&server, &repository).connections(1);
            read.run(Until::Operations(1)).await?;
            starts.push(millis_since(started));
            let others = Until::Operations(shapes[1].applications as u64 - 1);
            firsts.push(read.run(others).await?.latency_millis(0.5));
        }
        // No target: a clone hashes each commit's tree, and there are ten times as many of ten times the size.
        report.row("Start, clone and the first read, ms").set(size, starts);
        report.row("An application's first read, ms").set(size, firsts).target(Target::FLAT);
        warm.push((
            config::start_with_refresh_rate(&daemon.uri()).await?.named(size),
            repository,
            daemon,
        ));
    }
    let loads: Vec<_> =
        warm.iter().map(|(server, repository, _)| config::read(server, repository)).collect();
    for (load, shape) in loads.iter().zip(shapes) {
        load.run(Until::Operations(shape.applications as u64)).await?;
    }
    plan.compare(report, "A later read, with a refresh rate", loads).await.target(Target::FLAT);
    report.memory("Memory after these", warm.iter().map(|it| &it.0)).target(Target::LINEAR);
    Ok(())
}
