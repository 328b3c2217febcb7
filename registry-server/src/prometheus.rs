//! The edge at which Prometheus finds its targets, in the format of its `http_sd_configs`.

use std::collections::BTreeMap;

use axum::{Json, Router, extract::State, routing::get};
use http::StatusCode;
use muster_proto::registry::Instance;
use muster_server_kit::{Caller, HttpError, Server, instance::Management};
use serde::Serialize;

use crate::{
    edge::{Api, Edge, Listing, Rejection},
    model::{ServiceName, wire},
};

/// With the value `false`, an instance is left out.
const SCRAPE: &str = "prometheus.scrape";
const PATH: &str = "prometheus.path";
const PORT: &str = "prometheus.port";

pub(crate) struct PrometheusEdge;

impl Edge for PrometheusEdge {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        server.http(Router::new().route("/prometheus/targets", get(list)).with_state(api.clone()));
        Ok(())
    }
}

#[derive(Serialize)]
struct TargetGroup {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// Prometheus sends no calls, so no drain waits for it. On an error it keeps the targets that it has.
async fn list(State(api): State<Api>, caller: Caller) -> Result<Json<Vec<TargetGroup>>, HttpError> {
    let listings = api.read(&caller, None, |view| {
        Vec::from_iter(view.services().flat_map(|(name, service)| {
            service.listings().map(|listing| (name.clone(), listing.clone()))
        }))
    });
    let listings = listings.map_err(|rejection| match rejection {
        Rejection::Denied(denied) => denied.into(),
        other => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, other),
    })?;
    Ok(Json(listings.iter().filter_map(|(service, listing)| group(service, listing)).collect()))
}

fn group(service: &ServiceName, listing: &Listing) -> Option<TargetGroup> {
    let written = wire::write_listing(service, listing);
    let management = Management::of(&written, None)?;
    let Instance { id, zone, version, metadata, .. } = written.instance?;
    let value = |key| metadata.get(key).map(|value| value.trim());
    if value(SCRAPE).is_some_and(|scrape| scrape.eq_ignore_ascii_case("false")) {
        return None;
    }
    let address = management.address();
    let port = value(PORT).and_then(|port| port.parse().ok()).unwrap_or(address.port());
    // Only Spring registers this key.
    let is_spring = metadata.contains_key("management.port");
    let path = value(PATH).unwrap_or(if is_spring { "/actuator/prometheus" } else { "/metrics" });

    let own = [
        ("job", service.as_str()),
        ("__scheme__", address.scheme()),
        ("__metrics_path__", path),
        ("__meta_muster_service", service),
        ("__meta_muster_id", &id),
        ("__meta_muster_zone", &zone),
        ("__meta_muster_version", &version),
        ("__meta_muster_status", listing.status().name()),
        ("__meta_muster_restricted", if written.restricted { "true" } else { "false" }),
    ];
    let from_metadata = metadata.iter().map(|(key, value)| {
        let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("__meta_muster_metadata_{name}"), value.clone())
    });
    let labels = own.into_iter().map(|(name, value)| (name.into(), value.into()));
    let target = muster_net::Address::new(address.host(), port, address.is_secure());
    Some(TargetGroup {
        targets: [target.to_string()],
        labels: labels.chain(from_metadata).collect(),
    })
}
