//! How soon one change reaches the last of some watchers, each on a connection of its own, against etcd.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_harness::Server;
use muster_sdk::discovery::{Roster, View};

use super::sdk;
use crate::{
    api::{
        etcd,
        grpc::{self, GrpcApi},
    },
    connection,
    fleet::{Fleet, Member},
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers::{Contender, Settings},
};

/// The watched service has 100 instances, of which the first changes.
const FLEET: Fleet = Fleet { size: Fleet::LARGE.size as u64 };
const SERVICE: &str = Fleet::LARGE.name;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("A change reaches watchers", &[MUSTER]));
    let (tuned, defaults) =
        tokio::try_join!(etcd::start(Settings::Tuned), etcd::start(Settings::Defaults))?;
    for (count, changes) in [(1, 100), (plan.pick(1_000, 100), 10)] {
        let label = format!("From the write until the last of {count} has it, ms");
        let registry = Contender::registry().await?;
        GrpcApi::filled(&registry, FLEET).await?;
        let samples = over_grpc(plan, changes, &registry, &registry, count).await;
        report.sampled(&label, MUSTER, samples).target(Target::Share(1.0));
        let samples = through_the_sdk(plan, changes, &registry, count).await;
        report.sampled(&label, "Muster, through the SDK", samples);
        drop(registry);
        for server in [&defaults, &tuned] {
            report.sampled(&label, server.name(), in_etcd(plan, changes, server, count).await);
        }
    }
    Ok(())
}

/// Writes to one node, and watches that or another.
pub(super) async fn over_grpc(
    plan: Plan,
    changes: usize,
    written: &Server,
    watched: &Server,
    count: usize,
) -> Result<Vec<f64>> {
    let mut watches = Vec::new();
    for index in 0..count {
        watches.push(grpc::Watch::open(watched, SERVICE, index).await?);
    }
    let writer = connection::grpc(written.addr()).await?;
    let write = async |member, build| grpc::register(&writer, member, build).await;
    median_millis(plan, changes, write, watches, grpc::Watch::expect).await
}

/// All the applications share the driver's one thread.
async fn through_the_sdk(
    plan: Plan,
    changes: usize,
    registry: &Server,
    count: usize,
) -> Result<Vec<f64>> {
    let (mut applications, mut rosters) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let application = applications.push_mut(sdk::application("watcher", registry).await?);
        rosters.push_mut(application.discover(SERVICE)).settled().await;
    }
    let writer = connection::grpc(registry.addr()).await?;
    let write = async |member, build| grpc::register(&writer, member, build).await;
    let id = FLEET.member(0).id;
    let expect = async |roster: &mut Roster, build: u64| {
        let build = build.to_string();
        let has_it = |view: &View| {
            view.instances()
                .iter()
                .any(|it| it.id == id && it.metadata.get("build") == Some(&build))
        };
        roster.wait_for(has_it).await;
        Ok(())
    };
    let samples = median_millis(plan, changes, write, rosters, expect).await;
    sdk::close(applications).await;
    samples
}

async fn in_etcd(plan: Plan, changes: usize, server: &Contender, count: usize) -> Result<Vec<f64>> {
    let mut watches = Vec::new();
    for _ in 0..count {
        watches.push(etcd::Watch::open(server, SERVICE).await?);
    }
    let writer = connection::grpc(server.addr()).await?;
    let write = async |member, build| etcd::put(&writer, member, build).await;
    median_millis(plan, changes, write, watches, etcd::Watch::expect).await
}

/// Each round's median time from just before a write is sent until every watch has seen it.
async fn median_millis<Watch>(
    plan: Plan,
    changes: usize,
    write: impl AsyncFn(Member, u64) -> Result<()>,
    mut watches: Vec<Watch>,
    expect: impl AsyncFn(&mut Watch, u64) -> Result<()>,
) -> Result<Vec<f64>> {
    // The instance was registered as build 0.
    let mut build = 0;
    plan.medians(changes, async || {
        build += 1;
        let (member, sent) = (FLEET.member(0), Instant::now());
        let arrivals = async {
            try_join_all(watches.iter_mut().map(|watch| expect(watch, build))).await?;
            Ok(millis_since(sent))
        };
        Ok(tokio::try_join!(write(member, build), arrivals)?.1)
    })
    .await
}
