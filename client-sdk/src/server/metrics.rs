//! Counts and times a server's requests, and serves the metrics to Prometheus.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{Router, response::Response, routing::get};
use http::header::CONTENT_TYPE;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tonic::Code;

use crate::{
    status::{code_in, is_server_fault},
    telemetry::Stderr,
};

const PROTOCOLS: [&str; 2] = ["http", "grpc"];
const OUTCOMES: [&str; 3] = ["ok", "client_error", "server_error"];

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Counts and times the requests that a server answers. The labels are fixed, so no caller can add series.
#[derive(Debug)]
pub struct RequestMetrics {
    counts: [[Counter; OUTCOMES.len()]; PROTOCOLS.len()],
    durations: [Histogram; PROTOCOLS.len()],
}

impl RequestMetrics {
    /// Adds `muster_requests_total` and `muster_request_duration_seconds` to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let counts = Family::<Labels<2>, Counter>::default();
        let durations = Family::<Labels<1>, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.000_1, 4.0, 10))
        });
        let metrics = Self {
            counts: PROTOCOLS.map(|protocol| {
                OUTCOMES.map(|outcome| {
                    counts.get_or_create_owned(&[("protocol", protocol), ("outcome", outcome)])
                })
            }),
            durations: PROTOCOLS
                .map(|protocol| durations.get_or_create_owned(&[("protocol", protocol)])),
        };
        registry.register("muster_requests", "Requests answered", counts);
        registry.register_with_unit(
            "muster_request_duration",
            "Time to the head of the response",
            Unit::Seconds,
            durations,
        );
        metrics
    }

    /// Records one answer, by its head. A gRPC stream that fails later still counts as `ok`.
    pub fn record<B>(&self, grpc: bool, response: &Response<B>, elapsed: Duration) {
        let outcome = match grpc.then(|| code_in(response.headers())).flatten() {
            Some(Code::Ok) => 0,
            Some(code) if is_server_fault(code) => 2,
            Some(_) => 1,
            None if response.status().is_server_error() => 2,
            None => usize::from(response.status().is_client_error()),
        };
        self.counts[usize::from(grpc)][outcome].inc();
        self.durations[usize::from(grpc)].observe(elapsed.as_secs_f64());
    }
}

/// Serves `registry` to Prometheus at `/metrics` and `/actuator/prometheus`, with the process's `muster_tasks` and
/// `muster_log_lines_lost_total`.
pub fn metrics_routes(mut registry: Registry) -> Router {
    let tasks: Gauge = Gauge::default();
    registry.register("muster_tasks", "Tasks that are alive", tasks.clone());
    let lost: Counter = Counter::default();
    registry.register(
        "muster_log_lines_lost",
        "Lines that standard error did not take",
        lost.clone(),
    );
    let registry = Arc::new(registry);
    let scrape = get(async move || {
        tasks.set(muster_net::cores::alive_tasks() as i64);
        lost.inner().fetch_max(Stderr::lost_lines(), Relaxed);
        let mut body = String::new();
        text::encode(&mut body, &registry).map_err(|_| http::StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, http::StatusCode>((
            [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            body,
        ))
    });
    Router::new().route("/metrics", scrape.clone()).route("/actuator/prometheus", scrape)
}
