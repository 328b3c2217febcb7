//! What Spring's actuator gives a service: health, metrics, the Hystrix stream and refresh.

use axum::{
    Json, Router,
    body::Body,
    routing::{get, post},
};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{Health, metrics_routes};
use crate::{Muster, breaker::hystrix};

/// The paths that [`routes`] may serve, apart from those under `/actuator/health`.
const PATHS: [&str; 4] =
    ["/metrics", "/actuator/prometheus", "/actuator/hystrix.stream", "/actuator/refresh"];

pub(super) fn is_health(path: &str) -> bool {
    matches!(path.strip_prefix("/actuator/health"), Some("" | "/liveness" | "/readiness"))
        || path.starts_with("/grpc.health.v1.Health/")
}

pub(super) fn is_endpoint(path: &str) -> bool {
    PATHS.contains(&path)
}

/// A check's error may name hosts or users, so it goes to the log and not to callers.
pub(super) fn health_routes(health: &Health) -> Router {
    let overall = health.clone();
    health.probes().route("/actuator/health", get(async move || overall.response(None)))
}

pub(super) fn routes(muster: &Muster, mut metrics: Registry, closing: CancellationToken) -> Router {
    let breakers = muster.breakers();
    metrics.register_collector(Box::new(breakers.clone()));
    let process = [(hystrix::PROCESS_HEADER, muster.reporter().process_id())];
    let hystrix_stream = async move || {
        let until_closing =
            |body: _| BodyExt::into_data_stream(body).take_until(closing.cancelled_owned());
        (process, breakers.hystrix_stream().map(|body| Body::from_stream(until_closing(body))))
    };
    let config = muster.config().clone();
    let refresh = async move || config.refresh().await.map(Json);
    metrics_routes(metrics)
        .route("/actuator/hystrix.stream", get(hystrix_stream))
        .route("/actuator/refresh", post(refresh))
}
