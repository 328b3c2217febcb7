//! The ids of traces and spans, and the position in a trace that a context carries.

use std::{
    cell::RefCell,
    fmt,
    hash::{BuildHasher, RandomState},
    num::{NonZeroU64, NonZeroU128},
    sync::Arc,
};

use fastrand::Rng;
use http::HeaderValue;

/// Names a trace. It is shown as 32 hex digits, or as 16 if it is one of B3's 64-bit ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TraceId(pub(crate) NonZeroU128);

/// Names a span within its trace. It is shown as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanId(pub(crate) NonZeroU64);

/// A position in a trace.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub(crate) id: TraceId,
    pub(crate) span: SpanId,
    /// None while no process has decided.
    pub(crate) sampled: Option<bool>,
    /// It serves only this process's logs, and is not passed on.
    pub(crate) is_local: bool,
    /// `span` belongs to the application's own OpenTelemetry, which exports it.
    pub(crate) is_foreign: bool,
    /// In the span of a request or event, the sender's span, unless this one is exported.
    #[cfg_attr(
        not(all(feature = "opentelemetry", feature = "server")),
        allow(dead_code, reason = "only they read it")
    )]
    pub(crate) caller: Option<SpanId>,
    /// W3C's `tracestate`, passed on as it came.
    pub(crate) state: Option<Arc<HeaderValue>>,
}

impl Trace {
    /// A new span in the trace `id`.
    pub(crate) fn new(id: TraceId, sampled: Option<bool>) -> Self {
        let span = SpanId::random();
        Self { id, span, sampled, is_local: false, is_foreign: false, caller: None, state: None }
    }

    /// Under a foreign span, a child that is not exported keeps that span's id, so that a callee's parent exists.
    pub(crate) fn child(&self, is_exported: bool) -> Self {
        let is_foreign = self.is_foreign && !is_exported;
        let span = if is_foreign { self.span } else { SpanId::random() };
        Self { span, is_foreign, caller: None, ..self.clone() }
    }
}

thread_local! {
    /// Two generators, since one has only 64 bits of state. `RandomState` is seeded by the system;
    /// `fastrand` alone seeds from the clock, which replicas that start together can share.
    static RANDOM: RefCell<[Rng; 2]> =
        RefCell::new([0, 1].map(|n| Rng::with_seed(RandomState::new().hash_one(n))));
}

fn random(generator: usize) -> NonZeroU64 {
    NonZeroU64::new(RANDOM.with_borrow_mut(|random| random[generator].u64(..)))
        .unwrap_or(NonZeroU64::MIN)
}

impl TraceId {
    pub(crate) fn random() -> Self {
        Self(NonZeroU128::from(random(0)) | u128::from(random(1).get()) << 64)
    }

    pub(crate) fn is_short(self) -> bool {
        self.0.get() >> 64 == 0
    }
}

impl SpanId {
    pub(crate) fn random() -> Self {
        Self(random(0))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0digits$x}", self.0, digits = if self.is_short() { 16 } else { 32 })
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
