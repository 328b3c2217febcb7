//! Checks each request's host, origin and credentials before it is routed. gRPC and HTTP both pass through here, so no
//! handler can be reached without these checks.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Request, StatusCode, Uri,
    header::{AUTHORIZATION, HOST, ORIGIN},
    uri::Authority,
};
use hyper::body::Incoming;
use muster_net::{Address, Listener, Peer, is_grpc, is_proxied};
use muster_sdk::{
    context::InboundLayer,
    server::parts::{Dispatch, RequestMetrics},
};
use tokio_util::sync::CancellationToken;
use tower::{Layer, Service, service_fn};

use crate::{Caller, HttpError, access::Authenticator, body::TimedBody, uploads::Uploads};

/// The gRPC services that answer callers without credentials.
const PUBLIC_GRPC: [&str; 2] = ["/grpc.health.v1.Health/", "/muster.access.v1.Access/"];

#[derive(Debug)]
pub(crate) struct Guard {
    pub(crate) routes: Dispatch,
    pub(crate) authenticator: Arc<Authenticator>,
    /// Set when clients are asked for certificates, which may name users.
    pub(crate) reads_certificates: bool,
    /// Set when an identity can end while its streams are open.
    pub(crate) revokes: bool,
    /// Set when listening on loopback is the only protection. Other host names are then refused, to stop DNS rebinding.
    pub(crate) local_hosts_only: bool,
    /// Set when, in addition, no proxy is advertised. A proxy would open the server to all of its own clients.
    pub(crate) refuses_proxies: bool,
    pub(crate) advertised: Address,
    pub(crate) prefix: String,
    /// Other paths for endpoints, each with the path that it stands for.
    pub(crate) aliases: Vec<(String, String)>,
    pub(crate) public_paths: Vec<&'static str>,
    pub(crate) body_timeout: Duration,
    pub(crate) uploads: Uploads,
    pub(crate) metrics: RequestMetrics,
}

impl Guard {
    pub(crate) async fn serve(self: Arc<Self>, listener: Listener, stopping: CancellationToken) {
        let listener =
            if self.reads_certificates { listener.with_connect_info() } else { listener };
        // A request that brings no trace starts none, or heartbeats and polls would fill the collector.
        let answer = move |request: Request<Incoming>, peer| match InboundLayer::is_traced(
            request.headers(),
        ) {
            true => self.answer_in_trace(request, peer).left_future(),
            false => self.clone().answer(request, peer).right_future(),
        };
        listener.serve(answer, stopping.cancelled_owned()).await;
    }

    /// Boxed, so that the future of every other request stays as small as it is.
    fn answer_in_trace(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> BoxFuture<'static, Response> {
        let answer = |request| self.clone().answer(request, peer).map(Ok::<_, Infallible>).boxed();
        let response = InboundLayer::new().layer(service_fn(answer)).call(request);
        response.map(|Ok(response)| response.map(Body::new)).boxed()
    }

    async fn answer(self: Arc<Self>, mut request: Request<Incoming>, peer: Peer) -> Response {
        let started = Instant::now();
        let grpc = is_grpc(request.headers());
        let response = match self.admit(&mut request, grpc, peer).await {
            Ok(caller) => {
                let validity = self.revokes.then(|| caller.validity().clone());
                request.extensions_mut().insert(caller);
                let upload = || self.uploads.begin(peer.address.ip());
                let timed = |body| TimedBody::wrap(body, grpc, self.body_timeout, upload);
                let limited = |body, is_grpc_reply| match &validity {
                    Some(validity) => validity.limit(body, is_grpc_reply),
                    None => body,
                };
                // The request too, since a task may go on reading it when the reply has ended.
                let request = request.map(|body| limited(timed(body), false));
                self.routes.answer(request).await.map(|body| limited(body, grpc))
            }
            Err(refusal) => {
                tracing::debug!(address = %peer.address, %refusal, "refused a request");
                if grpc {
                    tonic::Status::from(refusal).into_http()
                } else {
                    refusal.into_response()
                }
            }
        };
        self.metrics.record(grpc, &response, started.elapsed());
        response
    }

    async fn admit(
        &self,
        request: &mut Request<Incoming>,
        grpc: bool,
        peer: Peer,
    ) -> Result<Caller, HttpError> {
        self.check_host_and_origin(request)?;
        if !grpc {
            self.strip_prefix(request.uri_mut())?;
            self.resolve_alias(request.uri_mut());
        }
        let identity = match request.headers().get(AUTHORIZATION) {
            Some(header) => self.authenticator.identify(header, peer.address.ip()).await?,
            None => self.authenticator.by_certificate(request.extensions().get()),
        };
        let caller = Caller::new(identity, peer.address);
        if let Err(denied) = caller.require_admission() {
            let path = request.uri().path();
            let public = if grpc {
                PUBLIC_GRPC.iter().any(|service| path.starts_with(service))
            } else {
                self.public_paths.contains(&path)
            };
            if !public {
                return Err(denied.into());
            }
        }
        Ok(caller)
    }

    fn check_host_and_origin(&self, request: &Request<Incoming>) -> Result<(), HttpError> {
        let header = request.headers().get(HOST).map(|host| host.to_str().unwrap_or("?"));
        let host = request.uri().authority().map(Authority::as_str).or(header);
        if self.local_hosts_only && host.is_some_and(|host| !self.is_local(host)) {
            return Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "this server has no credentials set, so it answers only to localhost and its --advertise name",
            ));
        }
        if self.refuses_proxies && is_proxied(request.headers()) {
            return Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "this server has no credentials set, so it refuses what a proxy passes on: set credentials, or give the \
                 proxy's URL as --advertise",
            ));
        }
        let Some(origin) = request.headers().get(ORIGIN) else { return Ok(()) };
        let origin = origin.to_str().unwrap_or_default();
        let same_as_host = origin
            .split_once("://")
            .zip(host)
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host));
        if same_as_host || origin.parse().is_ok_and(|origin: Address| origin == self.advertised) {
            return Ok(());
        }
        Err(HttpError::new(
            StatusCode::FORBIDDEN,
            "requests from pages of another origin are refused",
        ))
    }

    fn is_local(&self, authority: &str) -> bool {
        let name = match authority.strip_prefix('[') {
            Some(bracketed) => bracketed.split(']').next(),
            None => authority.split(':').next(),
        };
        name.is_some_and(|name| {
            is_loopback(name) || name.eq_ignore_ascii_case(self.advertised.host())
        })
    }

    fn resolve_alias(&self, uri: &mut Uri) {
        let resolved = self.aliases.iter().find_map(|(alias, path)| {
            let rest = uri.path_and_query()?.as_str().strip_prefix(alias)?;
            let is_under = rest.is_empty() || rest.starts_with(['/', '?']);
            is_under.then(|| format!("{path}{rest}").parse().ok())?
        });
        if let Some(resolved) = resolved {
            *uri = resolved;
        }
    }

    fn strip_prefix(&self, uri: &mut Uri) -> Result<(), HttpError> {
        if self.prefix.is_empty() {
            return Ok(());
        }
        let rest =
            uri.path_and_query().and_then(|target| target.as_str().strip_prefix(&self.prefix));
        let stripped = match rest {
            Some(rest) if rest.starts_with('/') => rest.parse().ok(),
            Some(rest) if rest.is_empty() || rest.starts_with('?') => {
                format!("/{rest}").parse().ok()
            }
            _ => None,
        };
        *uri = stripped.ok_or_else(|| {
            HttpError::not_found(format!("this server's paths begin with {}", self.prefix))
        })?;
        Ok(())
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
        || host.eq_ignore_ascii_case("localhost")
}
