//! The keys with which Spring Boot 2, 3 and 4 say where spans go.

use std::{collections::BTreeMap, time::Duration};

use muster_properties::{BindError, Reader};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    TelemetryError,
    collector::{Collector, Protocol},
};

// In each list the newest key comes first, and wins.
const SWITCHES: [&str; 3] =
    ["management.tracing.export.enabled", "management.tracing.enabled", "spring.sleuth.enabled"];
const OTLP: [&str; 2] = ["management.opentelemetry.tracing.export.otlp", "management.otlp.tracing"];
const OTLP_SWITCHES: [&str; 2] =
    ["management.tracing.export.otlp.enabled", "management.otlp.tracing.export.enabled"];
const ZIPKIN: [&str; 2] =
    ["management.tracing.export.zipkin.endpoint", "management.zipkin.tracing.endpoint"];
const ZIPKIN_SWITCHES: [&str; 3] = [
    "management.tracing.export.zipkin.enabled",
    "management.zipkin.tracing.export.enabled",
    "spring.zipkin.enabled",
];
const SLEUTH_ZIPKIN: &str = "spring.zipkin.base-url";
const PROBABILITY: [&str; 2] =
    ["management.tracing.sampling.probability", "spring.sleuth.sampler.probability"];
const PRODUCED: [&str; 2] =
    ["management.tracing.propagation.type", "management.tracing.propagation.produce"];
/// Spring Boot's default.
const DEFAULT_PROBABILITY: f64 = 0.1;

/// What Spring's `management.*`, `spring.zipkin.*` and `spring.sleuth.*` keys say about traces, for
/// [`Telemetry::apply`](super::Telemetry::apply).
#[derive(Clone, Debug, Default)]
pub struct SpringTracing {
    pub(super) service: Option<String>,
    pub(super) collectors: Vec<Collector>,
    pub(super) probability: f64,
    pub(super) writes_b3_multi: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Otlp {
    endpoint: Option<String>,
    transport: Option<Transport>,
    headers: BTreeMap<String, String>,
    timeout: Option<Duration>,
}

#[derive(Deserialize)]
enum Transport {
    Http,
    Grpc,
}

impl SpringTracing {
    /// Reads the keys, and contacts nothing. Unlike Spring, it assumes no collector that they do not name.
    pub fn read(reader: &Reader<'_>) -> Result<Self, TelemetryError> {
        let by_default = first(reader, &SWITCHES)?.is_none_or(|(_, is_on)| is_on);
        let is_on = |switches: &[&'static str]| {
            first(reader, switches).map(|switch| switch.map_or(by_default, |(_, is_on)| is_on))
        };
        let mut collectors = Vec::new();
        if is_on(&OTLP_SWITCHES)? {
            collectors.extend(otlp(reader)?);
        }
        if is_on(&ZIPKIN_SWITCHES)? {
            collectors.extend(zipkin(reader)?);
        }
        let probability = match first(reader, &PROBABILITY)? {
            None => DEFAULT_PROBABILITY,
            Some((_, probability @ 0.0..=1.0)) => probability,
            Some((key, _)) => {
                return Err(TelemetryError::new(key, "expected a number from 0 to 1"));
            }
        };
        let produced = first::<Vec<String>>(reader, &PRODUCED)?.unwrap_or_default().1;
        let is_b3_multi = |name: &String| name.replace('-', "_").eq_ignore_ascii_case("b3_multi");
        Ok(Self {
            service: first(reader, &["spring.application.name"])?.map(|(_, name)| name),
            collectors,
            probability,
            writes_b3_multi: produced.iter().any(is_b3_multi),
        })
    }

    /// Whether the keys name a collector.
    pub fn exports(&self) -> bool {
        !self.collectors.is_empty()
    }
}

fn otlp(reader: &Reader<'_>) -> Result<Option<Collector>, TelemetryError> {
    for prefix in OTLP {
        let Some((_, keys)) = first::<Otlp>(reader, &[prefix])? else { continue };
        let Some(endpoint) = keys.endpoint else { continue };
        let protocol = match keys.transport {
            Some(Transport::Grpc) => Protocol::OtlpGrpc,
            Some(Transport::Http) | None => Protocol::OtlpHttp,
        };
        let mut collector = Collector::new(protocol, &endpoint)
            .map_err(|error| TelemetryError::new(prefix, error))?;
        for (name, value) in keys.headers {
            let added = collector.add_header(&name, value.as_bytes());
            added.map_err(|error| TelemetryError::new(prefix, error))?;
        }
        collector.timeout = keys.timeout.unwrap_or(collector.timeout);
        return Ok(Some(collector));
    }
    Ok(None)
}

fn zipkin(reader: &Reader<'_>) -> Result<Option<Collector>, TelemetryError> {
    let found = match first(reader, &ZIPKIN)? {
        None => first::<String>(reader, &[SLEUTH_ZIPKIN])?
            .map(|(key, base)| (key, format!("{}/api/v2/spans", base.trim_end_matches('/')))),
        found => found,
    };
    let collector = |(key, url): (_, String)| {
        Collector::new(Protocol::Zipkin, &url).map_err(|error| TelemetryError::new(key, error))
    };
    found.map(collector).transpose()
}

/// The first of `keys` that has a value, with that value.
fn first<T: DeserializeOwned>(
    reader: &Reader<'_>,
    keys: &[&'static str],
) -> Result<Option<(&'static str, T)>, TelemetryError> {
    for &key in keys {
        let failed = |error: BindError| TelemetryError::new("Spring's keys for tracing", error);
        if let Some(value) = reader.get(key).map_err(failed)? {
            return Ok(Some((key, value)));
        }
    }
    Ok(None)
}
