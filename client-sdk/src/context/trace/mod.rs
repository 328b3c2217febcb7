//! The trace that follows a request: its ids, its spans and its headers.
//!
//! It is part of the [`Context`](super::Context), so that it follows a future and not a thread. The `telemetry` module
//! sets it up, and holds the public names.

mod headers;
mod ids;
mod layer;
#[cfg(feature = "opentelemetry")]
pub(crate) mod opentelemetry;
pub(crate) mod span;

use std::sync::Arc;

pub(crate) use self::{
    headers::{Formats, has_trace},
    ids::Trace,
    layer::{Fields, TraceLayer, innermost, resolve},
    span::{Role, Sink},
};
pub use self::{
    ids::{SpanId, TraceId},
    span::{Span, Value},
};

/// The settings that the SDK's spans follow.
#[derive(Clone, Debug)]
pub(crate) struct Tracer {
    pub(crate) formats: Formats,
    /// None unless a variable names one.
    pub(crate) sampler: Option<Sampler>,
    pub(crate) sink: Option<Arc<dyn Sink>>,
    /// The share of new traces that are sampled if there is a sink and no sampler.
    pub(crate) default_ratio: f64,
}

impl Tracer {
    pub(crate) const DEFAULT: Self =
        Self { formats: Formats::DEFAULT, sampler: None, sink: None, default_ratio: 1.0 };

    /// Whether the trace is sampled, given its caller's decision. A process that exports nothing and was given no sampler
    /// has no reason to decide, and a decision would overrule the sampler of every service after it.
    fn samples(&self, id: TraceId, caller: Option<bool>) -> Option<bool> {
        let sampler =
            self.sampler.or(self.sink.as_ref().map(|_| Sampler::of_new_traces(self.default_ratio)));
        sampler.map(|sampler| sampler.samples(id, caller)).or(caller)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampler {
    pub(crate) ratio: f64,
    pub(crate) follows_caller: bool,
}

impl Sampler {
    /// Samples this share of the traces that come with no decision.
    const fn of_new_traces(ratio: f64) -> Self {
        Self { ratio, follows_caller: true }
    }

    /// A ratio is applied to the id's low bits, as OpenTelemetry does, so that services agree.
    fn samples(self, id: TraceId, caller: Option<bool>) -> bool {
        let by_ratio = || (id.0.get() as u64 >> 1) < (self.ratio * (1_u64 << 63) as f64) as u64;
        caller.filter(|_| self.follows_caller).unwrap_or_else(by_ratio)
    }
}
