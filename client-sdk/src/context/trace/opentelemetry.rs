//! Joins the SDK's trace to that of an application's own OpenTelemetry, in both directions.
//!
//! `tracing-opentelemetry` makes each entered span OpenTelemetry's current one, so reading that covers both APIs.

use std::{
    num::{NonZeroU64, NonZeroU128},
    sync::Arc,
};

use opentelemetry::{Context, trace::TraceContextExt};

use super::{SpanId, Trace, TraceId};

/// The position of OpenTelemetry's current span, or else `own`. A remote parent does not outrank `own`, which is the
/// same trace or a later part of it.
pub(super) fn current_or(own: Option<Trace>) -> Option<Trace> {
    let current = Context::map_current(|context| {
        let span = context.has_active_span().then(|| context.span())?;
        let span = Some(span.span_context()).filter(|span| !span.is_remote() || own.is_none())?;
        let id = TraceId(NonZeroU128::new(u128::from_be_bytes(span.trace_id().to_bytes()))?);
        let state = Some(span.trace_state().header()).filter(|state| !state.is_empty());
        Some(Trace {
            span: SpanId(NonZeroU64::new(u64::from_be_bytes(span.span_id().to_bytes()))?),
            is_foreign: true,
            state: state.and_then(|state| state.try_into().ok()).map(Arc::new),
            ..Trace::new(id, Some(span.is_sampled()))
        })
    });
    current.or(own)
}

/// Runs `handling` with the request's trace as OpenTelemetry's parent, so that the handler's spans continue it. A trace
/// with no sampling decision is left out, since OpenTelemetry would drop every span in it.
#[cfg(feature = "server")]
pub(crate) fn continue_request<F: Future>(handling: F) -> impl Future<Output = F::Output> {
    use futures_util::future::Either;
    use opentelemetry::{
        context::FutureExt,
        trace::{SpanContext, TraceFlags},
    };

    let Some(trace @ Trace { sampled: Some(sampled), .. }) =
        crate::context::Context::scoped_trace()
    else {
        return Either::Left(handling);
    };
    let (id, parent) = (trace.id.0.get().into(), trace.caller.unwrap_or(trace.span).0.get().into());
    let state = trace.state.and_then(|state| state.to_str().ok()?.parse().ok()).unwrap_or_default();
    let parent =
        SpanContext::new(id, parent, TraceFlags::default().with_sampled(sampled), true, state);
    Either::Right(handling.with_context(Context::new().with_remote_span_context(parent)))
}
