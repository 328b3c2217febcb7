//! Serves a request: checks it, finds its route, applies CORS and the access rules, runs the route's filters and target, and logs it.

use std::{borrow::Cow, convert::Infallible, sync::Arc, time::Instant};

use axum::{body::Body, response::Response};
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Method, Request, StatusCode,
    header::{HOST, SET_COOKIE},
};
use hyper::body::Incoming;
use muster_net::{Peer, is_grpc};
use muster_sdk::{
    breaker::Outcome,
    config::Live,
    context::{InboundFuture, InboundLayer},
};
use tower::{Layer, Service};

use crate::{
    access::Shown,
    client::is_clients_fault,
    cors,
    exchange::Exchange,
    filter::Next,
    path,
    predicate::RequestHead,
    refusal::{Refusal, Reply},
    regex::Budget,
    resources::Resources,
    table::{Found, Route, Table},
    target::{Router, Scope, Target},
};

/// How often `forward:` may lead to another route.
const MAX_FORWARDS: u8 = 8;

pub(crate) struct Gateway {
    pub(crate) table: Live<Table>,
    pub(crate) resources: Arc<Resources>,
    /// Empty, or what every path begins with.
    pub(crate) prefix: String,
    pub(crate) access_log: bool,
    pub(crate) port: u16,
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
            let mut exchange = Exchange::new(request, peer, self.port, &table.forwarding);
            async move { Ok::<_, Infallible>(gateway.serve(&table, &mut exchange).await) }.boxed()
        };
        let response: InboundFuture<BoxFuture<'static, _>> =
            inbound.layer(tower::service_fn(serve)).call(request);
        response.map(|Ok(response)| response.map(Body::new))
    }

    async fn serve(&self, table: &Table, exchange: &mut Exchange) -> Response {
        let started = self.access_log.then(|| (Instant::now(), exchange.method.clone()));
        let resources = &*self.resources;
        let (grpc, call) = (is_grpc(&exchange.headers), resources.served.begin());

        let (mut route, mut granted) = (None, None);
        let reply: Reply = async {
            exchange.enter(&self.prefix)?;
            if let Some(method) = cors::preflight_method(exchange)
                && let Some(cors) = table.route(resources, exchange, &method)?.cors
            {
                granted = Some(cors.preflight(exchange, &method)?);
                return Ok(Response::default());
            }
            // A refusal waits for CORS, since a page can read it only with those headers.
            let shown = match &table.access {
                Some(access) => Some((access, access.authenticate(exchange, resources).await)),
                None => None,
            };
            let found = table.route(resources, exchange, &exchange.method)?;
            granted = found.cors.map(|cors| cors.admit(exchange, &exchange.method)).transpose()?;
            route = found.route.as_ref().map(|(route, _)| *route);
            if let Some((access, shown)) = shown {
                let shown = shown?;
                access.admit(exchange, &shown, granted.as_ref())?;
                if let Shown::Page(page) = shown {
                    route = None;
                    return Box::pin(page.answer(exchange, resources)).await;
                }
            }
            let (found, variables) = found.route.ok_or(Refusal::NoRoute)?;
            exchange.variables = variables;
            table.start_of(found, resources).run(exchange).await
        }
        .await;

        let is_clients_fault = is_clients_fault(&reply);
        let id = route.map(|route| &*route.id);
        let mut response = reply
            .unwrap_or_else(|refusal| refusal.into_response(id, exchange.received.path(), grpc));
        for (name, value) in exchange.response_headers.drain(..) {
            match name == SET_COOKIE {
                true => _ = response.headers_mut().append(name, value),
                false => _ = response.headers_mut().insert(name, value),
            }
        }
        if let Some(granted) = granted {
            cors::finish(&mut response, granted);
        }
        if let Some(route) = route {
            route.count(response.status(), resources);
        }
        match is_clients_fault {
            true => call.finish(Outcome::Ignored),
            false => call.answered(&response),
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

impl Table {
    fn start_of<'a>(&'a self, route: &'a Route, resources: &'a Resources) -> Next<'a> {
        let scope = Scope { router: self, forwarding: &self.forwarding, resources };
        Next { filters: &route.filters, target: &route.target, scope }
    }

    /// Finds a request's route, and refuses a path that a backend could read as one for another route.
    fn route(
        &self,
        resources: &Resources,
        exchange: &Exchange,
        method: &Method,
    ) -> Result<Found<'_>, Refusal> {
        let host = exchange.headers.get(HOST).and_then(|host| host.to_str().ok());
        let mut host = Cow::Borrowed(host.unwrap_or_default());
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            host.to_mut().make_ascii_lowercase();
        }
        let request = RequestHead {
            method,
            host: &host,
            path: &path::segments(exchange.path()),
            query: exchange.query().unwrap_or_default(),
            headers: &exchange.headers,
            client: exchange.client,
            extensions: &exchange.extensions,
            services: &resources.services,
            budget: &Budget::default(),
            random_seed: fastrand::u64(..),
        };
        let found = self.find(request);
        for reading in path::other_readings(exchange.path())? {
            if found
                .bypasses(&self.find(RequestHead { path: &path::segments(&reading), ..request }))
            {
                return Err(Refusal::BAD_REQUEST);
            }
        }
        // A route whose expression gave up may have been the one that guards this request.
        request.budget.check().map(|()| found)
    }
}

impl Router for Table {
    fn forward<'a>(
        &'a self,
        resources: &'a Resources,
        exchange: &'a mut Exchange,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            exchange.forwards += 1;
            if exchange.forwards > MAX_FORWARDS {
                return Err(Refusal::Status(StatusCode::LOOP_DETECTED));
            }
            if let Some(access) = &self.access
                && !access.allows(exchange)?
            {
                // The failure that led to a fallback says more than the fallback's refusal.
                let is_fallback = !exchange.tripped.is_empty();
                return Err(if is_fallback { Refusal::NoRoute } else { access.refuse(exchange) });
            }
            let (route, variables) =
                self.route(resources, exchange, &exchange.method)?.route.ok_or(Refusal::NoRoute)?;
            let outer = std::mem::replace(&mut exchange.variables, variables);
            let reply = self.start_of(route, resources).run(exchange).await;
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
