//! Posts each batch of spans over HTTP, as OTLP's protobuf or Zipkin's JSON.

use bytes::Bytes;
use http::{Request, header::CONTENT_TYPE};
use muster_net::{Dialer, HttpLink, cause::WithCauses};
use opentelemetry_proto::{
    tonic::collector::trace::v1::ExportTraceServiceRequest,
    transform::trace::tonic::group_spans_by_resource_and_scope,
};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};
use prost::Message;
use tokio::{runtime::Handle, time::timeout};
use tower::BoxError;

use super::zipkin;
use crate::telemetry::collector::{Collector, Protocol};

#[derive(Debug)]
pub(super) struct Post {
    pub(super) collector: Collector,
    pub(super) dialer: Dialer,
    pub(super) resource: Resource,
    /// Batches are exported from a thread that has no runtime of its own.
    pub(super) runtime: Handle,
}

impl Post {
    fn request(&self, batch: Vec<SpanData>) -> Result<Request<Bytes>, BoxError> {
        let (content_type, body) = if self.collector.protocol == Protocol::Zipkin {
            ("application/json", zipkin::encode(&batch, &self.resource)?)
        } else {
            let resource_spans = group_spans_by_resource_and_scope(batch, &(&self.resource).into());
            ("application/x-protobuf", ExportTraceServiceRequest { resource_spans }.encode_to_vec())
        };
        let path = Some(self.collector.url.path()).filter(|path| !path.is_empty());
        let request = Request::post(path.unwrap_or("/")).header(CONTENT_TYPE, content_type);
        let mut request = request.body(body.into())?;
        request.headers_mut().extend(self.collector.headers.clone());
        Ok(request)
    }

    async fn post(&self, batch: Vec<SpanData>) -> Result<(), BoxError> {
        let (request, limit) = (self.request(batch)?, self.collector.timeout);
        // Batches are seconds apart. A kept connection might be closing, and a POST is not repeated.
        let mut link = HttpLink::new(self.collector.url.clone(), self.dialer.clone());
        let posting = async move {
            let response = timeout(limit, link.send(request)).await;
            match response.map_err(|_| format!("no answer within {limit:?}"))??.status() {
                status if status.is_success() => Ok(()),
                status => Err(BoxError::from(format!("it answered {status}"))),
            }
        };
        self.runtime.spawn(posting).await?
    }
}

impl SpanExporter for Post {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.post(batch).await;
        outcome.map_err(|error| OTelSdkError::InternalFailure(WithCauses(&*error).to_string()))
    }
}
