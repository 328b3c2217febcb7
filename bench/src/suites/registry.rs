//! One registry node over the Eureka API, against a standalone Eureka server and r-nacos's HTTP API.

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_harness::Launch;

use crate::{
    api::{
        eureka::{self, EUREKA, EurekaApi, Format},
        floor::Floor,
        nacos::{NACOS, Nacos, NacosHttp},
    },
    fleet::Fleet,
    jvm::Compilers,
    load::Load,
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::{Contender, Settings},
};

const SMALL: [Target; 2] = [Target::ShareOf(EUREKA, 0.25), Target::ShareOf(NACOS, 0.5)];
const LARGE: Target = Target::Share(0.5);

/// Eureka's delta forgets a change after 40 s in place of 180, so that no row waits for that.
const SHORT_MEMORY: [&str; 2] = [
    "--eureka.server.retention-time-in-m-s-in-delta-queue=40000",
    "--eureka.server.delta-retention-timer-interval-in-ms=2000",
];

/// The contenders, each with the fleet.
struct Field<'a> {
    /// Muster, and then any Eureka servers.
    eureka: Vec<EurekaApi<'a>>,
    nacos: Vec<NacosHttp<'a>>,
    floor: Floor,
}

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let fleet = Fleet::usual(plan);
    let report = reports.push_mut(Report::new(format!("Registry over HTTP, {fleet}"), &[MUSTER]));
    // No setting shortens Muster's memory, so the delta comes from a node that no other row writes to.
    let quiet = Contender::registry().await?;
    let quiet = EurekaApi::filled(&quiet, fleet).await?;

    let mut servers = vec![Contender::registry().await?];
    for settings in Settings::BOTH.into_iter().filter(|_| plan.jvms()) {
        let launch = eureka::launch(settings)?.args(plan.pick(&SHORT_MEMORY[..], &[]));
        servers.push(Contender::start(settings.name(EUREKA), launch).await?);
    }
    let nacos = Nacos::both().await?;
    let all = || servers.iter().chain(nacos.iter().map(|it| &it.server));
    for server in all() {
        report.row("Start to ready, ms").set(server.name(), [server.start_millis]);
    }
    report.memory("Memory when empty", all());
    let field = Field {
        eureka: try_join_all(servers.iter().map(|it| EurekaApi::filled(it, fleet))).await?,
        nacos: try_join_all(nacos.iter().map(|it| NacosHttp::filled(it, fleet))).await?,
        floor: Floor::start().await?,
    };
    let jvms = &field.eureka[1..];
    plan.warm_up(&jvms.iter().map(every_operation).collect::<Vec<_>>()).await?;
    let compilers = Compilers::watch(&servers[1..])?;

    // Writes come first, so that Eureka has forgotten them when the delta's turn comes.
    writes(plan, fleet, &field, report).await?;
    lookups(plan, &field, report).await?;
    // A short run cannot wait for the logs to forget, so its delta is everything.
    let changed = plan.pick(20, fleet.size);
    // Eureka's cache shows this within 30 s, which the next rows fill.
    try_join_all(jvms.iter().map(|api| api.change(changed))).await?;
    lists(plan, &field, report).await;
    if plan.jvms() {
        let label = format!("Delta of {changed}, gzip");
        match try_join_all([&quiet].into_iter().chain(jvms).map(|api| api.delta(changed))).await {
            Ok(loads) => _ = plan.compare(report, &label, loads).await.target(LARGE),
            Err(error) => report.load(&label, MUSTER, Err(error)),
        }
    }
    report.memory("Memory after this traffic", all()).target(Target::ShareOf(EUREKA, 0.1));

    // Muster's replies show each write at once, while Eureka's are up to 30 s old.
    let loads = field.eureka.iter().map(EurekaApi::full_fetch_in_churn);
    plan.compare(report, "Full fetch, gzip, amid 100 writes a second", loads).await.target(LARGE);
    compilers.report(report)?;
    field.eureka.iter().try_for_each(EurekaApi::check_churn)
}

fn every_operation<'a>(api: &'a EurekaApi<'_>) -> Vec<Load<'a>> {
    let reads =
        [Format::Json, Format::Xml].map(|it| [api.lookup(Fleet::SMALL, it), api.full_fetch(it)]);
    let others =
        [api.register(), api.heartbeat(), api.lookup(Fleet::LARGE, Format::Json), api.any_delta()];
    others.into_iter().chain(reads.into_iter().flatten()).collect()
}

async fn writes(plan: Plan, fleet: Fleet, field: &Field<'_>, report: &mut Report) -> Result<()> {
    let Field { eureka, nacos, floor } = field;
    let logging = Launch::muster("muster-registry")?.env("RUST_LOG", "info");
    let logging = Contender::start("Muster, default log", logging).await?;
    let logging = EurekaApi::filled(&logging, fleet).await?;

    let loads = eureka.iter().chain([&logging]).map(EurekaApi::register);
    let loads = loads.chain(nacos.iter().map(NacosHttp::register));
    plan.compare(report, "Register", loads).await.target(SMALL[0]).target(SMALL[1]);
    let loads = eureka.iter().map(EurekaApi::heartbeat);
    let loads = loads.chain(nacos.iter().map(NacosHttp::heartbeat)).chain([floor.reply(0)]);
    plan.compare(report, "Heartbeat", loads).await.target(SMALL[0]).target(SMALL[1]);
    Ok(())
}

/// The floor's reply is as long as Muster's.
async fn lookups(plan: Plan, field: &Field<'_>, report: &mut Report) -> Result<()> {
    let Field { eureka, nacos, floor } = field;
    for (service, targets) in [(Fleet::SMALL, &SMALL[..]), (Fleet::LARGE, &[LARGE])] {
        let floor = floor.reply(eureka[0].lookup_bytes(service).await?);
        let loads = eureka.iter().map(|api| api.lookup(service, Format::Json));
        let loads = loads.chain(nacos.iter().map(|api| api.lookup(service))).chain([floor]);
        let row = plan.compare(report, &format!("Lookup of {}", service.size), loads).await;
        targets.iter().fold(row, |row, target| row.target(*target));
    }
    Ok(())
}

/// What r-nacos has no counterpart of.
async fn lists(plan: Plan, Field { eureka, .. }: &Field<'_>, report: &mut Report) {
    let loads = eureka.iter().map(|api| api.lookup(Fleet::SMALL, Format::Xml));
    plan.compare(report, "Lookup of 10, XML", loads).await.target(SMALL[0]);
    for (label, format) in
        [("Full fetch, gzip", Format::Json), ("Full fetch, XML, gzip", Format::Xml)]
    {
        plan.compare(report, label, eureka.iter().map(|api| api.full_fetch(format)))
            .await
            .target(LARGE);
    }
}
