//! The gateway's own settings. Its routes are not among them: those change while it runs.

use std::path::PathBuf;

use muster_net::{Secret, ServerUrl};
use serde::{Deserialize, Serialize};

/// The keys that a table is read from.
pub(crate) const ROUTE_KEYS: &[&str] = &[
    "spring.cloud.gateway",
    "spring.data.redis",
    "spring.redis",
    "zuul",
    "ribbon",
    "hystrix",
    "resilience4j",
    "muster",
    "spring.security",
    "okta.oauth2",
    "spring.session.timeout",
    "server.reactive.session.timeout",
    "server.servlet.session.timeout",
    "management.tracing.sampling.probability",
    "spring.sleuth.sampler.probability",
    "spring.ssl.bundle",
    "spring.webflux.base-path",
    "spring.webflux.apiversion",
    "spring.mvc.apiversion",
    "spring.codec.max-in-memory-size",
    "spring.http.codecs.max-in-memory-size",
    "spring.main.cloud-platform",
    "management.endpoints.web.base-path",
    "management.endpoints.web.path-mapping",
    "management.server.base-path",
    "server.compression",
    "server.forward-headers-strategy",
    "server.use-forward-headers",
    "server.tomcat.remoteip.internal-proxies",
];

/// Keys that only a gateway on WebFlux has. The others, and Zuul, run in a servlet container.
pub(crate) const WEBFLUX_KEYS: [&str; 3] = [
    "spring.cloud.gateway.server.webflux",
    "spring.cloud.gateway.routes",
    "spring.cloud.gateway.discovery",
];

/// All of a gateway's settings.
pub type Settings = muster_server_kit::Settings<GatewaySettings>;

/// The settings that only the gateway has.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    /// A YAML or `.properties` file of routes, which is followed.
    pub routes: Option<PathBuf>,
    /// Config servers whose configuration for the gateway's `name` is followed. It outranks the file.
    pub config_server: Vec<ServerUrl>,
    /// The active profiles for `routes` and `config_server`.
    pub profiles: Vec<String>,
    /// Routes `/NAME/**` to each registered service.
    pub service_routes: bool,
    /// Registry nodes to find services through, for a gateway that has no `registry` to register with.
    pub discovery: Vec<ServerUrl>,
    /// Where to serve health, metrics and the list of routes. By default they are not served.
    pub admin_listen: Option<String>,
    /// Logs each request.
    pub access_log: bool,
    /// Seal the cookies of logins, so replicas need the same ones. The first seals, and all open. By default each
    /// process makes its own.
    pub session_keys: Vec<Secret>,
}

/// Routes HTTP, gRPC and WebSocket traffic to services, by Spring Cloud Gateway's or Zuul's route files.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[group(id = "gateway")]
pub struct Flags {
    /// Read routes from this file, and follow it
    #[arg(long, value_name = "FILE")]
    routes: Option<String>,
    /// Read routes from this config server, and follow it
    #[arg(long, value_name = "URL[,URL]")]
    config_server: Option<String>,
    /// Route /NAME/** to each registered service
    #[arg(long)]
    service_routes: bool,
    /// Serve health, metrics and the list of routes here. Any address but loopback needs credentials or
    /// --allow-anonymous; the routes themselves need neither
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
    /// Log each request
    #[arg(long)]
    access_log: bool,
}
