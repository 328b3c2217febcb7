//! The memory of a lone node with ten times the usual fleet, against r-nacos.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::{
    api::{
        eureka::EurekaApi,
        grpc::GrpcApi,
        nacos::{Nacos, NacosGrpc, NacosHttp},
    },
    fleet::Fleet,
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::Contender,
};

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let fleet = Fleet::tenfold(plan);
    let report = reports.push_mut(Report::new(format!("A lone node with {fleet}"), &[MUSTER]));
    let mut measure = async |label, ours: &Contender, theirs: &[Nacos]| {
        settle(plan).await;
        let servers = [ours].into_iter().chain(theirs.iter().map(|it| &it.server));
        report.memory(label, servers).target(Target::Share(0.5));
    };
    {
        let (ours, theirs) = (Contender::registry().await?, Nacos::both().await?);
        EurekaApi::filled(&ours, fleet).await?;
        try_join_all(theirs.iter().map(|it| NacosHttp::filled(it, fleet))).await?;
        measure("Memory when they came over HTTP", &ours, &theirs).await;
    }
    let (ours, theirs) = (Contender::registry().await?, Nacos::both().await?);
    GrpcApi::filled(&ours, fleet).await?;
    let _sessions = try_join_all(theirs.iter().map(|it| NacosGrpc::filled(it, fleet))).await?;
    measure("Memory when they came over gRPC", &ours, &theirs).await;
    Ok(())
}

/// Gives allocators time to return what a burst needed.
pub(super) async fn settle(plan: Plan) {
    tokio::time::sleep(Duration::from_millis(plan.pick(2000, 200))).await;
}
