//! Joins `tracing` spans to the trace in the [`Context`].

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use tracing::{
    Event, Level, Subscriber, dispatcher,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer, Registry,
    filter::filter_fn,
    layer,
    registry::{LookupSpan, SpanRef},
};

use super::{Span, SpanId, Trace, Tracer, Value};
use crate::context::Context;

pub(crate) struct TraceLayer {
    first: Tracer,
    /// Once it is set, it takes the place of the first.
    amended: Arc<OnceLock<Tracer>>,
}

/// Kept in a `tracing` span's extensions, and ended with it.
struct Traced {
    span: Span,
    /// The context's span when this one was opened.
    opened_in: Option<SpanId>,
}

/// Runs `read` on the settings of the installed layer, or on the defaults.
pub(crate) fn with_tracer<R>(mut read: impl FnMut(&Tracer) -> R) -> R {
    dispatcher::get_default(|subscriber| match subscriber.downcast_ref::<TraceLayer>() {
        Some(layer) => read(layer.tracer()),
        None => read(&Tracer::DEFAULT),
    })
}

/// The position of the running code, given that of its context.
pub(crate) fn innermost(mut scoped: Option<Trace>) -> Option<Trace> {
    dispatcher::get_default(|subscriber| {
        let current = subscriber.current_span();
        let entered = current.id().and_then(|id| subscriber.downcast_ref::<Registry>()?.span(id));
        resolve(scoped.take(), entered)
    })
}

/// An entered span refines the context's position only if it was opened in that very context.
/// Spans are entered by thread, so one that another request left entered must not count.
pub(crate) fn resolve<S: for<'a> LookupSpan<'a>>(
    scoped: Option<Trace>,
    entered: Option<SpanRef<'_, S>>,
) -> Option<Trace> {
    let own = match (entered.and_then(nearest), scoped) {
        (Some((_, opened_in)), Some(scoped)) if opened_in != Some(scoped.span) => Some(scoped),
        (Some((trace, _)), _) => Some(trace),
        (None, scoped) => scoped,
    };
    #[cfg(feature = "opentelemetry")]
    return super::opentelemetry::current_or(own);
    #[cfg(not(feature = "opentelemetry"))]
    own
}

fn nearest<S: for<'a> LookupSpan<'a>>(span: SpanRef<'_, S>) -> Option<(Trace, Option<SpanId>)> {
    span.scope().find_map(|span| {
        let extensions = span.extensions();
        let traced = extensions.get::<Traced>()?;
        Some((traced.span.trace.clone()?, traced.opened_in))
    })
}

impl TraceLayer {
    /// Libraries such as `h2` open spans below `INFO` for every frame, the exporter's own included.
    pub(crate) fn filtered<S: Subscriber + for<'a> LookupSpan<'a>>(
        first: Tracer,
        amended: Arc<OnceLock<Tracer>>,
    ) -> impl Layer<S> {
        let wanted = filter_fn(|meta| {
            *meta.level() <= if meta.is_span() { Level::INFO } else { Level::ERROR }
        });
        Self { first, amended }.with_filter(wanted.with_max_level_hint(Level::INFO))
    }

    fn tracer(&self) -> &Tracer {
        self.amended.get().unwrap_or(&self.first)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TraceLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, spans: layer::Context<'_, S>) {
        let Some(new) = spans.span(id) else { return };
        let scoped = Context::scoped_trace();
        let opened_in = scoped.as_ref().map(|trace| trace.span);
        let parent = match attributes.is_contextual() {
            true => resolve(scoped, new.parent()),
            false => new.parent().and_then(nearest).map(|(trace, _)| trace),
        };
        let mut span = Span::internal(self.tracer(), parent.as_ref());
        if span.is_recording() {
            span.rename(|| new.name().to_owned());
            attributes.record(&mut Fields(|name, value| span.record(name, value)));
        }
        new.extensions_mut().insert(Traced { span, opened_in });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, spans: layer::Context<'_, S>) {
        if_recording(spans.span(id), |span| {
            values.record(&mut Fields(|name, value| span.record(name, value)))
        });
    }

    fn on_event(&self, event: &Event<'_>, spans: layer::Context<'_, S>) {
        if_recording(spans.event_span(event), |span| {
            span.fail("an error was logged");
            event.record(&mut Fields(|name, value| {
                if let ("message" | "error", Value::Text(text)) = (name, value) {
                    span.fail(text);
                }
            }));
        });
    }
}

fn if_recording<S: for<'a> LookupSpan<'a>>(
    span: Option<SpanRef<'_, S>>,
    change: impl FnOnce(&mut Span),
) {
    if let Some(span) = span
        && let Some(Traced { span, .. }) = span.extensions_mut().get_mut()
        && span.is_recording()
    {
        change(span);
    }
}

/// Hands each field of a span or an event to a closure.
pub(crate) struct Fields<F: FnMut(&'static str, Value)>(pub(crate) F);

impl<F: FnMut(&'static str, Value)> Visit for Fields<F> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0(
            field.name(),
            i64::try_from(value).map_or_else(|_| value.to_string().into(), Value::from),
        );
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0(field.name(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0(field.name(), value.into());
    }
}
