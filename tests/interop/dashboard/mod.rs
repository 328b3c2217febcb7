//! The dashboard in headless Chromium, in front of real servers. No test reloads a page to see a change.

mod breakers;
mod config;
mod fleet;
mod oidc;
mod sign_in;

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_harness::{Browser, Launch, Server};
use muster_net::{Dialer, Link};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use serde_json::json;

/// Text that would run, or at least add an element, if it were taken for HTML.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn link(url: &str) -> Result<Link> {
    Ok(Link::new(url.parse()?, Dialer::default()))
}

fn dashboard(registry: &str) -> Result<Launch> {
    Ok(Launch::muster("muster-dashboard")?.args(["--registry", registry]))
}

fn instance(service: &str, id: &str) -> Instance {
    Instance {
        service: service.into(),
        id: id.into(),
        host: "127.0.0.1".into(),
        port: 9,
        ..Instance::default()
    }
}

async fn register(registry: &Link, instance: Instance) -> Result<()> {
    register_for(registry, instance, Duration::from_secs(600)).await
}

async fn register_for(registry: &Link, instance: Instance, lease: Duration) -> Result<()> {
    let lease = Some(lease.try_into()?);
    let request = RegisterRequest { instance: Some(instance), lease, last_stamp: None };
    RegistryClient::new(registry.clone()).register(request).await?;
    Ok(())
}

/// Opens an action's dialog and confirms it.
async fn confirm(browser: &mut Browser, verb: &str) -> Result<()> {
    browser.click(&format!("[data-opens]:text-is('{verb}')")).await?;
    browser.click("dialog[open] .primary").await
}

/// Checks that the pages fit a phone, and show no markup from outside.
async fn check_on_a_phone(browser: &mut Browser, dashboard: &Server, paths: &[&str]) -> Result<()> {
    browser.call(json!(["setViewportSize", { "width": 360, "height": 740 }])).await?;
    for path in paths {
        browser.open(dashboard.url() + path).await?;
        browser.sees("#link", "Live").await?;
        let sound = "document.documentElement.scrollWidth <= innerWidth && !document.querySelector('main img')";
        ensure!(browser.evaluate(sound).await? == true, "{path} overflows, or shows markup");
    }
    browser.check_console(&[]).await
}
