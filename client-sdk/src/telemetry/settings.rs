//! Reads OpenTelemetry's environment variables, so that a service is set up as any other that is traced.

use std::sync::Arc;

use tracing_subscriber::filter::Targets;

use super::{Telemetry, logs::Lines};
use crate::context::trace::{Formats, Sampler, Sink, Tracer};

const FORMATS: &str = "a list of tracecontext, baggage, b3 and b3multi, or none";
const SAMPLERS: &str = "always_on, always_off or traceidratio, alone or after parentbased_";

/// A variable for [`Telemetry`] cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct TelemetryError {
    variable: &'static str,
    problem: String,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A variable that is set and not blank.
struct Variable {
    name: &'static str,
    value: String,
}

impl Variable {
    fn first(lookup: Lookup<'_>, names: &[&'static str]) -> Option<Self> {
        names.iter().find_map(|&name| {
            let value = lookup(name)?.trim().to_owned();
            (!value.is_empty()).then_some(Self { name, value })
        })
    }

    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn error(&self, problem: impl Into<String>) -> TelemetryError {
        TelemetryError { variable: self.name, problem: problem.into() }
    }

    fn expected(&self, choices: &str) -> TelemetryError {
        self.error(format!("expected {choices}, not {:?}", self.value))
    }
}

pub(super) fn read(app: &str, lookup: Lookup<'_>) -> Result<Telemetry, TelemetryError> {
    let name = Variable::first(lookup, &["OTEL_SERVICE_NAME"]);
    let app: Arc<str> = name.as_ref().map_or(app, |name| &name.value).into();
    let is_json = match Variable::first(lookup, &["MUSTER_LOG_FORMAT"]) {
        Some(format) if format.is("json") => true,
        Some(format) if !format.is("text") => return Err(format.expected("text or json")),
        _ => false,
    };
    let tracer =
        Tracer { formats: formats(lookup)?, sampler: sampler(lookup)?, sink: sink(&app, lookup)? };
    let log_levels = match Variable::first(lookup, &["RUST_LOG"]) {
        Some(levels) => levels
            .value
            .parse()
            .map_err(|_| levels.expected("levels such as info,orders::db=debug"))?,
        None => Targets::new().with_default(tracing::Level::INFO),
    };
    let lines = Lines { app, is_json, repeats: Default::default() };
    Ok(Telemetry { lines, log_levels, tracer, levels: Arc::default() })
}

fn formats(lookup: Lookup<'_>) -> Result<Formats, TelemetryError> {
    let Some(list) = Variable::first(lookup, &["OTEL_PROPAGATORS"]) else {
        return Ok(Formats::DEFAULT);
    };
    let mut formats = Formats::default();
    for name in list.value.to_ascii_lowercase().split(',') {
        match name.trim() {
            "tracecontext" => formats.w3c = true,
            "baggage" => formats.baggage = true,
            "b3" => formats.b3_single = true,
            "b3multi" => formats.b3_multi = true,
            "none" | "" => {}
            _ => return Err(list.expected(FORMATS)),
        }
    }
    Ok(formats)
}

fn sampler(lookup: Lookup<'_>) -> Result<Option<Sampler>, TelemetryError> {
    let Some(sampler) = Variable::first(lookup, &["OTEL_TRACES_SAMPLER"]) else {
        return Ok(None);
    };
    let name = sampler.value.to_ascii_lowercase();
    let root = name.strip_prefix("parentbased_");
    let ratio = match (root.unwrap_or(&name), Variable::first(lookup, &["OTEL_TRACES_SAMPLER_ARG"]))
    {
        ("always_on", _) | ("traceidratio", None) => 1.0,
        ("always_off", _) => 0.0,
        ("traceidratio", Some(ratio)) => (ratio.value.parse().ok())
            .filter(|ratio| (0.0..=1.0).contains(ratio))
            .ok_or_else(|| ratio.expected("a number from 0 to 1"))?,
        _ => return Err(sampler.expected(SAMPLERS)),
    };
    Ok(Some(Sampler { ratio, follows_caller: root.is_some() }))
}

fn sink(app: &str, lookup: Lookup<'_>) -> Result<Option<Arc<dyn Sink>>, TelemetryError> {
    let get = |names| Variable::first(lookup, names);
    let exporter = get(&["OTEL_TRACES_EXPORTER"]);
    let off = get(&["OTEL_SDK_DISABLED"]).is_some_and(|disabled| disabled.is("true"))
        || exporter.as_ref().is_some_and(|exporter| exporter.is("none"));
    let endpoint = get(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]);
    let Some(endpoint) = endpoint.filter(|_| !off) else { return Ok(None) };
    if let Some(exporter) = exporter.filter(|exporter| !exporter.is("otlp")) {
        return Err(exporter.expected("otlp or none"));
    }
    let protocol = get(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
    if let Some(protocol) = protocol.filter(|protocol| !protocol.is("grpc")) {
        return Err(protocol.expected("grpc, which collectors serve on port 4317"));
    }
    exporter_to(app, &endpoint, lookup).map(Some)
}

#[cfg(feature = "otlp")]
fn exporter_to(
    app: &str,
    endpoint: &Variable,
    lookup: Lookup<'_>,
) -> Result<Arc<dyn Sink>, TelemetryError> {
    use std::path::PathBuf;

    use muster_net::{ClientTls, ServerUrl};

    // OTLP takes an endpoint without a scheme to be secure, unless told otherwise.
    let insecure = Variable::first(
        lookup,
        &["OTEL_EXPORTER_OTLP_TRACES_INSECURE", "OTEL_EXPORTER_OTLP_INSECURE"],
    );
    let as_written =
        endpoint.value.contains("://") || insecure.is_some_and(|insecure| insecure.is("true"));
    let url = format!("{}{}", if as_written { "" } else { "https://" }, endpoint.value);
    let url = url.parse::<ServerUrl>().map_err(|error| endpoint.error(error.to_string()))?;
    if url.credentials().is_some() {
        return Err(endpoint.error("put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL"));
    }
    let file = |names| Variable::first(lookup, names).map(|file| PathBuf::from(file.value));
    let roots = file(&["OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE"]);
    let chain = file(&[
        "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE",
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
    ]);
    let key = file(&["OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "OTEL_EXPORTER_OTLP_CLIENT_KEY"]);
    if chain.is_some() != key.is_some() {
        return Err(endpoint
            .error("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY, or neither"));
    }
    let tls = ClientTls::new(roots.as_deref(), chain.as_deref().zip(key.as_deref()))
        .map_err(|error| endpoint.error(error.to_string()))?;
    let sink = super::otlp::Otlp::start(app, url.address().clone(), tls);
    Ok(Arc::new(sink.map_err(|error| endpoint.error(error.to_string()))?))
}

#[cfg(not(feature = "otlp"))]
fn exporter_to(
    _: &str,
    endpoint: &Variable,
    _: Lookup<'_>,
) -> Result<Arc<dyn Sink>, TelemetryError> {
    Err(endpoint
        .error("build muster-sdk with its `otlp` feature, or set OTEL_TRACES_EXPORTER=none"))
}
