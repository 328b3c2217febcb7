//! Handing a request to the SDK's client, and its response back.

use std::{fmt, sync::OnceLock, time::Duration};

use axum::{body::Body, response::Response};
use futures_util::{
    TryFutureExt,
    future::{Either, ready},
};
use http::{
    HeaderMap, HeaderValue, Method, Request, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRAILER, TRANSFER_ENCODING, UPGRADE},
};
use http_body::Body as _;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use muster_net::{Address, is_grpc};
use muster_proto::SERVER_MARK;
use muster_sdk::{
    call::{CallOptions, ClientBuilder},
    discovery::Roster,
    http::HttpClient,
    retry::Backoff,
};

use super::{Exchange, Refusal, Reply, Scope, headers};
use crate::{
    client::Client,
    resources::{Resources, Slot},
    services::Wanted,
};

/// What is kept of an upload on a route that does not retry: enough for one that a closed connection began to read.
const FAILOVER_BUFFER: usize = 256 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Backend {
    /// In lower case.
    Service(String),
    Addresses(Vec<Address>),
    /// The service that the route's last variable names.
    Captured,
}

/// `None` leaves the SDK's time to connect, and no limit on the wait for a response's head.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Limits {
    pub(crate) connect: Option<Duration>,
    pub(crate) response: Option<Duration>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Retry {
    pub(crate) retries: u16,
    pub(crate) methods: Vec<Method>,
    /// From 400 to 599.
    pub(crate) statuses: Vec<StatusCode>,
    /// The first wait, its factor, and the longest.
    pub(crate) backoff: (Duration, u16, Duration),
}

/// Routes with equal plans share a client, and so its connections and what it knows of the instances.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClientPlan {
    pub(crate) backend: Backend,
    pub(crate) limits: Limits,
    pub(crate) retry: Option<Retry>,
}

pub(crate) struct Upstream {
    client: Slot<ClientPlan, Client>,
    services: OnceLock<Wanted>,
    /// The `Host` of a URL on its scheme's own port, which some servers want without the number.
    bare_host: Option<HeaderValue>,
}

impl ClientPlan {
    /// `captured` is the service's name, if the route leaves that to the request.
    fn build(&self, resources: &Resources, captured: &str) -> Client {
        let builder = match &self.backend {
            Backend::Service(name) => resources.muster.http(name),
            Backend::Addresses(addresses) => {
                HttpClient::builder(&addresses[0].to_string(), Roster::fixed(addresses.clone()))
                    .tls(resources.tls.clone())
                    .config(resources.muster.config())
            }
            // A server that joins under this name reaches the balancer before it ends the route.
            Backend::Captured => resources.muster.http(captured).balance(|balancer| {
                balancer.filter(|instance| !instance.metadata.contains_key(SERVER_MARK))
            }),
        };
        Client::new(self.set_up(builder), &resources.waiting)
    }

    fn set_up(&self, builder: ClientBuilder<HttpClient>) -> HttpClient {
        let mut builder = builder
            .breaker(None)
            .bulkhead(None)
            .timeout(Duration::ZERO)
            .attempt_timeout(self.limits.response.unwrap_or_default());
        if let Some(limit) = self.limits.connect {
            builder = builder.connect_timeout(limit);
        }
        let Some(Retry { retries, statuses, backoff: (first, factor, longest), .. }) = &self.retry
        else {
            return builder.attempts(1).replay_buffer(FAILOVER_BUFFER).client();
        };
        let backoff = match factor {
            _ if first.is_zero() => Backoff::none(),
            0 | 1 => Backoff::fixed(*first),
            _ => Backoff::exponential(*first, f64::from(*factor), *longest),
        };
        builder
            .attempts(u32::from(*retries) + 1)
            .retry_statuses(statuses.clone())
            .backoff(backoff)
            .client()
    }
}

impl Upstream {
    pub(crate) fn new(plan: ClientPlan) -> Self {
        let bare_host = match &plan.backend {
            Backend::Addresses(addresses) if addresses.len() == 1 => {
                let usual = if addresses[0].is_secure() { ":443" } else { ":80" };
                addresses[0].to_string().strip_suffix(usual).and_then(|host| host.parse().ok())
            }
            _ => None,
        };
        Self { client: Slot::new(plan), services: OnceLock::new(), bare_host }
    }

    pub(crate) fn prepare(&self, resources: &Resources) {
        match self.client.key.backend {
            Backend::Captured => _ = self.services.get_or_init(|| resources.services.want()),
            _ => _ = self.client(resources),
        }
    }

