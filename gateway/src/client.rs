//! The SDK's client for one backend, and the settings that it is built from. Each backend is limited to a share of the
//! requests that may wait, so that one that hangs cannot take all of the gateway's connections.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use futures_util::FutureExt;
use http::{Method, Request, StatusCode};
use muster_net::{Address, Share, Shares, is_grpc};
use muster_proto::ServiceName;
use muster_sdk::{
    call::{CallOptions, ClientBuilder},
    http::HttpClient,
    retry::Backoff,
};

use crate::{
    egress::Egress,
    refusal::{Refusal, Reply},
};

/// What is kept of an upload on a route that does not retry: enough for one that a closed connection began to read.
const FAILOVER_BUFFER: usize = 256 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Backend {
    Service(ServiceName),
    Addresses(Vec<Address>),
    /// The service that the route's last variable names.
    Captured,
}

/// How a backend is reached. `None` leaves the SDK's time to connect, and no limit on the wait for a response's head.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Transport {
    pub(crate) connect: Option<Duration>,
    pub(crate) response: Option<Duration>,
    pub(crate) egress: Option<Arc<Egress>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Retry {
    pub(crate) retries: u16,
    pub(crate) methods: Vec<Method>,
    /// From 400 to 599.
    pub(crate) statuses: Vec<StatusCode>,
    /// The first wait, its factor, and the longest.
    pub(crate) backoff: (Duration, u16, Duration),
    pub(crate) jitter_percent: u8,
    /// No retry begins later than this after the first attempt.
    pub(crate) time_limit: Option<Duration>,
}

/// Routes with equal plans share a client, and so its connections and what it knows of the instances.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClientPlan {
    pub(crate) backend: Backend,
    pub(crate) transport: Transport,
    pub(crate) retry: Option<Retry>,
}

/// Why a service was not called.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("cannot call {0:?}: the registry has not listed the services")]
    NotListed(ServiceName),
    #[error("cannot call {0:?}: none of its instances is registered")]
    NoInstance(ServiceName),
    #[error(
        "too many requests are waiting for {0}; `limits.max_connections` and the limit on open files set how many may"
    )]
    Full(String),
}

impl From<Unavailable> for Refusal {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause.into())
    }
}

impl ClientPlan {
    fn set_up(&self, builder: ClientBuilder<HttpClient>) -> HttpClient {
        let mut builder = builder
            .breaker(None)
            .bulkhead(None)
            .without_metrics()
            .timeout(Duration::ZERO)
            .attempt_timeout(self.transport.response.unwrap_or_default());
        if let Some(limit) = self.transport.connect {
            builder = builder.connect_timeout(limit);
        }
        let Some(retry) = &self.retry else {
            return builder.attempts(1).replay_buffer(FAILOVER_BUFFER).client();
        };
        if let Some(limit) = retry.time_limit {
            builder = builder.retry_time_limit(limit);
        }
        let (first, factor, longest) = retry.backoff;
        let backoff = match first.is_zero() {
            true => Backoff::none(),
            false => Backoff::exponential(first, factor.max(1).into(), longest),
        };
        builder
            .attempts(u32::from(retry.retries) + 1)
            .retry_statuses(retry.statuses.clone())
            .backoff(backoff.jitter(f64::from(retry.jitter_percent) / 100.0))
            .client()
    }
}

pub(crate) struct Client {
    http: HttpClient,
    /// Each request that waits for an answer may occupy one of the listener's connections.
    waiting: Share,
}

/// In a response's extensions, it says that the gateway's client caused the error status, and not the backend.
#[derive(Clone)]
struct ClientsFault;

/// Whether a request failed because its client was slow, or set itself a short deadline.
pub(crate) fn is_clients_fault(reply: &Reply) -> bool {
    reply.as_ref().map_or_else(Refusal::is_clients_fault, |response| {
        response.extensions().get::<ClientsFault>().is_some()
    })
}

impl Client {
    pub(crate) fn new(
        builder: ClientBuilder<HttpClient>,
        plan: &ClientPlan,
        waiting: &Shares,
    ) -> Self {
        let http = plan.set_up(builder);
        Self { waiting: waiting.of(http.balancer().service()), http }
    }

    /// Refuses at once if the backend has its share of waiting requests.
    pub(crate) fn send(
        &self,
        request: Request<Body>,
        options: CallOptions,
    ) -> Result<impl Future<Output = Reply> + use<>, Refusal> {
        let full = || Unavailable::Full(self.http.balancer().service().to_string());
        // gRPC's calls share their client's connection, which stays open whether they wait or not.
        let permit = match is_grpc(request.headers()) {
            true => None,
            false => Some(self.waiting.try_acquire().ok_or_else(full)?),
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
}
