//! A backend as a route's target. The request goes to the SDK's client, and a WebSocket is then tunnelled.

use std::{fmt, sync::OnceLock};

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
use muster_net::is_grpc;
use muster_proto::SERVER_MARK;
use muster_sdk::{call::CallOptions, discovery::Roster, http::HttpClient, meter::Meter};

use super::{
    Scope,
    meters::{self, Meters},
    tunnel,
};
use crate::{
    client::{Backend, Client, ClientPlan},
    exchange::Exchange,
    headers,
    refusal::{Refusal, Reply},
    resources::{Cached, Resources},
    services::Subscription,
};

pub(crate) struct Upstream {
    client: Cached<ClientPlan, Client>,
    services: OnceLock<Subscription>,
    pub(super) meters: Meters,
    /// The `Host` of a URL on its scheme's own port, which some servers want without the number.
    bare_host: Option<HeaderValue>,
}

impl ClientPlan {
    /// `captured` is the service's name, if the route leaves that to the request.
    fn build(&self, resources: &Resources, captured: &str) -> Client {
        let builder = match &self.backend {
            Backend::Service(name) => resources.muster.http(name.as_str()),
            Backend::Addresses(addresses) => {
                HttpClient::builder(&addresses[0].to_string(), Roster::fixed(addresses.clone()))
                    .balance(|balancer| balancer.addresses(addresses.clone()))
                    .tls(resources.tls.clone())
                    .config(resources.muster.config())
            }
            // If a Muster server registers under this name, the balancer may hear of it before the route is withdrawn.
            Backend::Captured => resources.muster.http(captured).balance(|balancer| {
                balancer.filter(|instance| !instance.metadata.contains_key(SERVER_MARK))
            }),
        };
        let builder = match &self.transport.egress {
            Some(egress) => builder.dialer(egress.dialer(&resources.tls)),
            None => builder,
        };
        Client::new(builder, self, &resources.waiting)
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
        let meters = Meters::new(&plan.backend);
        Self { client: Cached::new(plan), services: OnceLock::new(), meters, bare_host }
    }

    pub(crate) fn prepare(&self, resources: &Resources) {
        match self.client.key.backend {
            Backend::Captured => _ = self.services.get_or_init(|| resources.services.subscribe()),
            _ => _ = self.client(resources),
        }
    }

    fn client(&self, resources: &Resources) -> &Client {
        self.client.get(resources, |plan| plan.build(resources, ""))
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
            let build = || (resources.muster.discover(captured), plan.build(resources, captured));
            let client = resources.services.client(captured, plan, build);
            client.map_err(Refusal::from).and_then(|client| client.send(request, options))
        } else {
            self.client(resources).send(request, options)
        };
        sent.map_or_else(|refusal| Either::Left(ready(Err(refusal))), Either::Right).map_ok(pass_on)
    }

    pub(crate) async fn proxy(&self, scope: Scope<'_>, exchange: &mut Exchange) -> Reply {
        let upgrade = exchange.upgrade.take();
        exchange.call = self.meters.with(scope.resources, exchange, Meter::begin);
        let response = {
            let mut request = request_of(scope, exchange);
            if upgrade.is_some() {
                announce_websocket(request.headers_mut());
            }
            self.send(scope.resources, exchange.captured_service(), request)
        };
        let reply = response.await;
        if let Some(call) = exchange.call.take() {
            meters::finish(call, &reply);
        }
        let mut response = reply?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = upgrade.ok_or(Refusal::Status(StatusCode::BAD_GATEWAY))?;
            open_tunnel(scope.resources, client, &mut response);
        }
        Ok(response)
    }
}

fn request_of(scope: Scope<'_>, exchange: &mut Exchange) -> Request<Body> {
    let mut headers = std::mem::take(&mut exchange.headers);
    scope.forwarding.write(exchange, &mut headers);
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
fn open_tunnel(resources: &Resources, client: OnUpgrade, response: &mut Response) {
    announce_websocket(response.headers_mut());
    let backend = hyper::upgrade::on(response);
    tokio::spawn(resources.closed.child_token().run_until_cancelled_owned(async {
        let Ok((client, backend)) = tokio::try_join!(client, backend) else { return };
        if let Err(error) = tunnel::join(TokioIo::new(client), TokioIo::new(backend)).await {
            tracing::debug!(%error, "a WebSocket failed");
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
