//! An application that traces with `tracing-opentelemetry`, among services that use the SDK's own tracing.

use std::sync::Arc;

use anyhow::Result;
use axum::{Router, http::HeaderMap, routing::get};
use muster_sdk::{context::Context, testing::Fleet};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use parking_lot::Mutex;
use tracing::{Instrument, info_span, subscriber::DefaultGuard};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::fetch;

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(batch);
        Ok(())
    }
}

fn install() -> (Exported, DefaultGuard) {
    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    let own_spans = Targets::new().with_target(module_path!(), tracing::Level::INFO);
    (exported, tracing_subscriber::registry().with(layer.with_filter(own_spans)).set_default())
}

/// Answers with the trace id that it would log, and the header that it got.
fn callee() -> Router {
    let answer = async |headers: HeaderMap| {
        let id = Context::current().trace_id().unwrap();
        format!("{id} {}", headers["traceparent"].to_str().unwrap())
    };
    Router::new().route("/", get(answer))
}

#[tokio::test(start_paused = true)]
async fn a_call_inside_the_applications_span_continues_its_trace() -> Result<()> {
    let (_installed, fleet) = (install(), Fleet::new());
    fleet.http("stock", callee());
    let (orders, span) = (fleet.join("orders").await?, info_span!("checkout"));
    let own = span.context().span().span_context().clone();
    let (trace, parent) = (own.trace_id(), own.span_id());
    let (_, seen) = fetch(&orders, "stock", "/").instrument(span).await?;
    assert_eq!(seen, format!("{trace} 00-{trace}-{parent}-01"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handlers_span_is_the_link_between_its_caller_and_its_callee() -> Result<()> {
    let ((exported, _installed), fleet) = (install(), Fleet::new());
    fleet.http("stock", callee());
    let orders = fleet.join("orders").await?;
    let place =
        async move || fetch(&orders, "stock", "/").instrument(info_span!("place")).await.unwrap().1;
    fleet.http("orders", Router::new().route("/", get(place)));
    let shop = fleet.join("shop").await?;
    let (_, seen) = fetch(&shop, "orders", "/").instrument(info_span!("checkout")).await?;

    let spans = exported.0.lock().clone();
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    let (checkout, place) = (&named("checkout").span_context, named("place"));
    let (trace, parent) = (checkout.trace_id(), place.span_context.span_id());
    assert_eq!((place.span_context.trace_id(), place.parent_span_id), (trace, checkout.span_id()));
    assert_eq!(seen, format!("{trace} 00-{trace}-{parent}-01"));
    Ok(())
}
