//! Unary gRPC calls, against an empty tonic call and r-nacos.

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::{
    api::{
        config,
        floor::Floor,
        grpc::GrpcApi,
        nacos::{Nacos, NacosGrpc},
    },
    fleet::Fleet,
    plan::Plan,
    report::{FLOOR, MUSTER, Report, Target},
    repository::{Repository, Shape},
    servers::Contender,
};

const NEAR_THE_FLOOR: Target = Target::ShareOf(FLOOR, 1.25);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let fleet = Fleet::usual(plan);
    let report = reports.push_mut(Report::new(format!("gRPC calls, {fleet}"), &[MUSTER]));
    let (registry, nacos, floor) =
        (Contender::registry().await?, Nacos::both().await?, Floor::start().await?);
    let ours = GrpcApi::filled(&registry, fleet).await?;
    let theirs = try_join_all(nacos.iter().map(|it| NacosGrpc::filled(it, fleet))).await?;

    let repository = Repository::generate("small", Shape::SMALL)?;
    let daemon = repository.git.serve().await?;
    let config = config::start_with_refresh_rate(&daemon.uri()).await?;
    let texts = config::replies(&config, &repository).await?;
    try_join_all(nacos.iter().map(|it| it.publish(&texts))).await?;

    let rows: [(_, _, Vec<_>); 4] = [
        ("Register", ours.register(), theirs.iter().map(|it| it.register(fleet)).collect()),
        ("Heartbeat", ours.renew(), theirs.iter().map(NacosGrpc::heartbeat).collect()),
        (
            "Lookup of 10",
            ours.lookup(Fleet::SMALL),
            theirs.iter().map(|it| it.lookup(Fleet::SMALL)).collect(),
        ),
        (
            "Config read, with a refresh rate",
            config::read_over_grpc(&config, &repository),
            theirs.iter().map(|it| it.read(&texts)).collect(),
        ),
    ];
    for (label, ours, theirs) in rows {
        let loads = [ours].into_iter().chain(theirs).chain([floor.call()]);
        plan.compare(report, label, loads).await.target(NEAR_THE_FLOOR);
    }
    let theirs = theirs.iter().map(|it| it.lookup(Fleet::LARGE));
    let loads = [ours.lookup(Fleet::LARGE)].into_iter().chain(theirs);
    plan.compare(report, "Lookup of 100", loads).await.target(Target::Share(0.5));
    Ok(())
}
