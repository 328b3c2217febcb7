//! The trace that follows a request.

pub(crate) use crate::telemetry::{Role, Span, SpanId, Trace, TraceId, innermost};
