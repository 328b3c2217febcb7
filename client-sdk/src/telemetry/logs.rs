//! Formats log lines, as text or JSON, with the ids of the trace that each belongs to.

use std::{fmt, sync::Arc};

use serde_json::{Map, json};
use tracing::{Event, Subscriber};
use tracing_log::NormalizeEvent;
use tracing_subscriber::{
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{Writer, format},
        time::{FormatTime, SystemTime},
    },
    registry::LookupSpan,
};

use super::repeats::Repeats;
use crate::context::{
    Context,
    trace::{Fields, Value, resolve},
};

#[derive(Clone, Debug)]
pub(super) struct Lines {
    pub(super) app: Arc<str>,
    /// One JSON object a line, and not `TIME LEVEL [app,traceId,spanId] target: message key=value` as Sleuth writes.
    pub(super) is_json: bool,
    pub(super) repeats: Repeats,
}

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        spans: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        // A line from the `log` crate has its place in the source among its fields.
        let from_log = event.normalized_metadata();
        let statement = from_log.as_ref().unwrap_or(event.metadata());
        let may_repeat = Repeats::applies_to(statement);
        let mut text = String::new();
        if may_repeat || !self.is_json {
            let plain = format().without_time().with_level(false);
            plain.format_event(spans, Writer::new(&mut text), event)?;
        }
        let text = text.trim_end();
        if may_repeat && !self.repeats.admits(statement, text) {
            return Ok(());
        }
        let ids = resolve(Context::scoped_trace(), spans.parent_span())
            .map(|trace| (trace.id.to_string(), trace.span.to_string()));
        let mut time = String::new();
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        let (app, level) = (&*self.app, event.metadata().level().as_str());
        if self.is_json {
            let mut line = json!({ "timestamp": time, "level": level, "app": app });
            if let Some((trace, span)) = ids {
                line["traceId"] = trace.into();
                line["spanId"] = span.into();
            }
            add_event(&mut line, spans, event);
            write!(out, "{line}")?;
        } else {
            let (trace, span) = ids.unwrap_or_default();
            write!(out, "{time} {level:>5} [{app},{trace},{span}] ")?;
            write_escaped(text, &mut out)?;
        }
        writeln!(out)
    }
}

/// Control characters are escaped, so that no value can forge a line.
fn write_escaped(text: &str, out: &mut Writer<'_>) -> fmt::Result {
    text.chars().try_for_each(|c| match c.is_control() {
        true => write!(out, "{}", c.escape_default()),
        false => out.write_char(c),
    })
}

fn add_event<S, N>(line: &mut serde_json::Value, spans: &FmtContext<'_, S, N>, event: &Event<'_>)
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    let mut fields = Map::new();
    event.record(&mut Fields(|name, value| {
        let value = match value {
            Value::Text(text) => text.into(),
            Value::Integer(number) => number.into(),
            Value::Float(number) => number.into(),
            Value::Bool(flag) => flag.into(),
        };
        fields.insert(name.to_owned(), value);
    }));
    line["target"] = event.metadata().target().into();
    line["message"] = fields.shift_remove("message").unwrap_or_else(|| "".into());
    if !fields.is_empty() {
        line["fields"] = fields.into();
    }
    if let Some(scope) = spans.event_scope() {
        let describe = scope.from_root().map(|span| {
            let extensions = span.extensions();
            let fields = extensions.get::<FormattedFields<N>>().map_or("", |fields| fields);
            format!("{}{{{fields}}}", span.name())
        });
        line["spans"] = describe.collect();
    }
}
