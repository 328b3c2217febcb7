//! The gateway's own settings. Its routes are not among them: those change while it runs.

use std::path::PathBuf;

use anyhow::Context;
use muster_net::{Address, Secret, ServerUrl};
use muster_server_kit::{OwnSettings, SpringFile};
use serde::{Deserialize, Serialize, de::IgnoredAny};

/// The keys that a table is read from.
const ROUTE_KEYS: &[&str] = &[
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

impl OwnSettings for GatewaySettings {
    const NAME: &str = "muster-gateway";
    const PORT: u16 = 8080;
    type Flags = Flags;

    fn from_spring(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        spring.serves_everyone();
        ROUTE_KEYS.iter().for_each(|prefix| spring.claim(prefix));
        if WEBFLUX_KEYS.iter().any(|key| matches!(spring.get(key), Ok(Some(IgnoredAny)))) {
            // A servlet's context path means nothing to WebFlux. Its own base path is read with the routes.
            spring.set("path_prefix", "");
        }
        map_management_port(spring)?;
        let switches = ["eureka.client.enabled", "spring.cloud.discovery.enabled"];
        for switch in switches {
            if spring.get(switch)? == Some(false) {
                return Ok(());
            }
        }
        spring.claim("eureka.client.fetch-registry");
        let mut urls = spring.eureka_urls()?;
        if urls.is_empty() {
            // Spring's default. It is contacted only if a route names a service.
            urls.push("http://localhost:8761/eureka".to_owned());
        }
        spring.set("discovery", urls);
        Ok(())
    }
}

fn map_management_port(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    const KEY: &str = "management.server.port";
    let host = spring.get::<String>("management.server.address")?;
    // A negative port turns Spring's endpoints off.
    let Some(port) = spring.get::<i32>(KEY)?.filter(|port| *port >= 0) else { return Ok(()) };
    let port = u16::try_from(port).with_context(|| format!("{KEY} must be at most 65535"))?;
    if port != 0 && port == spring.get("server.port")?.unwrap_or(GatewaySettings::PORT) {
        tracing::warn!("{KEY} is the routes' own port, so health and metrics need --admin-listen");
    } else {
        let address = Address::new(host.as_deref().unwrap_or("127.0.0.1"), port, false);
        spring.set("admin_listen", address.to_string());
    }
    Ok(())
}
