//! An unchanged Spring application with no breaker, as the aggregator reads it from Micrometer's timers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{Router, extract::Path, http::StatusCode, routing::get};
use muster_harness::{
    Launch, eventually, http,
    spring::{Jvm, java_in},
};
use muster_net::{Dialer, Link};
use muster_proto::turbine::{
    GetTotalsRequest, SourceKind, Total, ViewRequest, turbine_client::TurbineClient,
};
use muster_tests::{application, registry_cluster};
use tokio::net::TcpListener;

/// The application calls these with `WebClient`, Feign and `RestTemplate`. Of every four calls, so many fail.
const CALLEES: [(&str, u64); 3] = [("bank", 0), ("price-list", 1), ("stock", 2)];
const ROUNDS: u64 = 40;

#[tokio::test(flavor = "multi_thread")]
async fn known_traffic_through_each_client_is_counted_exactly_and_drawn_as_links() -> Result<()> {
    let registry = registry_cluster(1).await?.remove(0);
    let turbine = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
    let turbine = turbine.start().await?;
    for (name, _) in CALLEES {
        let callee = application(name, &registry.url()).connect().await?;
        let answer = async |Path(status)| (StatusCode::from_u16(status).unwrap(), "an answer");
        let server = callee.server(TcpListener::bind("127.0.0.1:0").await?);
        tokio::spawn(
            server
                .http(Router::new().route("/{status}", get(answer)))
                .run(std::future::pending::<()>()),
        );
        eventually(name, async || registry.get_json(&format!("/eureka/apps/{name}")).await).await?;
    }
    let shop = java_in("micrometer", ".", Jvm::QuickStart)?
        .arg("--spring.application.name=shop")
        .arg(format!("--eureka.client.service-url.defaultZone={}/eureka/", registry.url()))
        .ready_path("/actuator/health");
    let shop = shop.start().await?;

    let client = TurbineClient::new(Link::new(turbine.url().parse()?, Dialer::default()));
    let view = async || {
        let request =
            ViewRequest { service: "shop".into(), instance_limit: 1, ..Default::default() };
        anyhow::Ok(client.clone().get_view(request).await?.into_inner())
    };
    let served = async |service: &str| {
        let request = GetTotalsRequest { service: service.into() };
        let instance = client.clone().get_totals(request).await?.into_inner().instances.pop();
        instance.and_then(|instance| instance.served).context("no instance")
    };
    eventually("the first page to be read", async || {
        ensure!(view().await?.instances.iter().any(|it| it.kind() == SourceKind::Micrometer));
        Ok(())
    })
    .await?;

    // The aggregator's search for a Hystrix stream is a request too.
    let before = served("shop").await?;
    let call_each = async || {
        let http = http();
        for (name, failures) in CALLEES {
            for call in 0..4 {
                let status = if call < failures { 500 } else { 200 };
                let answer = http.get(format!("{}/{name}/{status}", shop.url())).send().await?;
                ensure!(answer.status().is_success() == (status == 200), "{answer:?}");
            }
        }
        anyhow::Ok(())
    };
    for _ in 0..ROUNDS {
        call_each().await?;
    }
    eventually("every call to be counted", async || {
        let (mut expected, counted) = (before, served("shop").await?);
        expected += Total { calls: 12 * ROUNDS, failures: 3 * ROUNDS };
        ensure!(counted == expected, "{counted:?} and not {expected:?}");
        Ok(())
    })
    .await?;

    // Each callee counts what it serves, so the two ends of a link must agree.
    let traffic = async {
        for _ in 0..3_000 {
            tokio::join!(call_each(), tokio::time::sleep(Duration::from_millis(100))).0?;
        }
        anyhow::bail!("the traffic has ended")
    };
    let agreement = eventually("both ends of each link to agree", async || {
        let request = ViewRequest { with_traffic: true, ..ViewRequest::default() };
        let view = client.clone().get_view(request).await?.into_inner();
        ensure!(view.edges.len() == CALLEES.len(), "{:?}", view.edges);
        for ((edge, traffic), (name, failures)) in view
            .edges
            .iter()
            .zip(view.traffic.iter().filter(|it| it.service != "shop"))
            .zip(CALLEES)
        {
            let (made, served) = edge.figures.zip(traffic.served).context("no figures")?;
            ensure!((&*edge.caller, &*edge.callee, edge.breakers) == ("shop", name, 0), "{edge:?}");
            ensure!((made.error_percent - 25.0 * failures as f64).abs() <= 2.0, "{edge:?}");
            ensure!((made.rate / served.rate - 1.0).abs() <= 0.02, "{made:?} and {served:?}");
            ensure!(made.failing_since.is_some() == (failures > 0), "{edge:?}");
            ensure!(made.latency.is_some_and(|latency| latency.mean_ms > 0.0), "{edge:?}");
        }
        Ok(())
    });
    tokio::select! {
        ended = traffic => ended,
        agreed = agreement => agreed,
    }?;
    let names: Vec<_> = view().await?.commands.into_iter().map(|command| command.name).collect();
    // The first has its calls to the registry.
    assert_eq!(
        names,
        ["http 127.0.0.1", "http bank", "http interop.Main$PriceListClient", "http stock"]
    );
    Ok(())
}
