//! The edge at which Prometheus finds its targets, in the format of its `http_sd_configs`.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use futures_util::stream;
use http::{StatusCode, header::CONTENT_TYPE};
use muster_proto::registry::Instance;
use muster_server_kit::{Caller, HttpError, Server, instance::Management};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    edge::{Api, Edge, Edition, Listing, Rejection, Resolved},
    model::{ServiceName, wire},
};

/// With the value `false`, an instance is left out.
const SCRAPE: &str = "prometheus.scrape";
const PATH: &str = "prometheus.path";
const PORT: &str = "prometheus.port";

pub(crate) struct PrometheusEdge;

impl Edge for PrometheusEdge {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let targets = Arc::new(Targets { api: api.clone(), written: Mutex::default() });
        server.http(Router::new().route("/prometheus/targets", get(list)).with_state(targets));
        Ok(())
    }
}

struct Targets {
    api: Api,
    /// Each service's groups as JSON, with a comma before each. Prometheus asks for all of them every few seconds.
    written: Mutex<HashMap<ServiceName, (Edition, Bytes)>>,
}

#[derive(Serialize)]
struct TargetGroup {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// Prometheus sends no calls, so no drain waits for it. On an error it keeps the targets that it has.
async fn list(State(targets): State<Arc<Targets>>, caller: Caller) -> Result<Response, HttpError> {
    // The first list of a large fleet takes long enough to hold up other requests.
    let parts = tokio::task::spawn_blocking(move || targets.parts(&caller));
    let mut parts = parts.await.expect("writing does not panic").map_err(|it| match it {
        Rejection::Denied(denied) => denied.into(),
        other => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, other),
    })?;
    if let Some(first) = parts.first_mut() {
        *first = first.slice(",".len()..);
    }
    let parts = ["[".into()].into_iter().chain(parts).chain(["]".into()]);
    let body = Body::from_stream(stream::iter(parts.map(Ok::<Bytes, Infallible>)));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

impl Targets {
    /// The groups of each service that has any, and that the caller may discover.
    fn parts(&self, caller: &Caller) -> Result<Vec<Bytes>, Rejection> {
        let mut written = self.written.lock();
        let services = self.api.read(caller, None, |view| {
            written.retain(|name, _| view.unfiltered().service(name).is_some());
            let resolve = |name| view.resolve_own(name, written.get(name).cloned());
            Vec::from_iter(view.services().map(|(name, _)| (name.clone(), resolve(name))))
        })?;
        let parts = services.into_iter().map(|(name, resolved)| match resolved {
            Resolved::Kept(part) => part,
            Resolved::Fresh(listings, edition) => {
                let part = write(&name, &listings);
                written.extend(edition.map(|edition| (name, (edition, part.clone()))));
                part
            }
        });
        Ok(parts.filter(|part| !part.is_empty()).collect())
    }
}

fn write(service: &ServiceName, listings: &[Listing]) -> Bytes {
    let mut json = Vec::new();
    for group in listings.iter().filter_map(|listing| group(service, listing)) {
        json.push(b',');
        serde_json::to_writer(&mut json, &group).expect("it is all text");
    }
    json.into_boxed_slice().into()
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
