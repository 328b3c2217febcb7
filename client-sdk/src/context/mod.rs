//! What follows a request through a service: its deadline, trace, baggage and values of your own.
//!
//! The [`Context`] belongs to a future, not to a thread. Whatever that future awaits sees it:
//! clients, retries, fallbacks and the [blocking pool](crate::bulkhead::BlockingPool). A spawned
//! task starts without one, unless it opts in:
//!
//! ```
//! use std::time::Duration;
//! use muster_sdk::context::Context;
//!
//! struct Tenant(u32);
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let request = Context::current().with_value(Tenant(7)).with_timeout(Duration::from_secs(2));
//! let task = tokio::spawn(request.scope(async {
//!     let context = Context::current();
//!     assert!(context.remaining() <= Some(Duration::from_secs(2)));
//!     context.get::<Tenant>().map(|tenant| tenant.0)
//! }));
//! assert_eq!(task.await?, Some(7));
//! # Ok(()) }
//! ```

mod baggage;
pub(crate) mod deadline;
mod header;
mod inbound;
mod timeout;
pub(crate) mod trace;

use std::{any::Any, fmt, sync::Arc, time::Duration};

use tokio::{task::futures::TaskLocalFuture, time::Instant};

use self::trace::{SpanId, Trace, TraceId};
pub(crate) use self::{
    baggage::Baggage,
    deadline::{Deadline, is_most_of},
    timeout::limit,
};
pub use self::{
    header::{read_timeout, write_timeout},
    inbound::{InboundBody, InboundFuture, InboundLayer, InboundService},
    timeout::{DeadlineExceeded, Timeout, TimeoutBuilder, TimeoutLayer, TimeoutService},
};

tokio::task_local! {
    static CURRENT: Context;
}

/// A future that runs in a [`Context`].
pub type Scoped<F> = TaskLocalFuture<Context, F>;

/// The deadline, trace, baggage and values of the request being served. Cheap to clone; the default is empty.
#[derive(Clone, Default)]
pub struct Context {
    deadline: Option<Instant>,
    /// Another process set the deadline, so missing it need not mean that a callee is slow.
    deadline_is_remote: bool,
    pub(crate) trace: Option<Trace>,
    pub(crate) baggage: Baggage,
    values: Option<Arc<Value>>,
    attempt: Option<u32>,
}

/// A list, newest first, so that adding a value copies nothing.
struct Value {
    value: Box<dyn Any + Send + Sync>,
    earlier: Option<Arc<Value>>,
}

impl Context {
    /// The context of the running code, or an empty one.
    pub fn current() -> Self {
        let mut context = CURRENT.try_get().unwrap_or_default();
        context.trace = trace::innermost(context.trace);
        context
    }

    /// The trace of the innermost scope, whatever `tracing` spans were entered inside it.
    pub(crate) fn scoped_trace() -> Option<Trace> {
        CURRENT.try_with(|context| context.trace.clone()).ok().flatten()
    }

    /// Makes this the current context whenever `future` is polled or dropped.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        CURRENT.scope(self, future)
    }

    /// Makes this the current context while `work` runs.
    pub fn in_scope<R>(self, work: impl FnOnce() -> R) -> R {
        CURRENT.sync_scope(self, work)
    }

    /// When the caller stops waiting.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The time left until the deadline: zero once it has passed.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.duration_since(Instant::now()))
    }

    /// `wait`, or the time left if that is shorter.
    pub(crate) fn cap(&self, wait: Duration) -> Duration {
        self.remaining().map_or(wait, |remaining| remaining.min(wait))
    }

    /// Brings the deadline forward to `timeout` from now; a sooner one stays.
    ///
    /// The SDK's calls, queues and retries keep to the deadline. To stop other work too, use a
    /// [`Timeout`].
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        let at = Instant::now().checked_add(timeout);
        if at.is_some_and(|at| self.deadline.is_none_or(|deadline| at < deadline)) {
            (self.deadline, self.deadline_is_remote) = (at, false);
        }
        self
    }

    /// Sets the deadline that came with a request.
    pub(crate) fn with_callers_timeout(self, timeout: Duration) -> Self {
        Self { deadline_is_remote: true, ..self.without_deadline().with_timeout(timeout) }
    }

    pub(crate) fn deadline_is_remote(&self) -> bool {
        self.deadline_is_remote
    }

    /// Drops the deadline, for background work that should outlive the request.
    #[must_use]
    pub fn without_deadline(mut self) -> Self {
        self.deadline = None;
        self
    }

    /// Adds a value, such as the caller's identity, which hides any earlier one of its type. Values
    /// stay in this process.
    #[must_use]
    pub fn with_value<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.values = Some(Arc::new(Value { value: Box::new(value), earlier: self.values.take() }));
        self
    }

    /// The newest value of this type.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        std::iter::successors(self.values.as_deref(), |node| node.earlier.as_deref())
            .find_map(|node| node.value.downcast_ref())
    }

    /// Sets an entry of the baggage, which every call sends on to every service downstream.
    ///
    /// An entry that would take the baggage past 64 entries or 8,192 bytes is left out, with a warning.
    #[must_use]
    pub fn with_baggage(mut self, key: &str, value: &str) -> Self {
        self.baggage.set(key, value);
        self
    }

    /// An entry of the baggage. Any caller can send any, so do not trust it with identity.
    pub fn baggage(&self, key: &str) -> Option<String> {
        self.baggage.get(key)
    }

    /// The id of the trace, if there is one.
    pub fn trace_id(&self) -> Option<TraceId> {
        self.trace.as_ref().map(|trace| trace.id)
    }

    /// The id of the innermost span, if there is one.
    pub fn span_id(&self) -> Option<SpanId> {
        self.trace.as_ref().map(|trace| trace.span)
    }

    /// Inside a [`Retry`](crate::retry::Retry), the number of the running attempt, from 1.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt
    }

    /// Whether a [`Retry`](crate::retry::Retry) encloses this code. The SDK's clients then resend
    /// only what never left, so that attempts do not multiply.
    pub(crate) fn is_retrying(&self) -> bool {
        self.attempt.is_some()
    }

    pub(crate) fn with_attempt(mut self, number: u32) -> Self {
        self.attempt = Some(number);
        self
    }
}

/// Leaves out values and baggage, which may be private.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("remaining", &self.remaining())
            .field("trace_id", &self.trace_id())
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
