//! Hands spans to OpenTelemetry's batch processor, which has a queue and a thread for each collector.

mod grpc;
mod post;
mod zipkin;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use muster_net::{Address, ClientTls, Dialer};
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use tower::BoxError;

use self::post::Post;
use super::collector::{Collector, Protocol};
use crate::context::trace::span::{Kind, Record, Sink, Value};

#[derive(Debug)]
pub(super) struct Export {
    queues: Vec<BatchSpanProcessor>,
    scope: InstrumentationScope,
}

impl Export {
    pub(super) fn start(
        service: &str,
        collectors: &[Collector],
        tls: ClientTls,
    ) -> Result<Self, BoxError> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| "spans can be exported only inside a tokio runtime")?;
        let resource = Resource::builder().with_service_name(service.to_owned()).build();
        let mut queues = Vec::new();
        for collector in collectors {
            let dialer = Dialer::new(tls.clone());
            let mut queue = if collector.protocol == Protocol::OtlpGrpc {
                queue_for(collector, grpc::exporter(collector, dialer)?)
            } else {
                let (resource, runtime) = (resource.clone(), runtime.clone());
                queue_for(
                    collector,
                    Post { collector: collector.clone(), dialer, resource, runtime },
                )
            };
            queue.set_resource(&resource);
            queues.push(queue);
        }
        let scope =
            InstrumentationScope::builder("muster").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Self { queues, scope })
    }
}

fn queue_for(collector: &Collector, exporter: impl SpanExporter + 'static) -> BatchSpanProcessor {
    let collector = collector.url.address().clone();
    BatchSpanProcessor::builder(Logged { exporter, collector, failing: false.into() }).build()
}

impl Sink for Export {
    fn export(&self, Record { trace, parent, kind, name, began, attributes, error }: Record) {
        let state = trace.state.and_then(|state| state.to_str().ok()?.parse::<TraceState>().ok());
        let span = SpanData {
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
        };
        let copies = std::iter::repeat_n(span, self.queues.len());
        self.queues.iter().zip(copies).for_each(|(queue, span)| queue.on_end(span));
    }

    fn shutdown(&self) {
        for error in self.queues.iter().filter_map(|queue| queue.shutdown().err()) {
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
struct Logged<E> {
    exporter: E,
    collector: Address,
    failing: AtomicBool,
}

impl<E: SpanExporter> SpanExporter for Logged<E> {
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
