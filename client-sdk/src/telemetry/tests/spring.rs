use muster_properties::{Charset, Environment, File, Format, Layer};

use super::*;
use crate::telemetry::SpringTracing;

fn read(yaml: &str) -> Result<SpringTracing, TelemetryError> {
    let file = File::parse(yaml.as_bytes(), Format::Yaml, Charset::Utf8).unwrap();
    let keys = Environment::new(file.documents().map(|keys| Layer::new("a.yml", keys.clone())));
    SpringTracing::read(&keys.reader())
}

#[test]
fn each_spring_releases_keys_name_their_collector() {
    let zipkin = "Zipkin http://z:9411/api/v2/spans";
    for (yaml, expected) in [
        ("spring.zipkin.baseUrl: http://z:9411/", zipkin),
        ("management.zipkin.tracing.endpoint: http://z:9411/api/v2/spans", zipkin),
        ("management.tracing.export.zipkin.endpoint: http://z:9411/api/v2/spans", zipkin),
        ("management.otlp.tracing.endpoint: http://c:1/v1/traces", "OtlpHttp http://c:1/v1/traces"),
        (
            "management.opentelemetry.tracing.export.otlp: {endpoint: 'http://c:1', transport: grpc}",
            "OtlpGrpc http://c:1",
        ),
        ("spring.zipkin: {base-url: 'http://z', enabled: false}", ""),
        ("management: {tracing.enabled: false, otlp.tracing.endpoint: '${UNSET}'}", ""),
        ("management.tracing.sampling.probability: 1", ""),
    ] {
        let collectors = read(yaml).unwrap().collectors;
        let shown = collectors.iter().map(|it| format!("{:?} {}", it.protocol, it.url));
        assert_eq!(shown.collect::<String>(), expected, "{yaml}");
    }
}

#[test]
fn a_bad_key_is_named_and_not_quoted() {
    for (yaml, key) in [
        ("spring.sleuth.sampler.probability: 10", "spring.sleuth.sampler.probability"),
        ("spring.zipkin.base-url: 'ftp://a:hunter2@z'", "spring.zipkin.base-url"),
        ("management.otlp.tracing: {endpoint: c, transport: hunter2}", "otlp.tracing.transport"),
        (
            "management.otlp.tracing: {endpoint: c, headers.a: \"\\0hunter2\"}",
            "management.otlp.tracing",
        ),
    ] {
        let message = read(yaml).unwrap_err().to_string();
        assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn variables_outrank_the_keys() {
    let keys = read("management.tracing.propagation.type: B3_MULTI").unwrap();
    for (variables, is_written) in [(&[][..], true), (&[("OTEL_PROPAGATORS", "b3")], false)] {
        let installed = Installed::new(variables);
        installed.telemetry.apply(&keys, Default::default()).unwrap();
        assert_eq!(send(&receive(&HeaderMap::new())).contains_key("x-b3-traceid"), is_written);
    }
    // Starting an export would fail here, where there is no runtime.
    let keys = read("spring.zipkin.base-url: http://127.0.0.1:1").unwrap();
    assert!(telemetry(&[]).unwrap().apply(&keys, Default::default()).is_err());
    let off = telemetry(&[("OTEL_TRACES_EXPORTER", "none")]).unwrap();
    off.apply(&keys, Default::default()).unwrap();
}
