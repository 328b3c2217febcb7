//! What the aggregator reads from applications, and what they report to it.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use axum::{Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use muster_harness::{Launch, Server, eventually};
use muster_proto::{
    registry::Instance,
    turbine::{
        CommandReport, ReportRequest, Reporter, Skipped, SkippedList, ViewRequest,
        turbine_client::TurbineClient,
    },
};
use serde_json::json;

use crate::{
    KIB, MIB,
    caps::Capped,
    registry::{instance, register},
    requests::{call_padded, link, padded, serve},
    trial::{Sides, capped},
};

/// An aggregator, with the registry in which it finds applications.
type Turbine = Capped<Server>;

/// A small piece of a page counts for more than its bytes, and the network chooses the pieces.
const PAGE: Sides = Sides { within: 16 * MIB - 64 * KIB, past: 16 * MIB + 1 };
const STREAM: Sides = Sides { within: 47 * MIB, past: 48 * MIB + 64 * KIB };

limits! {
    hystrix_commands: turbine(), 1000, "over 1000 commands" => async |turbine, count| {
        let records = (0..count).map(|number| record(&number.to_string()) + "\n");
        read_stream(turbine, records.collect(), count).await
    };
    resilience4j_breakers: turbine(), 1000, "over 1000 commands" => async |turbine, count| {
        read_page(turbine, (0..count).map(breaker).collect(), count).await
    };
    name: turbine(), 512, "512 bytes" => async |turbine, bytes| {
        read_stream(turbine, record(&"n".repeat(bytes)) + "\n", 1).await
    };
    line: turbine(), 64 * KIB, "64 KiB" => async |turbine, bytes| {
        read_stream(turbine, padded(&record("pay"), bytes - 1) + "\n", 1).await
    };
    stream: turbine(), STREAM, "48 MiB" => async |turbine, bytes| {
        let comment = padded(":", 32 * KIB - 1) + "\n";
        read_stream(turbine, comment.repeat(bytes.div_ceil(comment.len())) + &record("pay") + "\n", 1).await
    };
    page: turbine(), PAGE, "16 MiB" => async |turbine, bytes| {
        let comment = padded("#", 32 * KIB - 1) + "\n";
        let mut page = breaker(0) + &comment.repeat(bytes.div_ceil(comment.len()));
        page.truncate(bytes);
        read_page(turbine, page, 1).await
    };
    report: turbine(), 4 * MIB, "4194304" => async |turbine, bytes| {
        call_padded(turbine, "/muster.turbine.v1.Turbine/Report", first_report(), bytes).await
    };
}

#[tokio::test]
async fn a_report_of_nothing_but_empty_entries_takes_little_memory() -> Result<()> {
    let turbine = Capped::start_within(96 * MIB, Launch::muster("muster-turbine")?, ()).await?;
    let count = MIB - 100;
    let skipped = Some(SkippedList { instances: vec![Skipped::default(); count] });
    let report = ReportRequest {
        commands: vec![CommandReport::default(); count],
        skipped,
        ..first_report()
    };
    capped(&turbine, 2 * count, send(&turbine, vec![report])).await?
}

#[tokio::test]
async fn reports_are_slowed_to_twenty_a_second() -> Result<()> {
    let turbine = turbine().await?;
    let began = Instant::now();
    capped(&turbine, 41, send(&turbine, vec![first_report(); 41])).await??;
    assert!(began.elapsed() >= Duration::from_secs(2), "it took {:?}", began.elapsed());
    Ok(())
}

pub(crate) fn first_report() -> ReportRequest {
    let reporter =
        Reporter { service: "cart".into(), instance_id: "a".into(), ..Reporter::default() };
    ReportRequest { reporter: Some(reporter), ..ReportRequest::default() }
}

/// Returns once the aggregator has read them all.
async fn send(turbine: &Server, reports: Vec<ReportRequest>) -> Result<()> {
    let replies = TurbineClient::new(link(turbine)?).report(stream::iter(reports)).await?;
    replies.into_inner().message().await?;
    Ok(())
}

async fn turbine() -> Result<Turbine> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
    Capped::start(launch, registry).await
}

fn record(name: &str) -> String {
    format!("data: {}", json!({ "type": "HystrixCommand", "name": name }))
}

fn breaker(number: usize) -> String {
    format!("resilience4j_circuitbreaker_state{{name=\"{number}\",state=\"closed\"}} 1.0\n")
}

async fn read_stream(turbine: &Turbine, text: String, commands: usize) -> Result<()> {
    let respond = async move || {
        let body = stream::iter([Ok::<_, Infallible>(text)]).chain(stream::pending());
        ([("content-type", "text/event-stream")], Body::from_stream(body))
    };
    read(turbine, Router::new().route("/actuator/hystrix.stream", get(respond)), commands).await
}

async fn read_page(turbine: &Turbine, text: String, commands: usize) -> Result<()> {
    read(turbine, Router::new().route("/actuator/prometheus", get(async || text)), commands).await
}

/// Registers an application, and waits for its `commands` to be shown, or else a problem.
async fn read(turbine: &Turbine, application: Router, commands: usize) -> Result<()> {
    let port = serve(application).await?;
    let service = format!("app-{port}");
    let listed = Instance { service: service.clone(), port: port.into(), ..instance("a") };
    register(&turbine.with, listed).await?;
    let mut client = TurbineClient::new(link(turbine)?);
    let request = ViewRequest { service, instance_limit: 1, ..ViewRequest::default() };
    let problem = eventually("the application to be read", async || {
        let view = client.get_view(request.clone()).await?.into_inner();
        let problem = view.instances.into_iter().find_map(|instance| instance.problem);
        let shown = view.commands.len();
        ensure!(problem.is_some() || shown == commands, "{shown} commands are shown");
        Ok(problem)
    });
    match problem.await? {
        Some(problem) => bail!(problem.message),
        None => Ok(()),
    }
}
