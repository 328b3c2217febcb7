//! Hands spans to OpenTelemetry's batch processor and its OTLP/gRPC exporter.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use hyper_util::rt::TokioIo;
use muster_net::{Address, Alpn, ClientTls, Dialer};
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use tonic::transport::Endpoint;
use tower::{BoxError, service_fn};

use crate::context::trace::span::{Kind, Record, Sink, Value};

/// OTLP's default for one export.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Otlp {
    batches: BatchSpanProcessor,
    scope: InstrumentationScope,
}

impl Otlp {
    pub(super) fn start(app: &str, collector: Address, tls: ClientTls) -> Result<Self, BoxError> {
        tokio::runtime::Handle::try_current()
            .map_err(|_| "spans can be exported only inside a tokio runtime")?;
        // The dialer does any TLS, so tonic is told of none.
        let endpoint = Endpoint::from_shared(format!("http://{collector}"))?;
        let (dialer, address) = (Dialer::new(tls), collector.clone());
        let channel =
            endpoint.timeout(TIMEOUT).connect_with_connector_lazy(service_fn(move |_| {
                let (dialer, address) = (dialer.clone(), address.clone());
                async move {
                    let connection =
                        dialer.dial(&address, Alpn::Http2, Dialer::DEFAULT_TIMEOUT).await;
                    connection.map(|connection| TokioIo::new(connection.io))
                }
            }));
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_tonic()
            .with_channel(channel)
            .build()?;
        let exporter = Logged { exporter, collector, failing: AtomicBool::new(false) };
        let mut batches = BatchSpanProcessor::builder(exporter).build();
        batches.set_resource(&Resource::builder().with_service_name(app.to_owned()).build());
        let scope =
            InstrumentationScope::builder("muster").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Self { batches, scope })
    }
}

impl Sink for Otlp {
    fn export(&self, Record { trace, parent, kind, name, began, attributes, error }: Record) {
        let state = trace.state.and_then(|state| state.to_str().ok()?.parse::<TraceState>().ok());
        self.batches.on_end(SpanData {
            span_context: SpanContext::new(
                trace.id.0.get().into(),
                trace.span.0.get().into(),
                TraceFlags::SAMPLED,
                false,
                state.unwrap_or_default(),
            ),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| parent.0.get().into()),
            parent_span_is_remote: matches!(kind, Kind::Server | Kind::Consumer)
                && parent.is_some(),
            span_kind: match kind {
                Kind::Server => SpanKind::Server,
                Kind::Client => SpanKind::Client,
                Kind::Producer => SpanKind::Producer,
                Kind::Consumer => SpanKind::Consumer,
                Kind::Internal => SpanKind::Internal,
            },
            name: name.into(),
            start_time: began,
            end_time: SystemTime::now().max(began),
            attributes: attributes.into_iter().map(attribute).collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, Status::error),
            instrumentation_scope: self.scope.clone(),
        });
    }

    fn shutdown(&self) {
        if let Err(error) = self.batches.shutdown() {
            tracing::debug!(%error, "the last spans were not exported");
        }
    }
}

fn attribute((key, value): (&'static str, Value)) -> KeyValue {
    match value {
        Value::Text(text) => KeyValue::new(key, text),
        Value::Integer(number) => KeyValue::new(key, number),
        Value::Float(number) => KeyValue::new(key, number),
        Value::Bool(flag) => KeyValue::new(key, flag),
    }
}

/// Says once when exports begin to fail, and once when they work again.
#[derive(Debug)]
struct Logged {
    exporter: opentelemetry_otlp::SpanExporter,
    collector: Address,
    failing: AtomicBool,
}

impl SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        let collector = &self.collector;
        match (&result, self.failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%collector, %error, "spans are being dropped: export failed")
            }
            (Ok(()), true) => tracing::info!(%collector, "spans are being exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
