//! An event as applications see it: typed data with CloudEvents' attributes, which also carry the publisher's trace.

use http::{HeaderMap, HeaderValue};
use muster_proto::events::SENDER;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

use super::Gap;
use crate::{context::Context, telemetry::Span};

/// The attributes of CloudEvents' tracing extension, which are W3C's headers.
const TRACE_ATTRIBUTES: [&str; 2] = ["traceparent", "tracestate"];

/// Data that travels as an event of a fixed type.
pub trait Event {
    /// The event's `type`, such as `shop.order.placed`. Types that start with `muster.` are Muster's own.
    const TYPE: &'static str;
}

/// A CloudEvent 1.0, which serialises as its JSON format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Deserialize<'de> + Default"))]
pub struct CloudEvent<T = Value> {
    specversion: String,
    /// With `source`, it identifies the event.
    pub id: String,
    /// Where it happened, as a URI reference. The publisher chooses it, so for trust see [`sender`](Self::sender).
    pub source: String,
    /// The attribute `type`.
    #[serde(rename = "type")]
    pub event_type: String,
    /// What it is about, within the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// When it happened, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// Every other member: `datacontenttype`, `dataschema`, extensions, and `data_base64` for data that is not text.
    #[serde(flatten)]
    pub attributes: Map<String, Value>,
    /// The data. An event that has none decodes as if it were `null`.
    #[serde(default)]
    pub data: T,
}

impl<T> CloudEvent<T> {
    /// An event that happens now, with a random id and no source yet.
    pub fn new(event_type: impl Into<String>, data: T) -> Self {
        Self {
            specversion: "1.0".into(),
            id: uuid::Uuid::new_v4().to_string(),
            source: String::new(),
            event_type: event_type.into(),
            subject: None,
            // Some languages' parsers take no more than microseconds.
            time: Some(format!("{:.6}", jiff::Timestamp::now())),
            attributes: Map::new(),
            data,
        }
    }

    /// The publisher's user name, as the registry authenticated it. It is absent only from the registry's own events.
    pub fn sender(&self) -> Option<&str> {
        self.attributes.get(SENDER)?.as_str()
    }

    /// Runs `work` in a span that continues the publisher's trace. [Handlers](super::Subscription::handle) already do.
    pub fn in_trace<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<T, F> {
        let span = self.consumer_span();
        async move { span.enter(Context::current()).scope(work).await }
    }

    pub(super) fn consumer_span(&self) -> Span {
        let mut headers = HeaderMap::new();
        for name in TRACE_ATTRIBUTES {
            let text = self.attributes.get(name).and_then(Value::as_str);
            if let Some(value) = text.and_then(|text| HeaderValue::from_str(text).ok()) {
                headers.insert(name, value);
            }
        }
        Span::consumer(&headers, || format!("process {}", self.event_type))
    }

    /// Makes `span` the parent of the consumers' spans.
    pub(super) fn continue_from(&mut self, span: &Span) {
        for (name, value) in &span.w3c_headers() {
            if let Ok(text) = value.to_str() {
                self.attributes.insert(name.to_string(), text.into());
            }
        }
    }
}

impl<T: DeserializeOwned> CloudEvent<T> {
    /// The data is read from its own text, so that numbers keep every digit.
    pub(super) fn decode(json: &[u8]) -> Result<Self, Gap> {
        let undecodable = |id: &str, error: serde_json::Error| Gap::Undecodable {
            id: id.to_owned(),
            reason: error.to_string(),
        };
        let CloudEvent { specversion, id, source, event_type, subject, time, attributes, data } =
            serde_json::from_slice::<CloudEvent<Option<&RawValue>>>(json)
                .map_err(|error| undecodable("", error))?;
        let data = serde_json::from_str(data.map_or("null", RawValue::get))
            .map_err(|error| undecodable(&id, error))?;
        Ok(Self { specversion, id, source, event_type, subject, time, attributes, data })
    }
}
