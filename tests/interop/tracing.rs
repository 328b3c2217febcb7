//! One trace through Rust, Spring and Rust again.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Ca, Launch, Server, binary, eventually, free_port,
    spring::{App, Release},
    text_of,
};
use muster_net::{Listener, ServerTls};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::any_value::Value,
    trace::v1::{Span, span::SpanKind},
};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, service::Routes};
use tower::ServiceExt;

/// OTLP's trace service. It keeps each span with the name of the service that sent it.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let mut attributes =
                batch.resource.into_iter().flat_map(|resource| resource.attributes);
            let name = attributes
                .find(|attribute| attribute.key == "service.name")
                .and_then(|name| name.value?.value);
            let Some(Value::StringValue(service)) = name else {
                return Err(Status::invalid_argument("no service.name"));
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Returns its port too.
    async fn start(tls: Option<ServerTls>) -> Result<(Self, u16)> {
        let (collector, socket) = (Self::default(), TcpListener::bind("127.0.0.1:0").await?);
        let port = socket.local_addr()?.port();
        let routes = Routes::new(TraceServiceServer::new(collector.clone())).into_axum_router();
        let handle = move |request, _| {
            let routes = routes.clone();
            async { routes.oneshot(request).await.unwrap() }
        };
        tokio::spawn(Listener::tcp(socket, tls).serve(handle, std::future::pending()));
        Ok((collector, port))
    }

    /// The spans from the root down to `back`'s handler, following each one's parent.
    fn chain(&self, trace: &str) -> Result<Vec<(String, SpanKind)>> {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let spans = self.0.lock().unwrap();
        let in_trace = || spans.iter().filter(|(_, span)| hex(&span.trace_id) == trace);
        let mut next =
            in_trace().find(|(service, span)| service == "back" && span.name == "answer");
        let mut chain = Vec::new();
        loop {
            let (service, span) = next.with_context(|| format!("no span above {chain:?}"))?;
            chain.insert(0, (service.clone(), span.kind()));
            if span.parent_span_id.is_empty() {
                return Ok(chain);
            }
            next = in_trace().find(|(_, parent)| parent.span_id == span.parent_span_id);
        }
    }
}

fn traced(name: &str) -> Result<Launch> {
    Ok(Launch::program(name, binary("examples/traced")?)
        .args([name, "127.0.0.1:{port}"])
        .ready_path("/"))
}

/// The `traced` example in front of a Spring application, which relays to another `traced`.
async fn chain(spring: Launch, variables: &[(&str, &str)]) -> Result<[Server; 3]> {
    let rust = |name| {
        anyhow::Ok(
            variables.iter().fold(traced(name)?, |launch, (key, value)| launch.env(key, value)),
        )
    };
    let (middle, back) = tokio::try_join!(spring.start(), rust("back")?.start())?;
    let front = rust("front")?.arg(format!("{}/relay?url={}/", middle.url(), back.url()));
    Ok([front.start().await?, middle, back])
}

/// The trace id on the last line that holds `message`.
fn logged_trace(server: &Server, message: &str) -> Result<String> {
    let log = server.log();
    let line = log.lines().rfind(|line| line.contains(message)).context("nothing was logged")?;
    Ok(line.split(',').nth(1).context("the line has no ids")?.to_owned())
}

/// The SDK writes a line a moment after it is logged, so this waits for it.
async fn answered_in(server: &Server, trace: &str) -> Result<()> {
    eventually("the trace to be logged", async || {
        let last = logged_trace(server, "answering")?;
        ensure!(last == trace, "{last} is not {trace}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_trace_reaches_the_collector_from_rust_spring_and_rust() -> Result<()> {
    let (collector, port) = Collector::start(None).await?;
    let url = format!("http://127.0.0.1:{port}");
    let spring = App::new(Release::Current, "middle").launch()?.args([
        &format!("--management.opentelemetry.tracing.export.otlp.endpoint={url}"),
        "--management.opentelemetry.tracing.export.otlp.transport=grpc",
        "--management.opentelemetry.tracing.export.schedule-delay=100ms",
    ]);
    // Rust's batches are due only after an hour, so what arrives was sent by the shutdown.
    let variables =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("OTEL_BSP_SCHEDULE_DELAY", "3600000")];
    let [mut front, middle, mut back] = chain(spring, &variables).await?;

    assert_eq!(text_of(front.get("/").header("baggage", "tenant=7")).await?, "tenant 7\n");
    // The readiness probes made traces too, and one process must have written its last line to tell them apart.
    ensure!(front.stop().await?.success());
    let trace = logged_trace(&front, "answering")?;
    assert_eq!(trace.len(), 32);
    answered_in(&back, &trace).await?;
    assert!(middle.logged(&trace).await?.contains("relaying"));

    ensure!(back.stop().await?.success());
    let chain = eventually("every span is collected", async || collector.chain(&trace)).await?;
    let expected = [
        ("front", SpanKind::Server),
        ("front", SpanKind::Internal), // the handler
        ("front", SpanKind::Internal), // the call
        ("front", SpanKind::Client),   // its attempt
        ("middle", SpanKind::Server),
        ("middle", SpanKind::Client),
        ("back", SpanKind::Server),
        ("back", SpanKind::Internal),
    ];
    assert_eq!(chain, expected.map(|(service, kind)| (service.to_owned(), kind)));
    Ok(())
}

#[tokio::test]
async fn sleuth_shares_its_64_bit_ids_and_takes_our_128_bit_ones() -> Result<()> {
    let [front, middle, back] = chain(App::new(Release::Hoxton, "middle").launch()?, &[]).await?;

    text_of(middle.get(&format!("/relay?url={}/", back.url()))).await?;
    let trace = logged_trace(&middle, "relaying")?;
    assert_eq!(trace.len(), 16);
    answered_in(&back, &trace).await?;

    text_of(front.get("/")).await?;
    let trace = logged_trace(&middle, "relaying")?;
    assert_eq!(trace.len(), 32);
    answered_in(&front, &trace).await?;
    answered_in(&back, &trace).await
}

#[tokio::test]
async fn a_dead_collector_is_logged_and_stops_nothing() -> Result<()> {
    let mut service = traced("back")?
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", free_port()?))
        .env("OTEL_BSP_SCHEDULE_DELAY", "50")
        .start()
        .await?;
    service.logged("spans are being dropped").await?;
    assert_eq!(service.get_text("/").await?, "tenant unknown\n");
    ensure!(service.stop().await?.success());
    Ok(())
}

#[tokio::test]
async fn spans_go_over_mutual_tls_when_the_endpoint_has_no_scheme() -> Result<()> {
    let ca = Ca::new()?;
    let (server, client) = (ca.server()?, ca.client("back")?);
    let tls = ServerTls::new(&server.cert_path, &server.key_path, Some(ca.cert_path()))?;
    let (collector, port) = Collector::start(Some(tls)).await?;
    let service = traced("back")?
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("127.0.0.1:{port}"))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", ca.cert_path())
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &client.cert_path)
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", &client.key_path)
        .env("OTEL_BSP_SCHEDULE_DELAY", "50")
        .start()
        .await?;
    service.logged("answering").await?;
    let trace = logged_trace(&service, "answering")?;
    assert_eq!(
        eventually("the spans are collected", async || collector.chain(&trace)).await?.len(),
        2
    );
    Ok(())
}
