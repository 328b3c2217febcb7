//! What a client's metrics say, and that they stay few.

use axum::{Router, extract::Path, routing::any};
use http::StatusCode;
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{CallError, http_client};
use tokio::time::timeout;
use tonic::Code;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn a_grpc_call_counts_once_by_its_method_and_its_last_status() {
    let world = World::new().await;
    let (_dead, _backend) = (world.list(), world.serve(echo("one")));
    let mut client = EchoClient::new(world.grpc().idempotent(["Say"]).channel());
    let request = |delay_ms, code: Code| EchoRequest {
        delay_ms,
        fail_with: code.into(),
        times: 1,
        text: "".into(),
    };
    client.say(request(30, Code::Ok)).await.unwrap();
    assert_eq!(
        world.metric(r#"muster_client_instances{server_address="stock",state="ejected"}"#),
        1
    );
    assert_eq!(world.metric("muster_client_instances in_service"), 1);
    assert_eq!(world.metric(r#"muster_client_ejections_total{server_address="stock"}"#), 1);
    assert_eq!(world.metric("muster_client_retries_total Say failover"), 1);

    client.say(request(0, Code::Unavailable)).await.unwrap_err();
    assert_eq!(world.metric(r#"muster_client_retries_total Say "retry""#), 2);
    let mut stream = client.repeat(request(0, Code::NotFound)).await.unwrap().into_inner();
    while stream.message().await.is_ok() {}
    timeout(SECOND, client.say(request(5000, Code::Ok))).await.unwrap_err();
    client.say(request(60_000, Code::Ok)).await.unwrap_err();

    let labels = r#"rpc_system_name="grpc",server_address="stock",rpc_method="muster.test.v1.Echo/Say",rpc_response_status_code="OK""#;
    assert_eq!(world.metric(&format!("rpc_client_call_duration_seconds_count{{{labels}}}")), 1);
    assert_eq!(
        ["0.025", "0.05", "+Inf"].map(|le| world.metric(&format!("le=\"{le}\" {labels}"))),
        [0, 1, 1]
    );
    for ending in [
        r#"Say error_type="UNAVAILABLE""#,
        "Repeat NOT_FOUND",
        r#"Say CANCELLED "cancelled""#,
        r#"Say DEADLINE_EXCEEDED "timeout""#,
    ] {
        assert_eq!(world.metric(&format!("_count {ending}")), 1);
    }
}

#[http_client]
trait Stock {
    #[get("/declared?secret=1")]
    async fn declared(&self) -> Result<(), CallError>;
}

#[tokio::test(start_paused = true)]
async fn an_http_call_is_named_by_its_template_and_never_by_its_path() {
    let world = World::new().await;
    let backend = world.serve(answering(404));
    // Clients of one service share their series, however they spell it.
    for name in ["stock", "STOCK"] {
        let client = world.muster.http(name).client();
        client
            .get("/items/{id}/{part}")
            .param("id", "secret")
            .param("part", 1)
            .send()
            .await
            .unwrap();
    }
    let client = world.http().client();
    client.post("/items/secret").send().await.unwrap();
    client.get("/").route("/a \"quoted\"\n").send().await.unwrap();
    StockClient::new(client.clone()).declared().await.unwrap_err();
    backend.stop().await;
    client.delete("/").send().await.unwrap_err();

    let count =
        |parts| world.metric(&format!("http_client_request_duration_seconds_count {parts}"));
    assert_eq!(
        count(
            r#"GET",url_template="/items/{id}/{part}",http_response_status_code="404",error_type="404"}"#
        ),
        2
    );
    assert_eq!(count(r#"POST",http_response_status_code="404""#), 1);
    assert_eq!(count(r#"url_template="/declared""#), 1);
    assert_eq!(count(r#"\"quoted\"\n""#), 1);
    assert_eq!(count(r#"DELETE",error_type="unreachable"}"#), 1);
    assert!(!world.metrics().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn past_the_limits_calls_are_counted_together() {
    let world = World::new().await;
    let answer = async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap();
    let _backend = world.serve(Router::new().route("/{status}", any(answer)));
    let client = world.http().client();
    for status in 405..413 {
        for route in 0..260 {
            client.get(format!("/{status}")).route(format!("/{route}")).send().await.unwrap();
        }
    }
    let page = world.metrics();
    let counts = page.lines().filter(|line| line.contains("seconds_count"));
    let counts: Vec<u64> =
        counts.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum::<u64>()), (2001, 8 * 260));
    assert_eq!(world.metric(r#"_count url_template="_OTHER" code="405""#), 4);
    assert!(world.metric(r#"_count{otel_metric_overflow="true"}"#) > 0);
}
