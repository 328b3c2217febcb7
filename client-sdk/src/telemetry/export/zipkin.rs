//! Spans in version 2 of Zipkin's JSON.

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use opentelemetry::{
    Key,
    trace::{SpanId, SpanKind, Status},
};
use opentelemetry_sdk::{Resource, trace::SpanData};
use serde::Serialize;

const SERVICE_NAME: Key = Key::from_static_str("service.name");

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Span<'a> {
    trace_id: String,
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    name: &'a str,
    /// In microseconds, as `duration` is.
    timestamp: u128,
    duration: u128,
    local_endpoint: Endpoint<'a>,
    tags: BTreeMap<&'a str, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint<'a> {
    service_name: &'a str,
}

pub(super) fn encode(batch: &[SpanData], resource: &Resource) -> serde_json::Result<Vec<u8>> {
    let service = resource.get(&SERVICE_NAME).map(|name| name.to_string()).unwrap_or_default();
    serde_json::to_vec(&Vec::from_iter(batch.iter().map(|it| span(it, &service, resource))))
}

fn span<'a>(span: &'a SpanData, service_name: &'a str, resource: &'a Resource) -> Span<'a> {
    // Zipkin has no resources, so what the operator put in ours goes on each span.
    let given = |key: &Key| *key != SERVICE_NAME && !key.as_str().starts_with("telemetry.sdk.");
    let shared = resource.iter().filter(|(key, _)| given(key));
    let attributes = shared.chain(span.attributes.iter().map(|it| (&it.key, &it.value)));
    let mut tags: BTreeMap<_, _> =
        attributes.map(|(key, value)| (key.as_str(), value.to_string())).collect();
    if let Status::Error { description } = &span.status {
        tags.insert("error", description.to_string());
    }
    let micros = |from, to: SystemTime| to.duration_since(from).unwrap_or_default().as_micros();
    let trace_id = span.span_context.trace_id().to_string();
    Span {
        // Sleuth reports a 64-bit id as 16 digits.
        trace_id: trace_id.strip_prefix("0000000000000000").unwrap_or(&trace_id).to_owned(),
        id: span.span_context.span_id().to_string(),
        parent_id: (span.parent_span_id != SpanId::INVALID)
            .then(|| span.parent_span_id.to_string()),
        kind: match span.span_kind {
            SpanKind::Client => Some("CLIENT"),
            SpanKind::Server => Some("SERVER"),
            SpanKind::Producer => Some("PRODUCER"),
            SpanKind::Consumer => Some("CONSUMER"),
            SpanKind::Internal => None,
        },
        name: &span.name,
        timestamp: micros(UNIX_EPOCH, span.start_time),
        // Zipkin takes zero for a span that has not ended.
        duration: micros(span.start_time, span.end_time).max(1),
        local_endpoint: Endpoint { service_name },
        tags,
    }
}
