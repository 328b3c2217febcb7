//! Traces and logs: one trace id from service to service, on every log line, and in your collector.
//!
//! ```
//! use muster_sdk::telemetry::Telemetry;
//! use tracing_subscriber::util::SubscriberInitExt;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let telemetry = Telemetry::from_env("orders")?;
//! telemetry.subscriber().init();
//!
//! // ... INFO [orders,4bf92f3577b34da6a3ce929d0e0e4736,00f067aa0ba902b7] import: rows read rows=7
//! tracing::info_span!("import").in_scope(|| tracing::info!(rows = 7, "rows read"));
//!
//! telemetry.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! The ids live in the [`Context`](crate::context::Context), so passing a trace on costs two headers
//! and nothing more. Spans are put together only when they are sampled and there is somewhere to
//! send them. The SDK finds these settings through the `tracing` subscriber that you install;
//! without one it passes traces on in the default formats.
//!
//! With the cargo feature `opentelemetry`, calls and log lines inside a span of the application's own OpenTelemetry
//! belong to that span's trace.

mod collector;
#[cfg(feature = "otlp")]
mod export;
mod logs;
mod repeats;
mod settings;
mod spring;
mod stderr;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use muster_net::ClientTls;
use parking_lot::Mutex;
use tracing::Subscriber;
use tracing_subscriber::{
    Layer, filter::Targets, fmt::MakeWriter, layer::SubscriberExt, registry::LookupSpan,
};

pub use self::{
    settings::TelemetryError,
    spring::SpringTracing,
    stderr::{Stderr, stderr},
};
pub use crate::context::trace::{Span, SpanId, TraceId, Value};
use crate::{
    config::{Config, ConfigError, LogLevels},
    context::trace::{TraceLayer, Tracer},
};

/// An application's tracing and logging. It installs nothing until you do.
#[derive(Clone, Debug)]
pub struct Telemetry {
    lines: logs::Lines,
    log_levels: Targets,
    tracer: Tracer,
    settled: settings::Settled,
    /// What takes the place of `tracer` once Spring's keys are applied.
    amended: Arc<OnceLock<Tracer>>,
    /// The control of the last subscriber made, until something follows it.
    levels: Arc<Mutex<Option<LogLevels>>>,
}

impl Telemetry {
    /// Reads OpenTelemetry's `OTEL_*` variables and `MUSTER_LOG_FORMAT`. `app` names the service,
    /// unless `OTEL_SERVICE_NAME` does.
    ///
    /// Spans are exported only if `OTEL_EXPORTER_OTLP_ENDPOINT` or its `TRACES` form is set, or
    /// `OTEL_TRACES_EXPORTER` is `zipkin`. That needs the cargo feature `otlp` and a tokio runtime. A
    /// collector that is down is no error.
    pub fn from_env(app: &str) -> Result<Self, TelemetryError> {
        Self::from_variables(app, |name| std::env::var(name).ok())
    }

    /// Like [`from_env`](Self::from_env), with the variables from `lookup`.
    ///
    /// `OTEL_BSP_*` and `OTEL_RESOURCE_ATTRIBUTES` always come from the environment, and over gRPC so do
    /// `OTEL_EXPORTER_OTLP_HEADERS` and `_TIMEOUT`.
    pub fn from_variables(
        app: &str,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, TelemetryError> {
        settings::read(app, &lookup)
    }

    /// Lets Spring's keys say what the variables have not: the collectors, which are reached with `tls`, and with them
    /// the service's name and the share of traces to sample. It works on a subscriber that is installed already, so
    /// the configuration can be loaded with logs on. Only the first call that succeeds counts.
    pub fn apply(&self, keys: &SpringTracing, tls: ClientTls) -> Result<(), TelemetryError> {
        let mut tracer = self.tracer.clone();
        tracer.formats.b3_multi |= keys.writes_b3_multi && !self.settled.formats;
        if keys.exports() && !self.settled.export {
            let name = keys.service.as_deref().filter(|_| !self.settled.name);
            let sink = collector::start(name.unwrap_or(&self.lines.app), &keys.collectors, tls);
            tracer.sink =
                Some(sink.map_err(|error| TelemetryError::new("exporting spans", error))?);
            tracer.default_ratio = keys.probability;
        }
        _ = self.amended.set(tracer);
        Ok(())
    }

    /// The usual subscriber: [`layer`](Self::layer), and [`logs`](Self::logs) on [`stderr`]
    /// filtered by `RUST_LOG` (default: `info`).
    pub fn subscriber(&self) -> impl Subscriber + for<'a> LookupSpan<'a> + Send + Sync + use<> {
        let (filter, levels) = LogLevels::filter(self.log_levels.clone());
        *self.levels.lock() = Some(levels);
        tracing_subscriber::registry()
            .with(self.layer())
            .with(self.logs(stderr).with_filter(filter))
    }

    /// Lets `logging.level.*` in `config` change the levels of the [`subscriber`](Self::subscriber) while the application
    /// runs. Call it once, after installing that subscriber.
    pub fn follow_log_levels(&self, config: &Config) -> Result<(), ConfigError> {
        self.levels.lock().take().map_or(Ok(()), |levels| levels.follow(config))
    }

    /// Gives the SDK these settings, and makes your `tracing` spans of level `INFO` and above part
    /// of the trace.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        TraceLayer::filtered(self.tracer.clone(), self.amended.clone())
    }

    /// Writes each event as one line with `[app,traceId,spanId]`, or as JSON with those fields. When one of
    /// Muster's own lines repeats, the first few are written, and later one that says how many more there were.
    pub fn logs<S, W>(&self, writer: W) -> impl Layer<S> + use<S, W>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
        W: for<'a> MakeWriter<'a> + 'static,
    {
        let lines = self.lines.clone();
        tracing_subscriber::fmt::layer().with_ansi(false).with_writer(writer).event_format(lines)
    }

    /// Sends the spans that are still queued, waiting at most 5 s for each collector. Later spans are dropped.
    pub async fn shutdown(&self) {
        self.lines.repeats.sum_up();
        if let Some(sink) = self.amended.get().unwrap_or(&self.tracer).sink.clone() {
            // It fails only if the runtime is already gone, and the spans with it.
            let _ = tokio::task::spawn_blocking(move || sink.shutdown()).await;
        }
    }
}
