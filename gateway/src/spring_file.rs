//! How the server kit loads the gateway's settings, from a Spring gateway's file too.

use anyhow::Context;
use muster_net::Address;
use muster_properties::Environment;
use muster_server_kit::{OwnSettings, SpringFile};
use serde::de::IgnoredAny;

use crate::{
    file,
    settings::{Flags, GatewaySettings, ROUTE_KEYS, Settings, WEBFLUX_KEYS},
};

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

    fn later_problems(settings: &Settings, environment: &Environment) -> Vec<String> {
        // Routes and rules from elsewhere are not at hand, and might settle what looks like a problem here.
        let has_all = settings.own.routes.is_none() && settings.own.config_server.is_empty();
        if has_all { file::check(settings, environment).problems } else { Vec::new() }
    }
}

fn map_management_port(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    const KEY: &str = "management.server.port";
    let host = spring.get::<String>("management.server.address")?;
    // A negative port turns Spring's endpoints off.
    let Some(port) = spring.get::<i32>(KEY)?.filter(|port| *port >= 0) else { return Ok(()) };
    let port = u16::try_from(port).with_context(|| format!("{KEY} must be at most 65535"))?;
    if port != 0 && port == spring.get("server.port")?.unwrap_or(GatewaySettings::PORT) {
        spring.warn(format!(
            "{KEY} is the routes' own port, so health and metrics need --admin-listen"
        ));
    } else {
        let address = Address::new(host.as_deref().unwrap_or("127.0.0.1"), port, false);
        spring.set("admin_listen", address.to_string());
    }
    Ok(())
}
