mod calls;
mod headers;
mod logs;
mod spans;
mod spring;

use std::{io, sync::Arc};

use http::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::prelude::*;

use super::{Span, Telemetry, TelemetryError};
use crate::context::{
    Context,
    trace::{Role, Sink, span::Record},
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPAN: &str = "00f067aa0ba902b7";

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn telemetry(variables: Pairs<'_>) -> Result<Telemetry, TelemetryError> {
    let lookup = |wanted: &str| {
        variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
    };
    Telemetry::from_variables("orders", lookup)
}

/// A telemetry that is installed on this thread, with what it has logged and exported.
struct Installed {
    telemetry: Telemetry,
    output: Arc<Output>,
    _guard: DefaultGuard,
}

#[derive(Debug, Default)]
struct Output {
    log: Mutex<Vec<u8>>,
    spans: Mutex<Vec<Record>>,
}

impl Installed {
    fn new(variables: Pairs<'_>) -> Self {
        let (mut telemetry, output) = (telemetry(variables).unwrap(), Arc::new(Output::default()));
        telemetry.tracer.sink = Some(output.clone());
        let subscriber = tracing_subscriber::registry()
            .with(telemetry.layer())
            .with(telemetry.logs(output.clone()));
        Self { telemetry, output, _guard: tracing::subscriber::set_default(subscriber) }
    }

    fn lines(&self) -> Vec<String> {
        str::from_utf8(&self.output.log.lock()).unwrap().lines().map(str::to_owned).collect()
    }

    fn spans(&self) -> Vec<Record> {
        std::mem::take(&mut self.output.spans.lock())
    }
}

impl Sink for Output {
    fn export(&self, record: Record) {
        self.spans.lock().push(record);
    }

    fn shutdown(&self) {}
}

impl io::Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.log.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn header_map(headers: Pairs<'_>) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// The context of a request with these headers.
fn receive(headers: &HeaderMap) -> Context {
    Span::server(&Method::GET, &Uri::from_static("/orders"), headers, Role::Service)
        .enter(Context::default())
}

/// The headers of a call made in `context`.
fn send(context: &Context) -> HeaderMap {
    let mut headers = HeaderMap::new();
    Span::call(context, || "stock".to_owned()).attempt().write_headers(&mut headers);
    headers
}

#[test]
fn a_bad_variable_is_named() {
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317");
    for variables in [
        &[("MUSTER_LOG_FORMAT", "xml")][..],
        &[("OTEL_PROPAGATORS", "b3,jaeger")],
        &[("OTEL_TRACES_SAMPLER", "sometimes")],
        &[("OTEL_TRACES_SAMPLER_ARG", "10%"), ("OTEL_TRACES_SAMPLER", "traceidratio")],
        &[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"), endpoint],
        &[("OTEL_TRACES_EXPORTER", "jaeger"), endpoint],
        &[
            ("OTEL_EXPORTER_OTLP_HEADERS", "hunter2"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
            endpoint,
        ],
        &[("OTEL_EXPORTER_OTLP_ENDPOINT", "http://user:hunter2@127.0.0.1:4317")],
        // There is no runtime here.
        &[endpoint],
    ] {
        let message = telemetry(variables).unwrap_err().to_string();
        assert!(message.starts_with(variables[0].0) && !message.contains("hunter2"), "{message}");
    }
    for off in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        assert!(
            telemetry(&[endpoint, off, ("OTEL_PROPAGATORS", " ")]).unwrap().tracer.sink.is_none()
        );
    }
}
