//! Spans that wait for export.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use muster_sdk::telemetry::Telemetry;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{requests::serve, trial::Sides};

/// A batch of 512 may be on its way besides.
const WAITING: Sides = Sides { within: 2048, past: 2048 + 512 + 1 };

application_limits! {
    waiting_for_export: collector(), WAITING, "were exported" => async |collector, count| {
        let (url, counter) = &**collector;
        let variables = |name: &str| (name == "OTEL_EXPORTER_OTLP_ENDPOINT").then(|| url.clone());
        let telemetry = Telemetry::from_variables("shop", variables)?;
        // The collector shares this thread, so it takes nothing until all are made.
        tracing::subscriber::with_default(telemetry.subscriber(), || {
            (0..count).for_each(|_| tracing::info_span!("work").in_scope(|| {}));
        });
        telemetry.shutdown().await;
        let exported = counter.0.swap(0, Relaxed);
        ensure!(exported == count, "{exported} were exported");
        Ok(())
    };
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

#[tonic::async_trait]
impl TraceService for Counter {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.get_ref().resource_spans.iter().flat_map(|it| &it.scope_spans);
        self.0.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Relaxed);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

async fn collector() -> Result<(String, Counter)> {
    let counter = Counter::default();
    let routes = Routes::new(TraceServiceServer::new(counter.clone())).into_axum_router();
    Ok((format!("http://127.0.0.1:{}", serve(routes).await?), counter))
}
