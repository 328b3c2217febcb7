//! What SDK applications serve and send each other: their traffic, their history and their totals.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use axum::{Router, extract::Path, routing::get};
use http::StatusCode;
use muster_harness::eventually;
use muster_proto::turbine::{
    BreakerState, CommandReport, GetHistoryRequest, GetTotalsRequest, InstanceTotals, Side, Total,
    View, ViewRequest,
};
use serde_json::json;
use tokio::net::TcpListener;
use tonic::Code;

use crate::support::{Registry, Reporting, Turbine, report};

async fn totals(turbine: &Turbine, service: &str) -> Result<InstanceTotals> {
    let request = GetTotalsRequest { service: service.into() };
    turbine.client().get_totals(request).await?.into_inner().instances.pop().context("no instance")
}

async fn view(turbine: &Turbine, request: &ViewRequest) -> Result<View> {
    Ok(turbine.client().get_view(request.clone()).await?.into_inner())
}

#[tokio::test]
async fn totals_count_every_call_once_as_served_as_made_and_as_its_caller_saw_it() -> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({})).await?;
    let stock = registry.application("stock").instance_id("stock-1").connect().await?;
    let answer = async |Path(status)| StatusCode::from_u16(status).unwrap();
    let server = stock.server(TcpListener::bind("127.0.0.1:0").await?);
    tokio::spawn(
        server
            .http(Router::new().route("/{status}", get(answer)))
            .run(std::future::pending::<()>()),
    );
    let shop = registry.application("shop").connect().await?;
    // A call made before the instance is listed would count as a failure.
    let roster = shop.discover("stock");
    eventually("the instance", async || {
        roster.view().instances().first().cloned().context("none is listed")
    })
    .await?;
    let client = shop.http("stock").client();

    // Counting begins when both have reported, and the caller has been asked for its attempts.
    let all = async || {
        let (stock, shop) = (totals(&turbine, "STOCK").await?, totals(&turbine, "shop").await?);
        ensure!(stock.instance_id == "stock-1");
        anyhow::Ok([stock.served, shop.made, stock.called].map(Option::unwrap_or_default))
    };
    eventually("a call in every total", async || {
        client.get("/200").send().await?;
        ensure!(all().await?.iter().all(|total| total.calls > 0));
        Ok(())
    })
    .await?;
    // A failure marks the end of those calls, since each report has all the calls before its last.
    let sent = AtomicU64::new(0);
    let send = async |statuses: &[u16]| {
        for status in statuses {
            client.get(format!("/{status}")).send().await?;
            sent.fetch_add(u64::from(*status == 500), Relaxed);
        }
        eventually("the failures", async || {
            let totals = all().await?;
            ensure!(totals.iter().all(|total| total.failures == sent.load(Relaxed)), "{totals:?}");
            Ok(totals)
        })
        .await
    };
    let before = send(&[500]).await?;
    let after = send(&[200, 404, 500, 200, 500]).await?;
    for (mut expected, after) in before.into_iter().zip(after) {
        expected += Total { calls: 5, failures: 2 };
        assert_eq!(after, expected);
    }

    let request = ViewRequest {
        service: "stock".into(),
        with_callers: true,
        with_traffic: true,
        instance_limit: 1,
        ..Default::default()
    };
    eventually("both ends of the link", async || {
        client.get("/200").send().await?;
        let view = view(&turbine, &request).await?;
        let (traffic, edge) = view.traffic.first().zip(view.edges.first()).context("nothing")?;
        for figures in [traffic.served, traffic.called, edge.figures, view.instances[0].served] {
            ensure!(figures.is_some_and(|it| it.rate > 0.0 && it.latency.is_some()), "{view:?}");
        }
        ensure!((&*edge.caller, traffic.made) == ("shop", None));
        for (service, callee, side) in [
            ("stock", "", Side::Served),
            ("stock", "", Side::Called),
            ("shop", "", Side::Made),
            ("shop", "stock", Side::Unspecified),
        ] {
            let (service, callee, side) = (service.into(), callee.into(), side.into());
            let request = GetHistoryRequest { service, callee, side, ..Default::default() };
            let points = turbine.client().get_history(request).await?.into_inner().points;
            ensure!(points.iter().any(|point| point.rate > 0.0 && point.p99_ms > 0.0));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn what_is_gone_is_listed_only_on_request_and_as_old() -> Result<()> {
    let turbine = Turbine::start(json!({ "stale_after": "10m", "drop_after": "10m" })).await?;
    let pay = CommandReport { callee: "bank".into(), ..report("pay", 50, 20) };
    let shop = Reporting::open(turbine.client(), ("shop", "a"), vec![pay]).await?;
    assert_eq!(turbine.successes("pay", 50).await?.old_since, None);
    drop(shop);
    let present = turbine.until(|view| view.commands.is_empty()).await?;
    assert_eq!((present.services.len(), present.edges.len()), (0, 0));

    let all =
        view(&turbine, &ViewRequest { with_old: true, with_traffic: true, ..Default::default() })
            .await?;
    let (bank, shop) = (&all.traffic[0], &all.traffic[1]);
    for figures in [all.commands[0].figures, all.edges[0].figures, bank.called, shop.made] {
        assert!(figures.is_some_and(|it| it.rate == 5.0 && it.old_since.is_some()), "{all:?}");
    }
    let history =
        GetHistoryRequest { service: "shop".into(), command: "pay".into(), ..Default::default() };
    turbine.client().get_history(history.clone()).await?;
    let two_subjects = GetHistoryRequest { callee: "bank".into(), ..history };
    assert_eq!(
        turbine.client().get_history(two_subjects).await.unwrap_err().code(),
        Code::InvalidArgument
    );
    let gone = r#"muster_turbine_instances{service="shop",cluster="shop",state="live"} 0"#;
    assert!(turbine.get("/metrics").send().await?.text().await?.contains(gone));
    Ok(())
}

#[tokio::test]
async fn the_classic_stream_does_not_call_a_missing_breaker_closed() -> Result<()> {
    let turbine = Turbine::start(json!({ "stale_after": "10m", "drop_after": "10m" })).await?;
    let bare = CommandReport { state: BreakerState::Unspecified.into(), ..report("bare", 1, 1) };
    let _shop =
        Reporting::open(turbine.client(), ("shop", "a"), vec![bare, report("guarded", 1, 1)])
            .await?;
    turbine.until(|view| view.commands.len() == 2).await?;
    let round = turbine.stream("").await?.round().await?;
    let state = |name: &str| {
        ["isCircuitBreakerOpen", "propertyValue_circuitBreakerEnabled"]
            .map(|key| round[name][key].clone())
    };
    assert_eq!(
        (state("bare"), state("guarded")),
        ([json!("none"), json!(false)], [json!(false), json!(true)])
    );
    Ok(())
}
