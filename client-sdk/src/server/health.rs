//! Tracks whether a process is ready for traffic, and answers the HTTP and gRPC health checks with that.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{StreamExt, stream::BoxStream};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;
use tonic::{Request, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

use super::GrpcService;

/// Whether a process should get traffic: it should while none of its named parts has a problem and it is not stopping.
#[derive(Clone, Debug, Default)]
pub struct Health(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    problems: BTreeMap<String, String>,
    stopping: bool,
}

impl State {
    fn is_ready(&self) -> bool {
        self.problems.is_empty() && !self.stopping
    }
}

impl Health {
    /// Records whether `part` works, and logs a change.
    pub fn report(&self, part: &str, outcome: Result<(), String>) {
        self.0.send_if_modified(|state| match outcome {
            Ok(()) => {
                state.problems.remove(part).inspect(|_| tracing::info!(part, "ready")).is_some()
            }
            Err(problem) => {
                if state.problems.get(part) != Some(&problem) {
                    tracing::warn!(part, problem, "not ready");
                }
                state.problems.insert(part.to_owned(), problem).is_none()
            }
        });
    }

    /// Records that `part` does not work yet, which is no cause for a warning. A [`report`](Self::report) ends that.
    pub fn starting(&self, part: &str, awaited: &str) {
        tracing::info!(part, awaited, "starting");
        self.0.send_modify(|state| {
            _ = state.problems.insert(part.into(), format!("waiting for {awaited}"))
        });
    }

    /// Fails readiness for good.
    pub fn stop(&self) {
        self.0.send_modify(|state| state.stopping = true);
    }

    /// Whether the process should get traffic.
    pub fn is_ready(&self) -> bool {
        self.0.borrow().is_ready()
    }

    /// The parts that do not work, and why.
    pub fn problems(&self) -> BTreeMap<String, String> {
        self.0.borrow().problems.clone()
    }

    /// The answer to `/actuator/health`, in Spring's form. `components` are shown as they are, if there are any.
    pub fn response(&self, components: Option<Value>) -> Response {
        let (code, status) = match &*self.0.borrow() {
            State { stopping: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "OUT_OF_SERVICE"),
            state if state.is_ready() => (StatusCode::OK, "UP"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "DOWN"),
        };
        let mut body = json!({ "status": status });
        if let Some(components) = components {
            body["components"] = components;
        }
        (code, Json(body)).into_response()
    }

    /// `/actuator/health/liveness` and `/actuator/health/readiness`, which show no detail.
    pub fn probes(&self) -> Router {
        let health = self.clone();
        Router::new()
            .route("/actuator/health/liveness", get(async || Json(json!({ "status": "UP" }))))
            .route("/actuator/health/readiness", get(async move || health.response(None)))
    }

    /// The standard gRPC health service, for the whole process and for each of `services`.
    pub fn grpc(&self, services: Vec<&'static str>) -> impl GrpcService + use<> {
        health_server::HealthServer::new(GrpcHealth { health: self.clone(), services })
    }
}

struct GrpcHealth {
    health: Health,
    services: Vec<&'static str>,
}

impl GrpcHealth {
    fn knows(&self, request: &Request<HealthCheckRequest>) -> bool {
        let service = request.get_ref().service.as_str();
        service.is_empty() || self.services.contains(&service)
    }
}

fn serving_status(known: bool, ready: bool) -> HealthCheckResponse {
    let status = match (known, ready) {
        (false, _) => ServingStatus::ServiceUnknown,
        (true, true) => ServingStatus::Serving,
        (true, false) => ServingStatus::NotServing,
    };
    HealthCheckResponse { status: status.into() }
}

#[tonic::async_trait]
impl health_server::Health for GrpcHealth {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<HealthCheckResponse>, Status> {
        if !self.knows(&request) {
            return Err(Status::not_found("no such service"));
        }
        Ok(serving_status(true, self.health.is_ready()).into())
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    /// Ends after reporting a stop, so that a watcher does not delay the shutdown.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let known = self.knows(&request);
        let reports = futures_util::stream::unfold(
            (self.health.0.subscribe(), None),
            move |(mut states, last)| async move {
                let ready = states
                    .wait_for(|state| state.stopping || Some(state.is_ready()) != last)
                    .await
                    .ok()?
                    .is_ready();
                (Some(ready) != last)
                    .then(|| (Ok(serving_status(known, ready)), (states, Some(ready))))
            },
        );
        Ok(reports.boxed().into())
    }
}

impl crate::registration::Lease {
    /// Reports the instance as up while `health` is ready, and as down while it is not. It never completes.
    pub async fn follow(&self, health: &Health) -> std::convert::Infallible {
        use crate::discovery::Status::{Down, Up};
        let mut states = health.0.subscribe();
        loop {
            self.set_status(if states.borrow_and_update().problems.is_empty() { Up } else { Down });
            states.changed().await.expect("`health` is the sender");
        }
    }
}
