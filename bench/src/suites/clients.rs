//! Many applications, each registered and following one service: at rest against r-nacos, and after a crash.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_harness::eventually;
use muster_sdk::{Muster, discovery::Roster, registration::Lease};
use tokio::time::sleep;

use super::{memory::settle, sdk};
use crate::{
    api::nacos::{Nacos, Session},
    fleet::{Fleet, Member},
    load::CONNECTIONS,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, TENFOLD, Target, USUAL},
    servers::{Contender, mebibytes, thread_time},
};

const MEMORY: &str = "Memory for each, KiB";

/// Reading the metrics of a large registry more often would add to what is measured.
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let many = Fleet::usual(plan);
    let few = Fleet { size: many.size / 10 };
    let title = format!("{} applications reconnect after a crash, beside {}", many.size, few.size);
    reports.push(Report::new(format!("{} idle applications", many.size), &[MUSTER]));
    reports.push(Report::new(title, &[TENFOLD, USUAL]));
    let [.., idle, crash] = reports.as_mut_slice() else { unreachable!("two were just added") };

    for nacos in Nacos::both().await? {
        idle.sampled(MEMORY, nacos.server.name(), idle_in_nacos(plan, &nacos, many).await);
    }
    for (size, fleet) in [(USUAL, few), (TENFOLD, many)] {
        let mut registry = Contender::registry().await?;
        let empty = mebibytes(&registry)?;
        let joined = join_all(fleet, async |member| join(&registry, member).await).await?;
        if size == TENFOLD {
            let (started, before) = (Instant::now(), thread_time(&registry, "")?);
            settle(plan).await;
            let cores = (thread_time(&registry, "")? - before).div_duration_f64(started.elapsed());
            let each = kibibytes_each(&registry, empty, fleet)?;
            idle.row(MEMORY).set(MUSTER, [each]).target(Target::Share(0.5));
            idle.row("CPU for their pings, % of a core").set(MUSTER, [cores * 100.0]);
        }
        reconnect(plan, &mut registry, fleet, size, crash).await?;
        drop(registry);
        sdk::close(joined.into_iter().map(|(application, ..)| application)).await;
    }
    Ok(())
}

async fn join_all<T>(fleet: Fleet, join: impl AsyncFn(Member) -> Result<T>) -> Result<Vec<T>> {
    let joining = stream::iter(0..fleet.size).map(|number| join(fleet.member(number)));
    joining.buffer_unordered(CONNECTIONS).try_collect().await
}

async fn join(registry: &Contender, member: Member) -> Result<(Muster, Lease, Roster)> {
    let application = sdk::application(&member.service, registry).await?;
    let lease = application.register((member.ip, 8080).into()).await?;
    let roster = application.discover(&followed(&member));
    roster.settled().await;
    Ok((application, lease, roster))
}

/// A service with no instances and ten followers, so that no application's arrival is news to many others.
fn followed(member: &Member) -> String {
    format!("called-by-{}", member.service)
}

async fn idle_in_nacos(plan: Plan, nacos: &Nacos, fleet: Fleet) -> Result<Vec<f64>> {
    let empty = mebibytes(&nacos.server)?;
    let join = async |member| {
        let session = Session::open(nacos).await?;
        session.subscribe(&followed(&member)).await?;
        session.register(member, 0).await.map(|()| session)
    };
    let _sessions = join_all(fleet, join).await?;
    settle(plan).await;
    Ok(vec![kibibytes_each(&nacos.server, empty, fleet)?])
}

fn kibibytes_each(server: &Contender, mebibytes_before: f64, fleet: Fleet) -> Result<f64> {
    Ok((mebibytes(server)? - mebibytes_before) * 1024.0 / fleet.size as f64)
}

/// From `kill -9` and a restart until every application holds its lease and its watch again.
async fn reconnect(
    plan: Plan,
    registry: &mut Contender,
    fleet: Fleet,
    size: &str,
    report: &mut Report,
) -> Result<()> {
    let (mut millis, mut cpu, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.rounds() {
        let started = Instant::now();
        registry.restart().await?;
        eventually("every application to be back", async || {
            sleep(POLL).await;
            let expected = [
                ("muster_registry_watchers", fleet.size),
                (r#"muster_registry_instances{status="UP"}"#, fleet.size),
                ("muster_registry_suspect_instances", 0),
            ];
            for (metric, expected) in expected {
                let value = registry.metric(metric).await?;
                ensure!(value == expected, "{metric} is {value}");
            }
            Ok(())
        })
        .await?;
        millis.push(millis_since(started));
        cpu.push(thread_time(registry, "")?.as_secs_f64() * 1e3);
        memory.push(mebibytes(registry)?);
    }
    report.row("Until all are back, ms").set(size, millis).target(Target::LINEAR);
    report.row("The node's CPU until then, ms").set(size, cpu).target(Target::LINEAR);
    report.row("The node's memory then, MiB").set(size, memory).target(Target::LINEAR);
    Ok(())
}
