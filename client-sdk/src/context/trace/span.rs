//! The spans of requests, calls and events. A span is only ids unless it is exported, so that a call pays for no more.

use std::{fmt, sync::Arc, time::SystemTime};

use http::{HeaderMap, Method, Uri};
use muster_net::is_grpc;

use super::{
    Sampler, SpanId, Trace, TraceId, Tracer,
    headers::{Caller, Formats},
    layer::with_tracer,
};
use crate::{
    boilerplate::partial_debug,
    context::{Baggage, Context},
};

/// Probes and scrapes would outnumber the traces that anyone looks for.
const UNSAMPLED_PATHS: [&str; 3] = ["/actuator/", "/metrics", "/grpc.health."];

/// One timed step of a trace, which ends when dropped.
///
/// The SDK's clients and servers open these themselves. Use one to trace a call over a transport
/// of your own; for work inside a process, use `tracing` spans. Unless it is sampled and exported,
/// a span is only a pair of ids, and recording on it does nothing.
#[derive(Default)]
pub struct Span {
    pub(crate) trace: Option<Trace>,
    parent: Option<SpanId>,
    baggage: Baggage,
    formats: Formats,
    recording: Option<Box<Recording>>,
}

/// Whether a server takes part in traces as a service, or only passes them on as a proxy.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    #[default]
    Service,
    Proxy {
        probability: Option<f64>,
    },
}

struct Recording {
    record: Record,
    sink: Arc<dyn Sink>,
}

/// The value of a span's attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Text.
    Text(String),
    /// A whole number.
    Integer(i64),
    /// A fraction.
    Float(f64),
    /// Yes or no.
    Bool(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Server,
    Client,
    Producer,
    Consumer,
    Internal,
}

#[derive(Debug)]
#[cfg_attr(
    not(any(feature = "otlp", test)),
    expect(dead_code, reason = "only an exporter reads it")
)]
pub(crate) struct Record {
    pub(crate) trace: Trace,
    pub(crate) parent: Option<SpanId>,
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) began: SystemTime,
    pub(crate) attributes: Vec<(&'static str, Value)>,
    pub(crate) error: Option<String>,
}

/// Where spans go as they end.
pub(crate) trait Sink: fmt::Debug + Send + Sync {
    /// Must not block.
    fn export(&self, record: Record);

    /// Blocks until what is queued has been sent.
    fn shutdown(&self);
}

impl Span {
    /// Opens the span of a whole call, under `context`'s span. `name` runs only if it is recorded.
    ///
    /// Outside a trace, one is started only if spans are exported.
    pub fn call(context: &Context, name: impl FnOnce() -> String) -> Self {
        let mut span = with_tracer(|tracer| match (&context.trace, &tracer.sink) {
            (None, None) => Self::untraced(tracer.formats),
            (parent, _) => Self::internal(tracer, parent.as_ref()),
        });
        span.baggage = context.baggage.clone();
        span.rename(name);
        span
    }

    /// Opens the span of one attempt at this call. The callee's span becomes its child.
    #[must_use]
    pub fn attempt(&self) -> Self {
        let mut span = Self::untraced(self.formats);
        span.baggage = self.baggage.clone();
        if let Some(trace) = &self.trace {
            let sink = self.recording.as_ref().map(|recording| &recording.sink);
            span.begin(trace.child(sink.is_some()), Some(trace.span), Kind::Client, sink);
        }
        if let Some(Recording { record, .. }) = self.recording.as_deref() {
            span.rename(|| record.name.clone());
        }
        span
    }

    /// Opens the span of a request that a server received, in the caller's trace or a new one.
    pub(crate) fn server(method: &Method, uri: &Uri, headers: &HeaderMap, role: Role) -> Self {
        let path = uri.path();
        let mut span = with_tracer(|tracer| {
            let caller = tracer.formats.read(headers);
            let is_probe = UNSAMPLED_PATHS.iter().any(|prefix| path.starts_with(prefix));
            let mut span = Self::called(tracer, caller, Kind::Server, |id, decided| match role {
                _ if is_probe && decided.is_none() => Some(false),
                Role::Proxy { probability: Some(ratio) } if tracer.sampler.is_none() => {
                    Some(Sampler::of_new_traces(ratio).samples(id, decided))
                }
                _ => tracer.samples(id, decided),
            });
            // OpenTelemetry takes ids with no decision for a decision not to sample, so a proxy sends none of its own.
            if let (Role::Proxy { .. }, None, Some(trace)) = (role, span.parent, &mut span.trace) {
                trace.is_local = trace.sampled.is_none();
            }
            if tracer.formats.baggage {
                span.baggage = Baggage::read(headers);
            }
            span
        });
        if !span.is_recording() {
            return span;
        }
        if is_grpc(headers) {
            span.rename(|| path.trim_start_matches('/').to_owned());
            span.record("rpc.system", "grpc");
        } else {
            // Paths hold ids, which would make every name different; queries hold secrets.
            span.rename(|| method.to_string());
            span.record("http.request.method", method.as_str());
            span.record("url.path", path);
        }
        span
    }

