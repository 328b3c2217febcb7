//! One registry node against a standalone Eureka server.

pub(super) mod cluster;
mod eureka_api;
mod fleet;
mod grpc_api;

use std::cell::RefCell;

use anyhow::Result;
use muster_harness::{
    Launch, Server,
    spring::{self, Jvm},
};

use self::{eureka_api::EurekaApi, fleet::Fleet, grpc_api::GrpcApi};
use crate::{
    load::{Round, Until},
    plan::Plan,
    report::{Report, Target, quantile},
    servers::{self, memory, start_millis},
};

const CONTENDERS: &[&str] = &["Muster", "Eureka"];

pub(super) async fn run(plan: Plan) -> Result<()> {
    let fleet = Fleet::of(plan.pick(10_000, 1_000));
    let mut report = Report::new(format!("Registry: Eureka API, {fleet}"), CONTENDERS);
    let (muster, eureka) = (start_muster().await?, start_eureka().await?);
    report.figure("Memory when empty, MiB", memory([&muster, &eureka])?);
    let apis = [&muster, &eureka].map(|server| EurekaApi::new(server, fleet));

    // Writes come first, so that both delta logs have forgotten them by the end.
    let [ours, theirs] = apis.each_ref().map(EurekaApi::register);
    for load in [&ours, &theirs] {
        load.run(Until::Operations(fleet.size)).await?;
    }
    report.figure("Memory when loaded, MiB", memory([&muster, &eureka])?);
    plan.warm_up(40, &[&theirs]).await?;
    let register = plan.compare([&ours, &theirs]).await?;
    report.load("Register", &register).target(Target::Ratio(4.0));

    let [heartbeat, lookup] = reads(plan, &apis, &mut report).await?;
    let after_traffic = memory([&muster, &eureka])?;
    report.figure("Memory after this traffic, MiB", after_traffic).target(Target::Ratio(10.0));

    let over_grpc = grpc(plan, fleet, [&register[1], &heartbeat, &lookup]).await?;
    let at_scale = scale(plan, fleet).await?;
    let starts = [
        plan.sample(async || start_millis(start_muster()).await).await?,
        plan.sample(async || start_millis(start_eureka()).await).await?,
    ];
    report.figure("Start to ready, ms", starts).target(Target::AtMost(100.0));

    // A short run cannot wait three minutes for the logs to forget, so its delta is everything.
    let changed = plan.pick(20, fleet.size);
    let (ours, theirs) = tokio::try_join!(apis[0].delta(changed), apis[1].delta(changed))?;
    plan.warm_up(5, &[&theirs]).await?;
    let delta = plan.compare([&ours, &theirs]).await?;
    report.load(&format!("Delta of {changed}, gzip"), &delta).target(Target::Ratio(2.0));

    churn(plan, &apis, &mut report).await?;

    print!("{report}{over_grpc}{at_scale}");
    Ok(())
}

async fn start_muster() -> Result<Server> {
    servers::muster(Launch::muster("muster-registry")?).await
}

async fn start_eureka() -> Result<Server> {
    servers::spring(spring::eureka_server(Jvm::Default)?).await
}

/// Adds the rows that change no listing, and returns Eureka's heartbeats and small lookups.
async fn reads(
    plan: Plan,
    apis: &[EurekaApi<'_>; 2],
    report: &mut Report,
) -> Result<[Vec<Round>; 2]> {
    let [ours, theirs] = apis.each_ref().map(|api| {
        [api.heartbeat(), api.lookup(Fleet::SMALL), api.lookup(Fleet::LARGE), api.full_fetch()]
    });
    plan.warm_up(15, &theirs.each_ref()).await?;
    let mut row = async |index: usize, label, ratio| {
        let rounds = plan.compare([&ours[index], &theirs[index]]).await?;
        report.load(label, &rounds).target(Target::Ratio(ratio));
        let [_, eureka] = rounds;
        anyhow::Ok(eureka)
    };
    let kept = [row(0, "Heartbeat", 4.0).await?, row(1, "Lookup of 10", 4.0).await?];
    row(2, "Lookup of 100", 2.0).await?;
    row(3, "Full fetch, gzip", 2.0).await?;
    Ok(kept)
}

/// Muster's replies show each write at once, while Eureka's are up to 30 s old.
async fn churn(plan: Plan, apis: &[EurekaApi<'_>; 2], report: &mut Report) -> Result<()> {
    let replies = RefCell::default();
    let loads = apis.each_ref().map(|api| api.full_fetch_in_churn(&replies));
    let rounds = plan.compare(loads.each_ref()).await?;
    report.load("Full fetch, gzip, amid 100 writes a second", &rounds).target(Target::Ratio(2.0));
    apis[0].check_full_fetches(&replies.borrow())
}

/// Sets each gRPC call beside the Eureka request that does the same job.
async fn grpc(plan: Plan, fleet: Fleet, eureka: [&[Round]; 3]) -> Result<Report> {
    let mut report =
        Report::new(format!("Registry: gRPC against Eureka's API, {fleet}"), CONTENDERS);
    let muster = start_muster().await?;
    let api = GrpcApi::new(&muster, fleet);
    let register = api.register();
    register.run(Until::Operations(fleet.size)).await?;
    let ours = plan.compare([&register, &api.renew(), &api.lookup(Fleet::SMALL)]).await?;
    for (index, label) in ["Register", "Heartbeat", "Lookup of 10"].into_iter().enumerate() {
        report.load(label, &[&ours[index], eureka[index]]).target(Target::Ratio(4.0));
    }
    let writes = plan.pick(300, 30);
    let watched =
        plan.sample(async || Ok(quantile(&api.watch_millis(&muster, writes).await?, 0.5))).await?;
    report.figure("A write reaches a watcher, median ms", [watched]).target(Target::AtMost(2.0));
    Ok(report)
}

/// Sets Muster's writes with ten times the fleet beside its own with the fleet.
async fn scale(plan: Plan, fleet: Fleet) -> Result<Report> {
    /// Reruns of one load differ by up to a quarter.
    const PARITY: Target = Target::Ratio(0.8);
    let tenfold = Fleet::of(fleet.size * 10);
    let mut report = Report::new(
        "Registry: Muster's writes as the fleet grows",
        &[&tenfold.to_string(), &fleet.to_string()],
    );
    let (large, small) = (start_muster().await?, start_muster().await?);
    let apis = [EurekaApi::new(&large, tenfold), EurekaApi::new(&small, fleet)];
    let registers = apis.each_ref().map(EurekaApi::register);
    registers[0].run(Until::Operations(tenfold.size)).await?;
    registers[1].run(Until::Operations(fleet.size)).await?;
    report.figure("Memory when loaded, MiB", memory([&large, &small])?);
    report.load("Register", &plan.compare(registers.each_ref()).await?).target(PARITY);
    let heartbeats = apis.each_ref().map(EurekaApi::heartbeat);
    report.load("Heartbeat", &plan.compare(heartbeats.each_ref()).await?).target(PARITY);
    Ok(report)
}
