//! What Spring's actuator gives a service: health, metrics, the Hystrix stream and refresh.

use std::net::IpAddr;

use axum::{
    Json, Router,
    body::Body,
    routing::{get, post},
};
use futures_util::StreamExt;
use http::HeaderMap;
use http_body_util::BodyExt;
use muster_net::is_proxied;
use muster_proto::hystrix;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{Health, metrics_routes};
use crate::Muster;

/// The paths that [`routes`] may serve, apart from those under `/actuator/health`.
const PATHS: [&str; 4] =
    ["/metrics", "/actuator/prometheus", "/actuator/hystrix.stream", "/actuator/refresh"];

/// Who is answered at [`PATHS`]. They need no credentials, and show what a service calls and how that goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    /// The paths are the application's own.
    Nobody,
    Insiders,
    Anyone,
}

impl Audience {
    pub(super) fn admits(self, peer: IpAddr, headers: &HeaderMap) -> bool {
        self == Self::Anyone || is_private(peer) && !is_proxied(headers)
    }
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // 100.64.0.0/10, from which clusters and overlay networks take addresses.
            let is_shared = matches!(address.octets(), [100, 64..128, ..]);
            address.is_loopback() || address.is_private() || address.is_link_local() || is_shared
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

pub(super) fn is_health(path: &str) -> bool {
    matches!(path.strip_prefix("/actuator/health"), Some("" | "/liveness" | "/readiness"))
        || path.starts_with("/grpc.health.v1.Health/")
}

pub(super) fn is_endpoint(path: &str) -> bool {
    PATHS.contains(&path)
}

/// A check's error may name hosts or users, so it goes to the log and not to callers.
pub(super) fn health_routes(health: &Health) -> Router {
    let overall = health.clone();
    health.probes().route("/actuator/health", get(async move || overall.response(None)))
}

pub(super) fn routes(muster: &Muster, mut metrics: Registry, closing: CancellationToken) -> Router {
    let breakers = muster.breakers();
    metrics.register_collector(Box::new(breakers.clone()));
    metrics.register_collector(Box::new(muster.call_metrics()));
    let process = [(hystrix::PROCESS_HEADER, muster.reporter().process_id())];
    let hystrix_stream = async move || {
        let until_closing =
            |body: _| BodyExt::into_data_stream(body).take_until(closing.cancelled_owned());
        (process, breakers.hystrix_stream().map(|body| Body::from_stream(until_closing(body))))
    };
    let config = muster.config().clone();
    let refresh = async move || config.refresh().await.map(Json);
    metrics_routes(metrics)
        .route("/actuator/hystrix.stream", get(hystrix_stream))
        .route("/actuator/refresh", post(refresh))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_insider_has_a_private_address() {
        let admitted = |audience: Audience, addresses: &str| {
            let admits = |it: &&str| audience.admits(it.parse().unwrap(), &HeaderMap::new());
            Vec::from_iter(addresses.split(' ').filter(admits)).join(" ")
        };
        let private =
            "127.0.0.1 10.0.0.1 172.31.0.1 100.64.0.1 100.127.0.1 ::1 fd00::1 ::ffff:10.0.0.1";
        let public = "192.0.2.1 172.32.0.1 100.63.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1";
        assert_eq!(admitted(Audience::Insiders, private), private);
        assert_eq!(admitted(Audience::Insiders, public), "");
        assert_eq!(admitted(Audience::Anyone, public), public);
    }
}
