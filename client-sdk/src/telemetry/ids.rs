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
pub struct TraceId(pub(super) NonZeroU128);

/// Names a span within its trace. It is shown as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanId(pub(super) NonZeroU64);

/// A position in a trace.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub(crate) id: TraceId,
    pub(crate) span: SpanId,
    /// None while no process has decided.
    pub(super) sampled: Option<bool>,
    /// It serves only this process's logs, and is not passed on.
    pub(super) is_local: bool,
    /// W3C's `tracestate`, passed on as it came.
    pub(super) state: Option<Arc<HeaderValue>>,
}

impl Trace {
    pub(super) fn child(&self) -> Self {
        Self { span: SpanId::random(), ..self.clone() }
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
    pub(super) fn random() -> Self {
        Self(NonZeroU128::from(random(0)) | u128::from(random(1).get()) << 64)
    }

    pub(super) fn is_short(self) -> bool {
        self.0.get() >> 64 == 0
    }
}

impl SpanId {
    pub(super) fn random() -> Self {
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
