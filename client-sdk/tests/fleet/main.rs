//! A service's own server and endpoints, tested as users test theirs: on a `Fleet`, with the clock paused.

mod events;
mod handlers;
mod identity;
#[cfg(feature = "opentelemetry")]
mod opentelemetry;

use std::time::Duration;

use anyhow::Result;
use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::get,
};
use http_body_util::BodyExt;
use muster_harness::echo::{EchoClient, EchoRequest, Echoer};
use muster_sdk::{Muster, context::Context, discovery::Status, server::ForcedStop, testing::Fleet};
use tokio::time::{Instant, sleep};
use tonic::Code;

async fn fetch(caller: &Muster, service: &str, path: &str) -> Result<(u16, String)> {
    let response = caller.http(service).attempts(1).client().get(path).send().await?;
    let status = response.status().as_u16();
    let body = response.into_inner().into_body().collect().await?.to_bytes();
    Ok((status, String::from_utf8(body.into())?))
}

fn taking(seconds: u64) -> Router {
    Router::new().route("/", get(async move || sleep(Duration::from_secs(seconds)).await))
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_calls_and_a_kill_breaks_them() -> Result<()> {
    let fleet = Fleet::new();
    let client = EchoClient::new(fleet.join("orders").await?.grpc("stock").channel());
    let slow_call = || {
        let mut client = client.clone();
        tokio::spawn(async move {
            client.say(EchoRequest { delay_ms: 5000, ..EchoRequest::new("hi") }).await
        })
    };

    let (stock, call) = (fleet.grpc("stock", Echoer::new("first").server()), slow_call());
    sleep(Duration::from_secs(1)).await;
    stock.stop().await;
    assert_eq!(call.await??.into_inner().served_by, "first");
    assert_eq!(slow_call().await?.unwrap_err().code(), Code::Unavailable);

    let (stock, call) = (fleet.grpc("stock", Echoer::new("second").server()), slow_call());
    sleep(Duration::from_secs(1)).await;
    stock.kill().await;
    assert_eq!(call.await?.unwrap_err().code(), Code::Unavailable);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn configuration_is_applied_or_rejected_before_the_test_goes_on() -> Result<()> {
    let fleet = Fleet::new();
    fleet.set_config("orders", "limit: 5").await?;
    let limit = fleet.join("orders").await?.config().bind::<u32>("limit")?;
    fleet.set_config("orders", "limit: 6").await?;
    assert!(
        fleet.set_config("orders", "limit: many").await.unwrap_err().to_string().contains("limit")
    );
    assert_eq!(*limit.get(), 6);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn requests_past_the_limit_are_shed_but_health_still_answers() -> Result<()> {
    let fleet = Fleet::new();
    fleet.set_config("stock", "muster.bulkhead.server.max-concurrent: 1").await?;
    fleet.http("stock", taking(10));
    let caller = fleet.join("orders").await?;
    let later = async |path| {
        sleep(Duration::from_secs(1)).await;
        fetch(&caller, "stock", path).await
    };
    let (first, second, health) =
        tokio::try_join!(fetch(&caller, "stock", "/"), later("/"), later("/actuator/health"))?;
    assert_eq!((first.0, second.0, health), (200, 503, (200, r#"{"status":"UP"}"#.into())));
    assert!(second.1.contains("overloaded"), "{}", second.1);
    let metrics = fetch(&caller, "stock", "/metrics").await?.1;
    assert!(
        metrics.contains(r#"muster_requests_total{protocol="http",outcome="server_error"} 1"#),
        "{metrics}"
    );
    let tasks = metrics.lines().find_map(|line| line.strip_prefix("muster_tasks "));
    assert!(tasks.unwrap().parse::<u32>()? > 0, "{metrics}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_check_that_fails_hangs_or_panics_takes_the_instance_down_until_it_passes() -> Result<()>
{
    let fleet = Fleet::new();
    let started = Instant::now();
    let check = move || async move {
        match started.elapsed().as_secs() / 100 {
            1 => Err("refused"),
            3 => std::future::pending().await,
            5 => panic!("a bug in the check"),
            _ => Ok(()),
        }
    };
    let muster = fleet.join("stock").await?;
    tokio::spawn(
        fleet.server(&muster).health_check("database", check).run(std::future::pending::<()>()),
    );
    for period in 0..7 {
        tokio::time::sleep_until(started + Duration::from_secs(100 * period + 11)).await;
        let expected = if period % 2 == 0 { Status::Up } else { Status::Down };
        assert_eq!(
            muster.discover("stock").view().instances()[0].status,
            expected,
            "in period {period}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_endpoints_show_breakers_and_refresh_and_can_be_left_out() -> Result<()> {
    let fleet = Fleet::new();
    let (stock, plain, caller) =
        (fleet.join("stock").await?, fleet.join("plain").await?, fleet.join("orders").await?);
    stock.breaker("warehouse").call(async { Ok::<_, std::io::Error>(()) }).await?;
    let serving = tokio::spawn(fleet.server(&stock).run(sleep(Duration::from_secs(10))));
    tokio::spawn(fleet.server(&plain).without_endpoints().run(std::future::pending::<()>()));
    sleep(Duration::from_secs(1)).await;

    assert!(fetch(&caller, "stock", "/actuator/prometheus").await?.1.contains("warehouse"));
    assert_eq!(
        caller.http("stock").client().post("/actuator/refresh").send().await?.text().await?,
        "[]"
    );
    assert_eq!(fetch(&caller, "plain", "/metrics").await?.0, 404);
    assert_eq!(fetch(&caller, "plain", "/actuator/health/liveness").await?.0, 200);
    // The stream is endless, so it has a whole body only because the shutdown ends it.
    let stream = fetch(&caller, "stock", "/actuator/hystrix.stream").await?.1;
    assert!(stream.contains(r#""name":"warehouse""#), "{stream}");
    assert!(serving.await??.laggards.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handler_inherits_its_callers_deadline() -> Result<()> {
    let fleet = Fleet::new();
    fleet.http(
        "stock",
        Router::new().route("/", get(async || format!("{:?}", Context::current().remaining()))),
    );
    let client = fleet.join("orders").await?.http("stock").timeout(Duration::from_secs(2)).client();
    assert_eq!(client.get("/").send().await?.text().await?, "Some(2s)");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn layers_go_around_every_route_of_both_protocols_but_not_around_health() -> Result<()> {
    let fleet = Fleet::new();
    let require_key = async |request: Request, next: Next| match request.headers().get("key") {
        Some(_) => next.run(request).await,
        None => http::StatusCode::UNAUTHORIZED.into_response(),
    };
    let show_deadline = async |request: Request, next: Next| {
        (
            [("limited", Context::current().deadline().is_some().to_string())],
            next.run(request).await,
        )
    };
    let server = fleet.server(&fleet.join("stock").await?).layer(from_fn(require_key));
    let server = server.http(taking(0)).grpc(Echoer::new("first").server());
    tokio::spawn(server.layer(from_fn(show_deadline)).run(std::future::pending::<()>()));
    sleep(Duration::from_secs(1)).await;

    let caller = fleet.join("orders").await?;
    let refused = caller.http("stock").client().get("/").send().await?.into_inner();
    assert_eq!((refused.status().as_u16(), refused.headers()["limited"].to_str()?), (401, "true"));
    assert_eq!(fetch(&caller, "stock", "/actuator/health").await?.0, 200);
    let mut client = EchoClient::new(caller.grpc("stock").channel());
    let status = client.say(EchoRequest::new("hi")).await.unwrap_err();
    assert_eq!(status.code(), Code::Unauthenticated);
    let mut request = tonic::Request::new(EchoRequest::new("hi"));
    request.metadata_mut().insert("key", "1".parse()?);
    assert_eq!(client.say(request).await?.into_inner().served_by, "first");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_its_timeouts_or_a_forced_stop() -> Result<()> {
    for (forced_after, expected_seconds) in [(1000, 70), (3, 3)] {
        let fleet = Fleet::new();
        let muster = fleet.join("stock").await?;
        let stop = async {
            let _unsent_call =
                Box::leak(Box::new(muster.discover("stock").view().members()[0].pick()));
            ForcedStop::when(sleep(Duration::from_secs(forced_after)))
        };
        let started = Instant::now();
        let drained = fleet.server(&muster).run(stop).await?;
        assert_eq!((started.elapsed().as_secs(), drained.laggards.len()), (expected_seconds, 1));
        assert!(muster.discover("stock").view().instances().is_empty());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_application_is_listed_as_it_described_itself() -> Result<()> {
    let fleet = Fleet::new();
    let stock = fleet.join_as(Muster::builder("stock").zone("east").version("2.0")).await?;
    let _lease = stock.register_tls("127.0.0.1:8443".parse()?).await?;
    let view = fleet.join("orders").await?.discover("stock").view();
    let [listed] = view.instances() else { anyhow::bail!("{view:?}") };
    assert_eq!((&*listed.zone, &*listed.version), ("east", "2.0"));
    assert_eq!((listed.address.port(), listed.address.is_secure()), (8443, true));
    Ok(())
}
