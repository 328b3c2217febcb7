//! Which peers are proxies, by the gateway's own key or by Spring Boot's rules for forwarding headers.

use std::env;

use serde::Deserialize;

use super::{Reading, spring::setting, values::Parsed};
use crate::exchange::{PRIVATE_NETWORKS, Proxies};

/// Variables by which Spring Boot knows a platform that puts a proxy in front of every application, and how their
/// values begin.
const PLATFORMS: [(&str, &str); 7] = [
    ("KUBERNETES_SERVICE_HOST", ""),
    ("VCAP_APPLICATION", ""),
    ("DYNO", ""),
    ("HC_LANDSCAPE", ""),
    ("NOMAD_ALLOC_ID", ""),
    ("WEBSITE_INSTANCE_ID", ""),
    ("AWS_EXECUTION_ENV", "AWS_ECS"),
];

#[derive(Deserialize, PartialEq)]
enum Strategy {
    Native,
    Framework,
    None,
}

pub(super) fn is_on_platform() -> bool {
    PLATFORMS.iter().any(|(name, start)| env::var(name).is_ok_and(|it| it.starts_with(start)))
}

pub(super) fn read(reading: &Reading<'_, '_>) -> anyhow::Result<Option<Proxies>> {
    let reader = reading.reader;
    if let Some(Parsed(proxies)) = setting(reader, "trusted-proxies")? {
        return Ok(Some(proxies));
    }
    let strategy = reader.get::<Strategy>("server.forward-headers-strategy")?;
    let platform = reader.get::<String>("spring.main.cloud-platform")?;
    let is_behind_proxy = (strategy.map(|it| it != Strategy::None))
        .or(reader.get("server.use-forward-headers")?)
        .or(platform.map(|it| !it.eq_ignore_ascii_case("none")))
        .unwrap_or(reading.surroundings.is_on_platform);
    if !is_behind_proxy {
        return Ok(None);
    }
    Ok(Some(match reader.get("server.tomcat.remoteip.internal-proxies")? {
        Some(Parsed(proxies)) => proxies,
        None => PRIVATE_NETWORKS.parse()?,
    }))
}
