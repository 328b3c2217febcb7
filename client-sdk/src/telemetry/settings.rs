//! Reads OpenTelemetry's environment variables, so that a service is set up as any other that is traced.

use std::{fmt::Display, path::PathBuf, sync::Arc, time::Duration};

use muster_net::ClientTls;
use percent_encoding::percent_decode_str;
use tracing_subscriber::filter::Targets;

use super::{
    Telemetry,
    collector::{self, Collector, Protocol},
    logs::Lines,
};
use crate::context::trace::{Formats, Sampler, Sink, Tracer};

/// OpenTelemetry's default.
const DEFAULT_ZIPKIN: &str = "http://localhost:9411/api/v2/spans";
const FORMATS: &str = "a list of tracecontext, baggage, b3 and b3multi, or none";
const SAMPLERS: &str = "always_on, always_off or traceidratio, alone or after parentbased_";

/// A variable or key for [`Telemetry`] cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct TelemetryError {
    variable: &'static str,
    problem: String,
}

impl TelemetryError {
    pub(super) fn new(variable: &'static str, problem: impl Display) -> Self {
        Self { variable, problem: problem.to_string() }
    }
}

/// What the variables have settled, so that Spring's keys may not change it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settled {
    pub(super) name: bool,
    pub(super) export: bool,
    pub(super) formats: bool,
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

    fn error(&self, problem: impl Display) -> TelemetryError {
        TelemetryError::new(self.name, problem)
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
    let is_off = Variable::first(lookup, &["OTEL_SDK_DISABLED"]).is_some_and(|it| it.is("true"))
        || Variable::first(lookup, &["OTEL_TRACES_EXPORTER"]).is_some_and(|it| it.is("none"));
    let (formats, sampler) = (formats(lookup)?, sampler(lookup)?);
    let sink = if is_off { None } else { sink(&app, lookup)? };
    let settled = Settled {
        name: name.is_some(),
        export: is_off || sink.is_some(),
        formats: formats.is_some(),
    };
    let formats = formats.unwrap_or(Formats::DEFAULT);
    let tracer = Tracer { formats, sampler, sink, ..Tracer::DEFAULT };
    let log_levels = match Variable::first(lookup, &["RUST_LOG"]) {
        Some(levels) => levels
            .value
            .parse()
            .map_err(|_| levels.expected("levels such as info,orders::db=debug"))?,
        None => Targets::new().with_default(tracing::Level::INFO),
    };
    let lines = Lines { app, is_json, repeats: Default::default() };
    Ok(Telemetry {
        lines,
        log_levels,
        tracer,
        settled,
        amended: Arc::default(),
        levels: Arc::default(),
    })
}

fn formats(lookup: Lookup<'_>) -> Result<Option<Formats>, TelemetryError> {
    let Some(list) = Variable::first(lookup, &["OTEL_PROPAGATORS"]) else {
        return Ok(None);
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
    Ok(Some(formats))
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
    let otlp_endpoint = get(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]);
    let (cause, collector) = match (get(&["OTEL_TRACES_EXPORTER"]), otlp_endpoint) {
        (Some(exporter), _) if exporter.is("zipkin") => {
            let endpoint = get(&["OTEL_EXPORTER_ZIPKIN_ENDPOINT"]);
            let endpoint =
                endpoint.unwrap_or(Variable { value: DEFAULT_ZIPKIN.into(), ..exporter });
            let collector = Collector::new(Protocol::Zipkin, &endpoint.value);
            let collector = collector.map_err(|error| endpoint.error(error))?;
            (endpoint, collector)
        }
        (_, None) => return Ok(None),
        (Some(exporter), _) if !exporter.is("otlp") => {
            return Err(exporter.expected("otlp, zipkin or none"));
        }
        (_, Some(endpoint)) => {
            let collector = otlp(&endpoint, lookup)?;
            (endpoint, collector)
        }
    };
    let started = collector::start(app, &[collector], tls(&cause, lookup)?);
    started.map(Some).map_err(|error| cause.error(error))
}

fn otlp(endpoint: &Variable, lookup: Lookup<'_>) -> Result<Collector, TelemetryError> {
    let get = |names| Variable::first(lookup, names);
    let protocol = match get(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"])
    {
        Some(protocol) if protocol.is("http/protobuf") => Protocol::OtlpHttp,
        Some(protocol) if !protocol.is("grpc") => {
            return Err(protocol.expected("grpc or http/protobuf"));
        }
        _ => Protocol::OtlpGrpc,
    };
    // OTLP takes an endpoint without a scheme to be secure, unless told otherwise.
    let insecure = get(&["OTEL_EXPORTER_OTLP_TRACES_INSECURE", "OTEL_EXPORTER_OTLP_INSECURE"]);
    let as_written = endpoint.value.contains("://") || insecure.is_some_and(|it| it.is("true"));
    let scheme = if as_written { "" } else { "https://" };
    // The endpoint that all signals share is a base, and the one for traces is whole.
    let is_base = protocol == Protocol::OtlpHttp && endpoint.name == "OTEL_EXPORTER_OTLP_ENDPOINT";
    let path = if is_base { "/v1/traces" } else { "" };
    let url = format!("{scheme}{}{path}", endpoint.value.trim_end_matches('/'));
    let mut collector = Collector::new(protocol, &url).map_err(|error| endpoint.error(error))?;
    if protocol == Protocol::OtlpGrpc {
        // That exporter reads the headers and the timeout itself.
        return Ok(collector);
    }
    if let Some(headers) = get(&["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"])
    {
        for header in headers.value.split(',').filter(|header| !header.trim().is_empty()) {
            let (name, value) =
                header.split_once('=').ok_or_else(|| headers.error("expected NAME=VALUE pairs"))?;
            let value = Vec::from_iter(percent_decode_str(value));
            collector.add_header(name, &value).map_err(|error| headers.error(error))?;
        }
    }
    if let Some(limit) = get(&["OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"]) {
        let millis = limit.value.parse().map_err(|_| limit.expected("milliseconds"))?;
        collector.timeout = Duration::from_millis(millis);
    }
    Ok(collector)
}

fn tls(endpoint: &Variable, lookup: Lookup<'_>) -> Result<ClientTls, TelemetryError> {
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
    ClientTls::new(roots.as_deref(), chain.as_deref().zip(key.as_deref()))
        .map_err(|error| endpoint.error(error))
}
