//! The path of one request through an application's server: its own endpoints, or else the check of its caller, the limit,
//! the request's context, the application's layers and its routes.

use std::sync::Arc;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{Request, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use muster_net::{Peer, PeerIdentity, is_grpc};
use tonic::{Code, Status};
use tower::ServiceExt;

use super::{
    AllRoutes, Dispatch, RequestMetrics,
    endpoints::{self, Audience},
    measure::{Measurement, Measures},
    settings::Settings,
};
use crate::{
    bulkhead::{Bulkhead, Permit},
    config::Live,
    context::{Context, InboundLayer},
    meter::Meter,
};

pub(super) struct Handler {
    pub(super) application: AllRoutes,
    /// Health and the other endpoints, which are never shed, traced or counted: an overloaded service must still show it.
    pub(super) own: Dispatch,
    pub(super) audience: Audience,
    /// The endpoints, but for health, are served only on a port of their own.
    pub(super) has_management_port: bool,
    pub(super) settings: Live<Settings>,
    pub(super) limit: Bulkhead,
    /// What each request's context starts from.
    pub(super) context: Context,
    pub(super) metrics: RequestMetrics,
    pub(super) served: Meter,
    pub(super) measures: Arc<Measures>,
}

impl Handler {
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> Response {
        let path = request.uri().path();
        if endpoints::is_health(path) || !self.has_management_port && self.is_endpoint(path) {
            return Box::pin(self.manage(request, peer)).await;
        }
        let (grpc, mut request) = (is_grpc(request.headers()), request.map(Body::new));
        let mut measurement = Measurement::begin(&self.measures, grpc, &mut request);
        // The aggregator takes the time to the head, so that a long stream does not show as a slow call.
        let call = self.served.begin();
        // The permit ends with the head of the response, or long-lived streams would use up the limit while idle.
        let response = match self.admit(request.extensions().get()).await {
            Ok(_permit) => {
                let answering =
                    InboundLayer::new().enter(self.context.clone(), request, |request| {
                        let handling = self.application.clone().oneshot(request);
                        #[cfg(feature = "opentelemetry")]
                        return crate::context::trace::opentelemetry::continue_request(handling);
                        #[cfg(not(feature = "opentelemetry"))]
                        handling
                    });
                let Ok(response) = answering.await;
                response.map(Either::Left)
            }
            Err(refusal) => {
                measurement.was_refused = true;
                refuse(grpc, refusal).map(Either::Right)
            }
        };
        self.metrics.record(grpc, &response, measurement.elapsed());
        call.answered(&response);
        measurement.follow(response).map(Body::new)
    }

    /// Answers for health and the other endpoints, on either port.
    pub(super) async fn manage(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> Response {
        let path = request.uri().path();
        if self.is_endpoint(path) {
            if !self.audience.admits(peer.address.ip(), request.headers()) {
                let reason = "this path answers only a private address, with no proxy between";
                return (StatusCode::FORBIDDEN, reason).into_response();
            }
        } else if !endpoints::is_health(path) {
            return StatusCode::NOT_FOUND.into_response();
        }
        self.own.answer(request.map(Body::new)).await
    }

    fn is_endpoint(&self, path: &str) -> bool {
        self.audience != Audience::Nobody && endpoints::is_endpoint(path)
    }

    async fn admit(&self, caller: Option<&PeerIdentity>) -> Result<Permit, Status> {
        if !self.settings.with(|settings| settings.admits(caller)) {
            let names = caller.map(ToString::to_string).unwrap_or_default();
            let reason =
                format!("this service does not admit the caller, whose certificate names {names}");
            return Err(Status::permission_denied(reason));
        }
        let overloaded = |full| Status::unavailable(format!("the server is overloaded: {full}"));
        self.limit.acquire().await.map_err(overloaded)
    }
}

fn refuse(grpc: bool, refusal: Status) -> Response {
    let status = match refusal.code() {
        _ if grpc => return refusal.into_http(),
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, refusal.message().to_owned()).into_response()
}
