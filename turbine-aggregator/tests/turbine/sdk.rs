//! SDK applications and their reporter.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use muster_harness::free_port;
use muster_proto::turbine::{SourceKind, SourceState, View};
use muster_sdk::{
    Muster,
    balance::Rule,
    breaker::{Breaker, Mode},
};
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{App, Registry, find, successes};

/// Its calls stay in the window for as long as any test runs.
fn breaker(muster: &Muster, name: &str) -> Result<Breaker> {
    Ok(muster.breaker_with(Breaker::builder(name).window(Duration::from_secs(600)))?)
}

async fn succeed(breaker: &Breaker, calls: usize) {
    for _ in 0..calls {
        breaker.call(async { anyhow::Ok(()) }).await.unwrap();
    }
}

#[tokio::test]
async fn every_aggregator_gets_the_totals_whenever_it_starts() -> Result<()> {
    let registry = Registry::start().await?;
    let first = registry.turbine(json!({})).await?;
    let one = registry.application("Shop").connect().await?;
    let two = registry.application("shop").connect().await?;
    succeed(&breaker(&one, "rank")?, 30).await;
    succeed(&breaker(&two, "rank")?, 12).await;
    two.breaker("rank").set_mode(Mode::ForcedOpen);

    let renamed = registry.turbine(json!({ "name": "turbine" })).await?;
    for turbine in [&first, &renamed] {
        let figures = turbine.successes("rank", 42).await?;
        let states = figures.states.unwrap();
        assert_eq!((figures.instances, states.closed, states.forced_open), (2, 1, 1));
        assert!(figures.latency.is_some_and(|latency| latency.p50.is_some()));
    }
    two.close().await;
    first.successes("rank", 30).await?;
    drop(one);
    first.until(|view| view.instances.iter().all(|it| it.service != "shop")).await?;
    Ok(())
}

#[tokio::test]
async fn an_application_that_reports_and_serves_a_stream_counts_once() -> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({})).await?;
    let shop = registry.application("shop").connect().await?;
    succeed(&breaker(&shop, "rank")?, 7).await;
    turbine.successes("rank", 7).await?;

    // Each port registers an instance of its own, with the same breakers behind it.
    for _ in 0..2 {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        tokio::spawn(shop.server(listener).run(std::future::pending::<()>()));
    }
    let settled = |view: &View| {
        let listed = view.instances.iter().filter(|it| it.id.starts_with("127.0.0.1:shop:"));
        let reporting = listed.clone().filter(|it| it.kind() == SourceKind::Sdk);
        (view.instances.len(), listed.count(), reporting.count()) == (2, 2, 1)
    };
    turbine.until(settled).await?;
    // Time for the aggregator to try the other port's stream more than once.
    tokio::time::sleep(Duration::from_secs(1)).await;
    succeed(&shop.breaker("rank"), 1).await;
    let view = turbine.until(|view| successes(view, "rank") > Some(7)).await?;
    assert_eq!((successes(&view, "rank"), view.services[0].live), (Some(8), 1));
    Ok(())
}

#[tokio::test]
async fn an_application_without_breakers_is_not_taken_for_a_hystrix_one() -> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({})).await?;
    let shop = registry.application("shop").connect().await?;
    tokio::spawn(
        shop.server(TcpListener::bind("127.0.0.1:0").await?).run(std::future::pending::<()>()),
    );
    let listed = |view: &View| view.instances.iter().any(|it| it.service == "shop");
    turbine.until(listed).await?;
    // Time for the aggregator to try its stream more than once.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let view = turbine.until(listed).await?;
    let shown: Vec<_> = view.instances.iter().map(|it| (it.kind(), it.state())).collect();
    assert_eq!(shown, [(SourceKind::Unspecified, SourceState::NoMetrics)]);

    succeed(&breaker(&shop, "rank")?, 3).await;
    turbine.successes("rank", 3).await.map(drop)
}

#[tokio::test]
async fn a_client_with_no_breaker_is_on_the_map() -> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({ "services": "shop" })).await?;
    let stock = App::serve(Router::new().fallback(async || "in stock")).await?;
    registry.list("stock", "well", stock.port).await?;
    let shop = registry.application("shop").connect().await?;
    let client = shop.http("stock").breaker(None).client();
    for _ in 0..3 {
        client.get("/").send().await?;
    }
    turbine.successes("lb://stock", 3).await?;
    let is_linked = |view: &View| view.edges.iter().any(|it| it.callee == "stock");
    turbine.until(is_linked).await.map(drop)
}

#[tokio::test]
async fn a_client_reports_its_callee_and_what_it_skips_even_after_its_handle_is_dropped()
-> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({ "services": "shop" })).await?;
    let stock = App::serve(Router::new().fallback(async || "in stock")).await?;
    registry.list("stock", "well", stock.port).await?;
    registry.list("stock", "dead", free_port()?).await?;

    let shop = registry.application("shop").connect().await?;
    let (breaker, long) = (breaker(&shop, "Stock")?, Duration::from_secs(600));
    let builder = shop.http("Stock").balance(|it| it.rule(Rule::RoundRobin).eject_for(long, long));
    let client = builder.breaker(breaker).client();
    drop(shop);
    for _ in 0..4 {
        client.get("/").send().await?.text().await?;
    }
    let view = turbine.until(|view| successes(view, "Stock") == Some(4)).await?;
    assert_eq!(find(&view, "Stock").unwrap().callee, "stock");
    assert_eq!((&*view.edges[0].caller, &*view.edges[0].callee), ("shop", "stock"));
    let view = turbine.until(|view| !view.instances[0].skipped.is_empty()).await?;
    let (instance, skipped) = (&view.instances[0], &view.instances[0].skipped[0]);
    assert_eq!(instance.state(), SourceState::Live);
    assert_eq!(
        (&*skipped.service, &*skipped.instance_id, &*skipped.reason, skipped.unhealthy),
        ("stock", "dead", "ejected as unreachable", true)
    );
    Ok(())
}
