//! OpenTelemetry's OTLP/gRPC exporter, on connections of our own.

use hyper_util::rt::TokioIo;
use muster_net::{Alpn, Dialer};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use tonic::{metadata::MetadataMap, transport::Endpoint};
use tower::{BoxError, service_fn};

use crate::telemetry::collector::Collector;

pub(super) fn exporter(collector: &Collector, dialer: Dialer) -> Result<SpanExporter, BoxError> {
    let address = collector.url.address().clone();
    // The dialer does any TLS, so tonic is told of none.
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?.timeout(collector.timeout);
    let channel = endpoint.connect_with_connector_lazy(service_fn(move |_| {
        let (dialer, address) = (dialer.clone(), address.clone());
        async move {
            let connection = dialer.dial(&address, Alpn::Http2, Dialer::DEFAULT_TIMEOUT).await;
            connection.map(|connection| TokioIo::new(connection.io))
        }
    }));
    let metadata = MetadataMap::from_headers(collector.headers.clone());
    Ok(SpanExporter::builder()
        .with_tonic()
        .with_channel(channel)
        .with_metadata(metadata)
        .build()?)
}