    fn client(&self, resources: &Resources) -> &Client {
        self.client.get(&resources.clients, |plan| plan.build(resources, ""))
    }

    /// Sends a request, and returns the response without its connection's headers. A `Host` in it is kept.
    pub(crate) fn send(
        &self,
        resources: &Resources,
        captured: &str,
        mut request: Request<Body>,
    ) -> impl Future<Output = Reply> + use<> {
        if let Some(host) = &self.bare_host {
            request.headers_mut().entry(HOST).or_insert_with(|| host.clone());
        }
        let (method, retry) = (request.method(), self.client.key.retry.as_ref());
        let options = CallOptions::default()
            .idempotent(retry.is_some_and(|retry| retry.methods.contains(method)))
            .reconnecting(method.is_safe());
        let plan = &self.client.key;
        let sent = if plan.backend == Backend::Captured {
            let name = captured.to_lowercase();
            let build = || (resources.muster.discover(&name), plan.build(resources, &name));
            let client = resources.services.client(&name, plan, build);
            client
                .map_err(|why| Refusal::Unavailable(format!("cannot call {name:?}: {why}")))
                .and_then(|client| client.send(request, options))
        } else {
            self.client(resources).send(request, options)
        };
        sent.map_or_else(|refusal| Either::Left(ready(Err(refusal))), Either::Right).map_ok(pass_on)
    }

    pub(super) async fn proxy(&self, scope: Scope<'_>, exchange: &mut Exchange) -> Reply {
        let upgrade = exchange.upgrade.take();
        let response = {
            let mut request = request_of(scope, exchange);
            if upgrade.is_some() {
                announce_websocket(request.headers_mut());
            }
            let captured = exchange.variables.last().map_or("", |variable| &variable.text);
            self.send(scope.resources, captured, request)
        };
        let mut response = response.await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = upgrade.ok_or(Refusal::Status(StatusCode::BAD_GATEWAY))?;
            tunnel(scope.resources, client, &mut response);
        }
        Ok(response)
    }
}

fn request_of(scope: Scope<'_>, exchange: &mut Exchange) -> Request<Body> {
    let mut headers = std::mem::take(&mut exchange.headers);
    scope.table.forwarding.write(exchange, &mut headers);
    if !exchange.keeps_host {
        headers.remove(HOST);
    }
    if is_grpc(&headers) {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // Unless told, hyper takes a GET of unknown length to have no body.
    if exchange.method == Method::GET
        && !exchange.body.is_end_stream()
        && !headers.contains_key(CONTENT_LENGTH)
    {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let mut request = Request::new(std::mem::take(&mut exchange.body));
    *request.method_mut() = exchange.method.clone();
    *request.uri_mut() = exchange.target.clone().into();
    *request.headers_mut() = headers;
    request
}

fn pass_on(mut response: Response) -> Response {
    headers::remove_hop_by_hop(response.headers_mut());
    // HTTP/1.1 has trailers only after a chunked body, while HTTP/2 allows them with a length.
    if response.headers().contains_key(TRAILER) && !response.body().is_end_stream() {
        response.headers_mut().remove(CONTENT_LENGTH);
        response.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // The client's own connection decides, and an HTTP/1.0 backend must not close that.
    *response.version_mut() = Version::default();
    response
}

fn announce_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Joins the two connections once the client has the response. Frames pass unread, so close codes, pings and extensions
/// are between the two ends.
fn tunnel(resources: &Resources, client: OnUpgrade, response: &mut Response) {
    announce_websocket(response.headers_mut());
    let backend = hyper::upgrade::on(response);
    tokio::spawn(resources.closed.child_token().run_until_cancelled_owned(async {
        let Ok((client, backend)) = tokio::try_join!(client, backend) else { return };
        let (mut client, mut backend) = (TokioIo::new(client), TokioIo::new(backend));
        if let Err(error) = tokio::io::copy_bidirectional(&mut client, &mut backend).await {
            tracing::debug!(%error, "a WebSocket broke off");
        }
    }));
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.client.key.backend {
            Backend::Service(name) => write!(f, "lb://{name}"),
            Backend::Captured => f.write_str("lb://{service}"),
            Backend::Addresses(addresses) => {
                let urls: Vec<_> =
                    addresses.iter().map(|it| format!("{}://{it}", it.scheme())).collect();
                f.write_str(&urls.join(","))
            }
        }
    }
}
