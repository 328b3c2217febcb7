//! The SDK's client of one backend, held to its share of the gateway.

use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use muster_net::{Share, Shares, is_grpc};
use muster_sdk::{call::CallOptions, http::HttpClient};

use crate::proxy::Refusal;

pub(crate) struct Client {
    http: HttpClient,
    /// Each request that waits for an answer may hold one of the listener's connections.
    waiting: Share,
}

/// In a response's extensions: the gateway's own client brought its error status about.
#[derive(Clone)]
pub(crate) struct ClientsFault;

impl Client {
    pub(crate) fn new(http: HttpClient, waiting: &Shares) -> Self {
        Self { waiting: waiting.of(http.balancer().service()), http }
    }

    /// Refuses at once if the backend has its share of waiting requests.
    pub(crate) fn send(
        &self,
        request: Request<Body>,
        options: CallOptions,
    ) -> Result<impl Future<Output = Result<Response<Body>, Refusal>> + use<>, Refusal> {
        // gRPC's calls share their client's connection, which stays open whether they wait or not.
        let permit = match is_grpc(request.headers()) {
            true => None,
            false => Some(self.waiting.try_acquire().ok_or_else(|| self.full())?),
        };
        Ok(self.http.forward(request, options).map(move |response| {
            drop(permit);
            let mut response = response?;
            if response.body().is_callers_fault() {
                response.extensions_mut().insert(ClientsFault);
            }
            Ok(response.map(Body::new))
        }))
    }

    fn full(&self) -> Refusal {
        Refusal::Unavailable(format!(
            "too many requests are waiting for {}; `limits.max_connections` and the limit on open files set how \
             many may",
            self.http.balancer().service()
        ))
    }
}
