//! A place to send spans to, whether variables or Spring's keys named it.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use muster_net::{ClientTls, ServerUrl};
use tower::BoxError;

use crate::context::trace::Sink;

/// OTLP's default for one export.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    OtlpGrpc,
    OtlpHttp,
    Zipkin,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "otlp"), allow(dead_code, reason = "only an exporter reads it"))]
pub(super) struct Collector {
    pub(super) protocol: Protocol,
    /// Over HTTP, its path is the one that spans are posted to.
    pub(super) url: ServerUrl,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
}

impl Collector {
    pub(super) fn new(protocol: Protocol, url: &str) -> Result<Self, BoxError> {
        let url: ServerUrl = url.parse()?;
        if protocol == Protocol::OtlpGrpc && url.credentials().is_some() {
            return Err("put credentials in the exporter's headers, not in the URL".into());
        }
        Ok(Self { protocol, url, headers: HeaderMap::new(), timeout: DEFAULT_TIMEOUT })
    }

    /// The error quotes nothing, since a header here is usually a secret.
    pub(super) fn add_header(&mut self, name: &str, value: &[u8]) -> Result<(), &'static str> {
        let (Ok(name), Ok(mut value)) =
            (name.trim().parse::<HeaderName>(), HeaderValue::from_bytes(value.trim_ascii()))
        else {
            return Err("a header's name or value is not valid");
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }
}

/// Starts to export the spans of `service` to each of `collectors`.
#[cfg(feature = "otlp")]
pub(super) fn start(
    service: &str,
    collectors: &[Collector],
    tls: ClientTls,
) -> Result<Arc<dyn Sink>, BoxError> {
    Ok(Arc::new(super::export::Export::start(service, collectors, tls)?))
}

#[cfg(not(feature = "otlp"))]
pub(super) fn start(_: &str, _: &[Collector], _: ClientTls) -> Result<Arc<dyn Sink>, BoxError> {
    Err("build muster-sdk with its `otlp` feature, or set OTEL_TRACES_EXPORTER=none".into())
}
