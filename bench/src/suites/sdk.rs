//! What an application pays for a lookup and for a configuration value.

use std::{collections::BTreeMap, hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use muster_harness::Server;
use muster_sdk::Muster;

use crate::{
    api::{config, grpc::GrpcApi},
    fleet::Fleet,
    plan::{Plan, millis_since},
    report::{MUSTER, Report},
    repository::{Repository, Shape},
    servers::Contender,
};

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("Reads through the SDK", &[MUSTER]));
    lookups(plan, report).await?;
    configuration(plan, report).await
}

/// An application that uses the registry alone.
pub(super) async fn application(name: &str, registry: &Server) -> Result<Muster> {
    Ok(Muster::builder(name).registry(registry.url()).without_config_server().connect().await?)
}

pub(super) async fn close(applications: impl IntoIterator<Item = Muster>) {
    join_all(applications.into_iter().map(async |application| application.close().await)).await;
}

async fn lookups(plan: Plan, report: &mut Report) -> Result<()> {
    let registry = Contender::registry().await?;
    GrpcApi::filled(&registry, Fleet::usual(plan)).await?;
    for service in [Fleet::SMALL, Fleet::LARGE] {
        let first = plan.medians(30, async || {
            let started = Instant::now();
            let caller = application("caller", &registry).await?;
            let view = caller.discover(service.name).settled().await;
            let took = millis_since(started);
            ensure!(view.instances().len() == service.size, "it got {view:?}");
            caller.close().await;
            Ok(took)
        });
        report.sampled(
            &format!("Connecting and a first lookup of {}, ms", service.size),
            MUSTER,
            first.await,
        );

        let caller = application("caller", &registry).await?;
        let roster = caller.discover(service.name);
        roster.settled().await;
        let by_name = || caller.discover(service.name).view().instances().len() == service.size;
        let label = format!("A later lookup of {}", service.size);
        report.sampled(&format!("{label}, by name, ns"), MUSTER, nanos_each(plan, by_name));
        let kept = || roster.view().instances().len() == service.size;
        report.sampled(&format!("{label}, from a kept roster, ns"), MUSTER, nanos_each(plan, kept));
        caller.close().await;
    }
    Ok(())
}

async fn configuration(plan: Plan, report: &mut Report) -> Result<()> {
    let repository = Repository::generate("small", Shape::SMALL)?;
    let (server, name) = (config::start(&repository.git.uri()).await?, repository.application(0));
    let connect = async || {
        let builder = Muster::builder(&name).without_discovery().profiles(["prod"]);
        builder.config_server(server.url()).connect().await
    };
    let has_its_name = |application: &Muster| {
        application
            .config()
            .get::<String>("service.name")
            .is_ok_and(|it| it.as_ref() == Some(&name))
    };
    let first = plan.medians(30, async || {
        let started = Instant::now();
        ensure!(has_its_name(&connect().await?), "the application lacks its own file");
        Ok(millis_since(started))
    });
    report.sampled("Connecting and loading the configuration, ms", MUSTER, first.await);

    let application = connect().await?;
    let refresh = plan.medians(30, async || {
        let started = Instant::now();
        ensure!(application.config().refresh().await?.is_empty(), "a value changed");
        Ok(millis_since(started))
    });
    report.sampled("Reading it from the server again, ms", MUSTER, refresh.await);
    report.sampled(
        "A value by its key, ns",
        MUSTER,
        nanos_each(plan, || has_its_name(&application)),
    );
    let bound = application.config().bind::<BTreeMap<String, String>>("own")?;
    report.sampled(
        "A bound value, ns",
        MUSTER,
        nanos_each(plan, || bound.with(|own| !own.is_empty())),
    );
    Ok(())
}

/// `read` says whether it got the right answer.
fn nanos_each(plan: Plan, read: impl Fn() -> bool) -> Result<Vec<f64>> {
    const BATCH: u32 = 1_000;
    let round = |_| {
        let (started, mut reads) = (Instant::now(), 0);
        while millis_since(started) < plan.pick(100.0, 10.0) {
            ensure!((0..BATCH).all(|_| black_box(&read)()), "a read was wrong");
            reads += BATCH;
        }
        Ok(millis_since(started) * 1e6 / f64::from(reads))
    };
    (0..plan.rounds()).map(round).collect()
}
