//! The memory of a lone node with ten times the usual fleet, against r-nacos.

use std::time::Duration;

use anyhow::Result;

use crate::{
    api::{
        eureka::EurekaApi,
        grpc::GrpcApi,
        nacos::{Nacos, NacosGrpc, NacosHttp},
    },
    fleet::Fleet,
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::{Contender, Settings},
};

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let fleet = Fleet::tenfold(plan);
    let report = reports.push_mut(Report::new(format!("A lone node with {fleet}"), &[MUSTER]));
    // On its defaults r-nacos writes each new instance's metadata to disk, and needs more memory and most of a minute.
    let start = async || tokio::try_join!(Contender::registry(), Nacos::start(Settings::Tuned));
    let mut measure = async |label, servers: [&Contender; 2]| {
        settle(plan).await;
        report.memory(label, servers).target(Target::Share(0.5));
    };
    {
        let (ours, theirs) = start().await?;
        EurekaApi::filled(&ours, fleet).await?;
        NacosHttp::filled(&theirs, fleet).await?;
        measure("Memory when they came over HTTP", [&ours, &theirs.server]).await;
    }
    let (ours, theirs) = start().await?;
    GrpcApi::filled(&ours, fleet).await?;
    let _sessions = NacosGrpc::filled(&theirs, fleet).await?;
    measure("Memory when they came over gRPC", [&ours, &theirs.server]).await;
    Ok(())
}

/// Gives allocators time to return what a burst needed.
pub(super) async fn settle(plan: Plan) {
    tokio::time::sleep(Duration::from_millis(plan.pick(2000, 200))).await;
}
