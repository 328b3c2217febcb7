//! Maps the Spring keys that mean the same to every server: its address, its name and its registry.

use std::collections::BTreeMap;

use anyhow::Context;
use muster_net::{Address, ServerUrl};

use super::SpringFile;
use crate::{Overrides, OwnSettings, Settings};

/// Spring's own default, which the old server's clients were given.
const DEFAULT_PORT: u16 = 8080;

/// Where Spring looks for Eureka if its file does not say.
pub(super) const DEFAULT_EUREKA: &str = "http://localhost:8761/eureka/";

/// What a file says that can only be applied once all layers of settings are known.
pub(super) struct Deferred {
    /// The host that the old server gave out as its own.
    advertised_host: Option<String>,
    /// It registered, and the file names no registry.
    assumes_registry: bool,
}

pub(super) fn map_listen(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    let host = spring.get::<String>("server.address")?.unwrap_or_else(|| "0.0.0.0".to_owned());
    let port = spring.get("server.port")?.unwrap_or(DEFAULT_PORT);
    spring.set("listen", Address::new(&host, port, false).to_string());
    Ok(())
}

/// Maps the keys that are neither for logins nor for TLS.
pub(super) fn map(spring: &mut SpringFile<'_>) -> anyhow::Result<Deferred> {
    map_listen(spring)?;
    for (key, setting) in [
        ("server.context-path", "path_prefix"),
        ("server.servlet.context-path", "path_prefix"),
        ("spring.application.name", "name"),
        ("eureka.instance.appname", "name"),
    ] {
        spring.copy::<String>(key, setting)?;
    }
    let registers = spring.registers()?;
    let urls = if registers { spring.eureka_urls()? } else { Vec::new() };
    if !urls.is_empty() {
        spring.set("registry", urls);
    }
    let by_ip = spring.get("eureka.instance.prefer-ip-address")? == Some(true);
    let host = if by_ip { "eureka.instance.ip-address" } else { "eureka.instance.hostname" };
    Ok(Deferred { advertised_host: spring.get(host)?, assumes_registry: registers })
}

impl SpringFile<'_> {
    /// The Eureka servers that the file names, with their credentials: those of its zones, or else `defaultZone`.
    pub fn eureka_urls(&self) -> anyhow::Result<Vec<String>> {
        type Lists = BTreeMap<String, Vec<String>>;
        let mut urls = self.get::<Lists>("eureka.client.service-url")?.unwrap_or_default();
        let region =
            self.get::<String>("eureka.client.region")?.unwrap_or_else(|| "us-east-1".to_owned());
        let zones = self
            .get::<Lists>("eureka.client.availability-zones")?
            .unwrap_or_default()
            .remove(&region);
        let zoned: Vec<_> =
            zones.iter().flatten().filter_map(|zone| urls.remove(zone)).flatten().collect();
        if !zoned.is_empty() {
            return Ok(zoned);
        }
        Ok(self.get("eureka.client.service-url.default-zone")?.unwrap_or_default())
    }

    /// Whether the old server registered itself with Eureka, as it does unless its file says otherwise.
    pub fn registers(&self) -> anyhow::Result<bool> {
        let switches = [
            "eureka.client.enabled",
            "eureka.client.register-with-eureka",
            "spring.cloud.discovery.enabled",
        ];
        switches
            .iter()
            .try_fold(true, |registers, key| Ok(self.get(key)? != Some(false) && registers))
    }
}

impl Deferred {
    /// The file's `overrides` may give a `registry`, or say that the server must have none.
    pub(super) fn given(self, overrides: &Overrides) -> Self {
        Self { assumes_registry: self.assumes_registry && !overrides.has("registry"), ..self }
    }

    pub(super) fn apply<T: OwnSettings>(self, settings: &mut Settings<T>) -> anyhow::Result<()> {
        let server = &mut settings.server;
        if self.assumes_registry && server.registry.is_empty() {
            server.registry.push(DEFAULT_EUREKA.parse::<ServerUrl>()?.assumed());
        }
        let Some(host) = self.advertised_host else { return Ok(()) };
        // The host is advertised with the final port, scheme and prefix, unless a higher layer has set `advertise`.
        let address =
            Address::new(&host, server.listen_address(T::PORT)?.port(), server.tls.is_on());
        if server.advertise.is_none() && address.port() != 0 {
            let url = format!("{}://{address}{}", address.scheme(), server.prefix()?);
            server.advertise = Some(url.parse().context("eureka.instance.hostname")?);
        }
        Ok(())
    }
}
