//! The path of one request through an application's server: its own endpoints, or else the limit, the request's context,
//! the application's layers and its routes.

use std::{sync::Arc, time::Instant};

use axum::{
    body::Body,
    extract::ConnectInfo,
    response::{IntoResponse, Response},
};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use muster_net::{Peer, is_grpc};
use tower::{Layer, Service, ServiceExt, service_fn};

use super::{
    AllRoutes, Dispatch, RequestMetrics,
    endpoints::{self, Audience},
};
use crate::{bulkhead::Bulkhead, context::InboundLayer, meter::Meter};

pub(super) struct Handler {
    pub(super) application: AllRoutes,
    /// Health and the other endpoints, which are never shed, traced or counted: an overloaded service must still show it.
    pub(super) own: Dispatch,
    pub(super) audience: Audience,
    pub(super) limit: Bulkhead,
    pub(super) metrics: RequestMetrics,
    pub(super) served: Meter,
}

impl Handler {
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> Response {
        let mut request = request.map(Body::new);
        let path = request.uri().path();
        let is_endpoint = self.audience != Audience::Nobody && endpoints::is_endpoint(path);
        if is_endpoint && !self.audience.admits(peer.address.ip(), request.headers()) {
            let reason = "this path answers only a private address, with no proxy between";
            return (StatusCode::FORBIDDEN, reason).into_response();
        }
        if is_endpoint || endpoints::is_health(path) {
            return self.own.answer(request).await;
        }
        let (started, grpc) = (Instant::now(), is_grpc(request.headers()));
        let call = self.served.begin();
        // The permit ends with the head of the response, or long-lived streams would use up the limit while idle.
        let response = match self.limit.acquire().await {
            Ok(_permit) => {
                request.extensions_mut().insert(ConnectInfo(peer.address));
                let route = service_fn(|request| {
                    let handling = self.application.clone().oneshot(request);
                    #[cfg(feature = "opentelemetry")]
                    return crate::context::trace::opentelemetry::continue_request(handling);
                    #[cfg(not(feature = "opentelemetry"))]
                    handling
                });
                let answering = InboundLayer::new().layer(route).call(request);
                let Ok(response) = answering.await;
                response.map(Body::new)
            }
            Err(full) => shed(grpc, &format!("the server is overloaded: {full}")),
        };
        self.metrics.record(grpc, &response, started.elapsed());
        call.answered(&response);
        response
    }
}

fn shed(grpc: bool, reason: &str) -> Response {
    if grpc {
        tonic::Status::unavailable(reason).into_http()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, reason.to_owned()).into_response()
    }
}
