//! Maps the keys of an Eureka server's `application.yml` to the registry's settings, so that the file can be reused.

use anyhow::{Context, ensure};
use muster_net::ServerUrl;
use muster_server_kit::SpringFile;

const URLS: &str = "eureka.client.service-url";

pub(super) fn map_spring_file(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    let is_own = own_address(spring)?;
    let (mut peers, mut has_password) = (Vec::new(), false);
    for text in spring.eureka_urls()?.into_iter().filter(|text| !text.trim().is_empty()) {
        let url: ServerUrl = text.parse().context(URLS)?;
        has_password |= url.credentials().is_some();
        if !is_own(&url) {
            peers.push(text);
        }
    }
    // The URLs are this server's own and its peers', which all have the same login.
    if has_password {
        spring.shows_login(URLS, "it holds a password");
    }
    // Each may be either kind of node, and will change kind during a migration.
    spring.set("peers", peers.clone());
    spring.set("eureka.peers", peers);

    // A node lists itself directly, since its peers may not speak gRPC yet.
    spring.set("eureka.list_self", spring.registers()?);
    spring.set("registry", Vec::<String>::new());

    spring.copy::<bool>("eureka.server.enable-self-preservation", "self_preservation.enabled")?;
    if let Some(kept) = spring.get::<f64>("eureka.server.renewal-percent-threshold")? {
        ensure!(
            (0.0..=1.0).contains(&kept),
            "eureka.server.renewal-percent-threshold must be from 0 to 1"
        );
        // No loss is too large for a threshold of 0.
        if kept == 0.0 {
            spring.set("self_preservation.enabled", false);
        } else {
            spring.set("self_preservation.share", 1.0 - kept);
        }
    }
    Ok(())
}

/// How the old server knew itself in its list of peers. A standalone server's list has nothing else.
fn own_address(spring: &SpringFile<'_>) -> anyhow::Result<impl Fn(&ServerUrl) -> bool + use<>> {
    let url = spring.get::<String>("eureka.server.my-url")?.map(|url| url.parse()).transpose();
    let mut hosts = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
    for key in ["eureka.instance.hostname", "eureka.instance.ip-address"] {
        hosts.extend(spring.get(key)?);
    }
    let own: Option<ServerUrl> = url.context("eureka.server.my-url")?;
    let port: u16 = spring.get("server.port")?.unwrap_or(8080);
    // Unlike Eureka, this compares ports too, so that several nodes can share a host.
    Ok(move |url: &ServerUrl| {
        let address = url.address();
        let is_own_host = hosts.iter().any(|host| host.eq_ignore_ascii_case(address.host()));
        own.as_ref().is_some_and(|own| own.address() == address)
            || (is_own_host && address.port() == port)
    })
}
