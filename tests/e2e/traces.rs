//! Servers join their callers' traces, and send the spans over HTTP, by variables and by Spring's keys.

use std::{fs, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use muster_harness::{Launch, eventually, text_of};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// Takes Zipkin's JSON, and OTLP's protobuf from those that have its key.
#[derive(Default)]
struct Collector {
    otlp: Mutex<Vec<Span>>,
    zipkin: Mutex<Vec<Value>>,
}

impl Collector {
    async fn start() -> Result<(Arc<Self>, String)> {
        let otlp = async |State(this): State<Arc<Self>>, headers: HeaderMap, body: Bytes| {
            if headers.get("x-key").is_none_or(|key| key != "a b") {
                return StatusCode::UNAUTHORIZED;
            }
            assert_eq!(headers["content-type"], "application/x-protobuf");
            let batches = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
            let scopes = batches.into_iter().flat_map(|batch| batch.scope_spans);
            this.otlp.lock().extend(scopes.flat_map(|scope| scope.spans));
            StatusCode::OK
        };
        let zipkin = async |State(this): State<Arc<Self>>, Json(spans): Json<Vec<Value>>| {
            this.zipkin.lock().extend(spans);
            StatusCode::ACCEPTED
        };
        let (this, socket) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("http://{}", socket.local_addr()?);
        let routes =
            Router::new().route("/v1/traces", post(otlp)).route("/api/v2/spans", post(zipkin));
        tokio::spawn(axum::serve(socket, routes.with_state(this.clone())).into_future());
        Ok((this, url))
    }

    /// Waits for the span in the trace whose parent is `parent`, and returns its id.
    async fn otlp_child(&self, parent: &str) -> Result<String> {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        eventually("a span by OTLP", async || {
            let is_child =
                |it: &&Span| hex(&it.trace_id) == TRACE && hex(&it.parent_span_id) == parent;
            self.otlp.lock().iter().find(is_child).map(|it| hex(&it.span_id)).context("none yet")
        })
        .await
    }

    async fn zipkin_child(&self, parent: &str) -> Result<Value> {
        eventually("a span by Zipkin's API", async || {
            self.zipkin
                .lock()
                .iter()
                .find(|it| it["parentId"] == parent)
                .cloned()
                .context("none yet")
        })
        .await
    }
}

fn server(name: &str) -> Result<Launch> {
    Ok(Launch::muster(name)?.env("OTEL_BSP_SCHEDULE_DELAY", "50"))
}

#[tokio::test]
async fn a_trace_goes_through_the_gateway_to_the_registry_and_reaches_both_kinds_of_collector()
-> Result<()> {
    let (collector, url) = Collector::start().await?;
    let folder = tempfile::tempdir()?;
    let (eureka, routes) =
        (folder.path().join("application.yml"), folder.path().join("routes.yml"));
    let keys = json!({
        "spring.application.name": "eureka",
        "management.tracing.sampling.probability": 1,
        "management.zipkin.tracing.endpoint": format!("{url}/api/v2/spans"),
        "management.otlp.tracing": { "endpoint": format!("{url}/v1/traces"), "headers.X-Key": "a b" },
    });
    fs::write(&eureka, keys.to_string())?;
    let registry =
        server("muster-registry")?.arg("--spring-config").arg(eureka).arg("--allow-anonymous");
    let mut registry = registry.start().await?;
    let route = json!({ "id": "all", "uri": registry.url(), "predicates": ["Path=/**"] });
    fs::write(&routes, json!({ "spring.cloud.gateway.routes": [route] }).to_string())?;
    let gateway = server("muster-gateway")?
        .arg("--routes")
        .arg(routes)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
        .start()
        .await?;

    registry.get_text("/eureka/apps/").await?;
    text_of(gateway.get("/eureka/apps").header("traceparent", format!("00-{TRACE}-{CALLER}-01")))
        .await?;
    // The gateway's request, its call and the call's attempt.
    let mut attempt = CALLER.to_owned();
    for _ in 0..3 {
        attempt = collector.otlp_child(&attempt).await?;
    }
    let span = collector.zipkin_child(&attempt).await?;
    assert_eq!(span["id"], collector.otlp_child(&attempt).await?);
    assert_eq!((&span["traceId"], &span["kind"]), (&json!(TRACE), &json!("SERVER")));
    assert_eq!(span["localEndpoint"], json!({ "serviceName": "eureka" }));
    assert_eq!(span["tags"]["url.path"], "/eureka/apps");
    assert!(
        span["timestamp"].as_u64() > Some(1_600_000_000_000_000)
            && span["duration"].as_u64() > Some(0)
    );

    // Heartbeats and polls that come with no trace start none.
    assert!(registry.stop().await?.success());
    assert!(collector.zipkin.lock().iter().all(|span| span["parentId"].is_string()));
    assert!(!registry.log().contains("management."), "{}", registry.log());
    Ok(())
}

#[tokio::test]
async fn variables_choose_zipkin_and_a_collector_that_refuses_is_logged() -> Result<()> {
    let (collector, url) = Collector::start().await?;
    let to_zipkin = server("muster-registry")?
        .env("OTEL_TRACES_EXPORTER", "zipkin")
        .env("OTEL_EXPORTER_ZIPKIN_ENDPOINT", format!("{url}/api/v2/spans"));
    let without_key = server("muster-registry")?
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{url}/v1/traces"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    let (to_zipkin, without_key) = tokio::try_join!(to_zipkin.start(), without_key.start())?;
    let short = &TRACE[16..];
    for registry in [&to_zipkin, &without_key] {
        text_of(registry.get("/eureka/apps").header("b3", format!("{short}-{CALLER}-1"))).await?;
    }
    assert_eq!(collector.zipkin_child(CALLER).await?["traceId"], short);
    assert!(without_key.logged("spans are being dropped").await?.contains("401"));
    Ok(())
}
