//! A request's way from the listener, through its route, and back.

mod exchange;
mod folder;
mod forwarding;
mod headers;
pub(crate) mod path;
mod proxies;
mod refusal;
mod target;
mod upstream;
mod via;

use std::{borrow::Cow, convert::Infallible, sync::Arc, time::Instant};

use axum::{body::Body, response::Response};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, Request, StatusCode, header::HOST};
use hyper::body::Incoming;
use muster_net::{Peer, is_grpc};
use muster_sdk::{
    config::Live,
    context::{InboundFuture, InboundLayer},
};
use tower::{Layer, Service};

use self::via::Via;
pub(crate) use self::{
    exchange::Exchange,
    folder::Folder,
    forwarding::Forwarding,
    headers::{list_items, remove_where},
    proxies::{PRIVATE_NETWORKS, Proxies, network},
    refusal::Refusal,
    target::Target,
    upstream::{Backend, ClientPlan, Limits, Retry, Upstream},
};
use crate::{
    cors, filter,
    resources::Resources,
    table::{Facts, Found, Table},
};

/// How often `forward:` may lead to another route.
const MAX_FORWARDS: u8 = 8;

pub(crate) type Reply = Result<Response, Refusal>;

pub(crate) struct Gateway {
    pub(crate) table: Live<Table>,
    pub(crate) resources: Arc<Resources>,
    /// Empty, or what every path begins with.
    pub(crate) prefix: String,
    pub(crate) access_log: bool,
    pub(crate) port: u16,
}

/// What a request is served by from start to end, whatever is reloaded meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) table: &'a Table,
    pub(crate) resources: &'a Resources,
    pub(crate) via: Via,
}

impl Gateway {
    pub(crate) fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> impl Future<Output = Response> + Send + use<> {
        let table = self.table.get();
        let inbound = InboundLayer::proxy(table.sampling);
        // Boxed, since the wrappers above would each copy a future of this size.
        let serve = |request| {
            let (gateway, table) = (self.clone(), table.clone());
            let via = Via::of(&request);
            let mut exchange = Exchange::new(request, peer, self.port, &table.forwarding);
            async move { Ok::<_, Infallible>(gateway.serve(&table, via, &mut exchange).await) }
                .boxed()
        };
        let response: InboundFuture<BoxFuture<'static, _>> =
            inbound.layer(tower::service_fn(serve)).call(request);
        response.map(|Ok(response)| response.map(Body::new))
    }

    async fn serve(&self, table: &Table, via: Via, exchange: &mut Exchange) -> Response {
        let started = self.access_log.then(|| (Instant::now(), exchange.method.clone()));
        let scope = Scope { table, resources: &self.resources, via };
        let grpc = is_grpc(&exchange.headers);

        let (mut route, mut granted) = (None, None);
        let reply: Reply = async {
            via.refuse_loop()?;
            exchange.enter(&self.prefix)?;
            if let Some(method) = cors::preflight_method(exchange)
                && let Some(cors) = scope.find(exchange, &method)?.cors
            {
                granted = Some(cors.preflight(exchange, &method)?);
                return Ok(Response::default());
            }
            let found = scope.find(exchange, &exchange.method)?;
            granted = found.cors.map(|cors| cors.admit(exchange, &exchange.method)).transpose()?;
            let (found, variables) = found.route.ok_or(Refusal::NoRoute)?;
            (route, exchange.variables) = (Some(found), variables);
            filter::run(scope, &found.filters, &found.target, exchange).await
        }
        .await;

        let id = route.map(|route| &*route.id);
        let mut response = reply
            .unwrap_or_else(|refusal| refusal.into_response(id, exchange.received.path(), grpc));
        exchange.add_notes(&mut response);
        if let Some(granted) = granted {
            cors::finish(&mut response, granted);
        }
        if let Some(route) = route {
            route.count(response.status(), &self.resources);
        }
        if let Some((started, method)) = started {
            // No query, since it may hold a token.
            tracing::info!(
                target: "muster_gateway::access",
                client = %exchange.client, %method, path = exchange.received.path(), route = id,
                status = response.status().as_u16(), took = ?started.elapsed(),
            );
        }
        response
    }
}

impl<'a> Scope<'a> {
    fn find(self, exchange: &Exchange, method: &Method) -> Result<Found<'a>, Refusal> {
        let host = exchange.headers.get(HOST).and_then(|host| host.to_str().ok());
        let mut host = Cow::Borrowed(host.unwrap_or_default());
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            host.to_mut().make_ascii_lowercase();
        }
        let facts = Facts {
            method,
            host: &host,
            path: &path::segments(exchange.path()),
            query: exchange.query().unwrap_or_default(),
            headers: &exchange.headers,
            client: exchange.client,
            services: &self.resources.services,
            luck: fastrand::u64(..),
        };
        let found = self.table.find(facts);
        for reading in path::other_readings(exchange.path())? {
            if found.bypasses(&self.table.find(Facts { path: &path::segments(&reading), ..facts }))
            {
                return Err(Refusal::BAD_REQUEST);
            }
        }
        Ok(found)
    }

    /// Routes the request again, as it is now.
    pub(crate) fn forward(self, exchange: &'a mut Exchange) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            exchange.forwards += 1;
            if exchange.forwards > MAX_FORWARDS {
                return Err(Refusal::Status(StatusCode::LOOP_DETECTED));
            }
            let (route, variables) =
                self.find(exchange, &exchange.method)?.route.ok_or(Refusal::NoRoute)?;
            let outer = std::mem::replace(&mut exchange.variables, variables);
            let reply = filter::run(self, &route.filters, &route.target, exchange).await;
            exchange.variables = outer;
            // A route for everything takes a fallback's path only by chance, and its 404 would hide the failure.
            let status = reply.as_ref().map_or_else(Refusal::status, Response::status);
            let lacks_it = matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
                && (route.is_catch_all() || matches!(route.target, Target::Folder(_)));
            if lacks_it && !exchange.tripped.is_empty() {
                return Err(Refusal::NoRoute);
            }
            reply
        })
    }
}
