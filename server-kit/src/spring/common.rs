//! The Spring keys that mean the same to every server.

use std::collections::BTreeMap;

use anyhow::Context;
use muster_sdk::net::Address;
use serde_json::json;

use super::{SpringFile, tls};
use crate::{OwnSettings, Settings};

/// Spring's own default, which the old server's clients were given.
const DEFAULT_PORT: u16 = 8080;

/// Maps the common keys, and returns the host that the old server gave out as its own, if its file names one.
pub(super) fn map(spring: &mut SpringFile<'_>) -> anyhow::Result<Option<String>> {
    let host = spring.get::<String>("server.address")?.unwrap_or_else(|| "0.0.0.0".to_owned());
    let port = spring.get("server.port")?.unwrap_or(DEFAULT_PORT);
    spring.set("listen", Address::new(&host, port, false).to_string());
    for (key, setting) in [
        ("server.context-path", "path_prefix"),
        ("server.servlet.context-path", "path_prefix"),
        ("spring.application.name", "name"),
        ("eureka.instance.appname", "name"),
    ] {
        spring.copy::<String>(key, setting)?;
    }
    map_user(spring)?;
    tls::map(spring)?;
    if spring.registers()? {
        spring.set("registry", spring.eureka_urls()?);
    }
    let by_ip = spring.get("eureka.instance.prefer-ip-address")? == Some(true);
    spring.get(if by_ip { "eureka.instance.ip-address" } else { "eureka.instance.hostname" })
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

/// Spring's one user could do everything, and so becomes the administrator.
fn map_user(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    // Spring Boot 1 had these keys without `spring.`.
    let either = |key: &str| -> anyhow::Result<Option<String>> {
        Ok(spring
            .get(&format!("spring.security.{key}"))?
            .or(spring.get(&format!("security.{key}"))?))
    };
    let (name, password) = (either("user.name")?, either("user.password")?);
    let switched_on =
        either("basic.enabled")?.is_some_and(|enabled| !enabled.eq_ignore_ascii_case("false"));
    if name.is_none() && password.is_none() && !switched_on {
        return Ok(());
    }
    spring.guards.login = true;
    let name = name.unwrap_or_else(|| "user".to_owned());
    let encoded =
        password.as_deref().and_then(|password| password.strip_prefix('{')?.split_once('}'));
    match encoded {
        Some(("bcrypt" | "argon2" | "argon2@SpringSecurity_v5_8", hash)) => {
            spring.set("users", json!([{ "name": name, "password_hash": hash, "admin": true }]));
        }
        Some(("noop", password)) => spring.set_administrator(name, Some(password)),
        None => spring.set_administrator(name, password.as_deref()),
        // Without a password the start fails and says so, unless a variable gives one.
        Some(_) => spring.set_administrator(name, None),
    }
    Ok(())
}

impl SpringFile<'_> {
    fn set_administrator(&mut self, name: String, password: Option<&str>) {
        self.set("user", name);
        self.set("password", password);
    }
}

/// Gives out `host` with the port, scheme and prefix that the server ends up with, unless a higher layer has decided.
pub(super) fn advertise<T: OwnSettings>(
    host: &str,
    settings: &mut Settings<T>,
) -> anyhow::Result<()> {
    let server = &mut settings.server;
    let address =
        Address::new(host, server.listen_address(T::PORT)?.port(), server.tls.cert.is_some());
    if server.advertise.is_none() && address.port() != 0 {
        let url = format!("{}://{address}{}", address.scheme(), server.prefix()?);
        server.advertise = Some(url.parse().context("eureka.instance.hostname")?);
    }
    Ok(())
}