    /// Opens the span of publishing an event.
    pub(crate) fn producer(context: &Context, name: impl FnOnce() -> String) -> Self {
        let mut span = Self::call(context, name);
        span.if_recording(|record| record.kind = Kind::Producer);
        span
    }

    /// Opens the span of processing an event, in the trace that [`w3c_headers`](Self::w3c_headers) gave or a new one.
    pub(crate) fn consumer(headers: &HeaderMap, name: impl FnOnce() -> String) -> Self {
        let mut span = with_tracer(|tracer| {
            Self::called(tracer, Formats::W3C.read(headers), Kind::Consumer, |id, decided| {
                tracer.samples(id, decided)
            })
        });
        span.rename(name);
        span
    }

    /// The trace in W3C's form, whatever the formats of calls are.
    pub(crate) fn w3c_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(trace) = &self.trace {
            // W3C's form cannot leave the decision open, and an event has no other.
            let decided = Trace { sampled: trace.sampled.or(Some(true)), ..trace.clone() };
            Formats::W3C.write(&decided, self.parent, &mut headers);
        }
        headers
    }

    /// A span under another process's. `decide` is given the trace's id and that process's decision.
    fn called(
        tracer: &Tracer,
        Caller { ids, sampled, state }: Caller,
        kind: Kind,
        decide: impl FnOnce(TraceId, Option<bool>) -> Option<bool>,
    ) -> Self {
        let id = ids.map_or_else(TraceId::random, |(id, _)| id);
        let (sampled, parent) = (decide(id, sampled), ids.map(|(_, span)| span));
        let caller = parent.filter(|_| tracer.sink.is_none());
        let trace = Trace { state, caller, ..Trace::new(id, sampled) };
        let mut span = Self::untraced(tracer.formats);
        span.begin(trace, parent, kind, tracer.sink.as_ref());
        span
    }

    /// A span inside this process, under `parent` or in a new trace.
    pub(crate) fn internal(tracer: &Tracer, parent: Option<&Trace>) -> Self {
        let trace = match parent {
            Some(parent) => parent.child(tracer.sink.is_some()),
            None => {
                let id = TraceId::random();
                Trace::new(id, tracer.samples(id, None))
            }
        };
        let mut span = Self::untraced(tracer.formats);
        span.begin(trace, parent.map(|parent| parent.span), Kind::Internal, tracer.sink.as_ref());
        span
    }

    fn untraced(formats: Formats) -> Self {
        Self { trace: None, parent: None, baggage: Baggage::default(), formats, recording: None }
    }

    fn begin(
        &mut self,
        trace: Trace,
        parent: Option<SpanId>,
        kind: Kind,
        sink: Option<&Arc<dyn Sink>>,
    ) {
        self.recording = sink.filter(|_| trace.sampled == Some(true)).map(|sink| {
            let record = Record {
                trace: trace.clone(),
                parent,
                kind,
                name: String::new(),
                began: SystemTime::now(),
                attributes: Vec::new(),
                error: None,
            };
            Box::new(Recording { record, sink: sink.clone() })
        });
        self.parent = parent.filter(|parent| *parent != trace.span);
        self.trace = Some(trace);
    }

    pub(crate) fn rename(&mut self, name: impl FnOnce() -> String) {
        self.if_recording(|record| record.name = name());
    }

    fn if_recording(&mut self, change: impl FnOnce(&mut Record)) {
        if let Some(recording) = &mut self.recording {
            change(&mut recording.record);
        }
    }

    /// `context`, with this as its span.
    pub fn enter(&self, mut context: Context) -> Context {
        context.trace = self.trace.clone();
        context.baggage = self.baggage.clone();
        context
    }

    /// Writes the trace and the baggage, so that the callee continues from this span.
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        if let Some(trace) = self.trace.as_ref().filter(|trace| !trace.is_local) {
            self.formats.write(trace, self.parent, headers);
        }
        if self.formats.baggage {
            self.baggage.write(headers);
        }
    }

    /// Whether the span will be exported. Check it before working out a costly attribute.
    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    /// Sets an attribute.
    pub fn record(&mut self, key: &'static str, value: impl Into<Value>) {
        self.if_recording(|record| {
            record.attributes.retain(|(earlier, _)| *earlier != key);
            record.attributes.push((key, value.into()));
        });
    }

    /// Marks the span as failed.
    pub fn fail(&mut self, why: impl fmt::Display) {
        self.if_recording(|record| record.error = Some(why.to_string()));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(recording) = self.recording.take() {
            let Recording { record, sink } = *recording;
            sink.export(record);
        }
    }
}

partial_debug!(Span, trace = self.trace);

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(&str => Text, String => Text, i64 => Integer, f64 => Float, bool => Bool);
