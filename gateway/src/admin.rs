//! What the gateway adds to the endpoints that every server has. They are served on `--admin-listen` alone.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::StreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use maud::{Markup, html};
use muster_sdk::config::Config;
use muster_server_kit::{Caller, Denied, Grant, HttpError, Server};
use serde_json::{Value, json};

use crate::proxy::Gateway;

pub(crate) fn mount(server: &mut Server, gateway: &Arc<Gateway>) -> anyhow::Result<()> {
    let breakers = gateway.resources.muster.breakers();
    let metrics = server.metrics();
    metrics.register_collector(Box::new(breakers.clone()));
    let requests = gateway.resources.requests.clone();
    metrics.register("muster_gateway_requests", "Requests by route and class of status", requests);

    let shown = gateway.clone();
    server.status_page(move |caller| page(&shown, caller));
    let shown = gateway.clone();
    server.health_details("routes", move || json!({ "count": shown.table.get().routes().len() }));

    let stopping = server.stopping();
    let hystrix_stream = async move |caller: Caller| {
        caller.require_all(Grant::Discover)?;
        let until_stopping =
            |body: _| BodyExt::into_data_stream(body).take_until(stopping.cancelled_owned());
        let stream = breakers.hystrix_stream().map(|body| Body::from_stream(until_stopping(body)));
        Ok::<_, Denied>(stream)
    };
    let routes = Router::new()
        .route("/actuator/gateway/routes", get(list))
        .route("/actuator/gateway/refresh", post(refresh))
        .route("/actuator/refresh", post(refresh))
        .route("/actuator/hystrix.stream", get(hystrix_stream));
    server.http(routes.with_state(gateway.clone()));
    add_springs_paths(server, gateway.resources.muster.config())
}

/// Also serves the endpoints where the Spring application's keys had moved them, since probes still ask there.
fn add_springs_paths(server: &mut Server, config: &Config) -> anyhow::Result<()> {
    let text = |key: &str, default: &str| -> anyhow::Result<String> {
        Ok(config.get(&format!("management.{key}"))?.unwrap_or_else(|| default.to_owned()))
    };
    let base = [text("server.base-path", "")?, text("endpoints.web.base-path", "actuator")?];
    for endpoint in ["health", "gateway", "refresh", "hystrix.stream"] {
        let name = text(&format!("endpoints.web.path-mapping.{endpoint}"), endpoint)?;
        let segments = base.iter().chain([&name]).flat_map(|part| part.split('/'));
        let alias = segments.filter(|it| !it.is_empty()).flat_map(|it| ["/", it]).collect();
        server.alias(alias, format!("/actuator/{endpoint}"));
    }
    Ok(())
}

/// Arguments are left out, since a header that a route adds or asks for is often a secret.
async fn list(State(gateway): State<Arc<Gateway>>, caller: Caller) -> Result<Json<Value>, Denied> {
    caller.require_all(Grant::Operate)?;
    let table = gateway.table.get();
    let routes = table.routes().iter().map(|route| {
        json!({ "route_id": route.id, "order": route.order, "paths": route.paths(), "uri": route.target.to_string() })
    });
    Ok(Json(routes.collect()))
}

async fn refresh(
    State(gateway): State<Arc<Gateway>>,
    caller: Caller,
) -> Result<Response, HttpError> {
    caller.require_all(Grant::Operate)?;
    let changed = gateway.resources.muster.config().refresh().await;
    // An operator may see the whole error.
    let fault = |error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    Ok(Json(changed.map_err(fault)?).into_response())
}

fn page(gateway: &Gateway, caller: &Caller) -> Markup {
    html! {
        @if caller.may_all(Grant::Operate) {
            h2 { "Routes " small { "in the order in which they are tried" } }
            table {
                tr { th { "Route" } th { "Paths" } th { "Target" } }
                @for route in gateway.table.get().routes() {
                    tr { td { (route.id) } td { (route.paths().join(", ")) } td { (route.target.to_string()) } }
                }
            }
        }
    }
}
