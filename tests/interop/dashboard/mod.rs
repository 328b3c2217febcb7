//! The dashboard in headless Chromium, in front of real servers. No test reloads a page to see a change.

mod breakers;
mod config;
mod fleet;
mod full;
mod oidc;
mod problems;
mod rollouts;
mod sign_in;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use muster_harness::{Browser, GitDaemon, Launch, Server};
use muster_net::{Dialer, Link};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use muster_sdk::Muster;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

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

/// A configuration server that fetches from `remote`. One that read the work tree could see a save before its commit.
fn config_server(remote: &GitDaemon) -> Result<Launch> {
    let launch = Launch::muster("muster-config")?.env("MUSTER_POLL_INTERVAL", "1s");
    Ok(launch.args(["--git-uri", &remote.uri()]))
}

/// Serves `routes` as an instance of the application, until the result is dropped.
async fn serve(application: &Muster, routes: Router) -> Result<JoinSet<()>> {
    let server = application.server(TcpListener::bind("127.0.0.1:0").await?).http(routes);
    let mut task = JoinSet::new();
    task.spawn(async move { drop(server.run(std::future::pending::<()>()).await) });
    Ok(task)
}

/// Opens an action's dialog and confirms it.
async fn confirm(browser: &mut Browser, verb: &str) -> Result<()> {
    browser.click(&format!("[data-opens]:text-is('{verb}')")).await?;
    browser.click("dialog[open] .primary").await
}

/// Checks that neither the page nor any table or map in it scrolls sideways.
async fn check_width(browser: &mut Browser) -> Result<()> {
    let wide = "[...document.querySelectorAll('html, .scroll')].filter((it) => it.scrollWidth > it.clientWidth)";
    let wide = browser.evaluate(&format!("{wide}.map((it) => it.innerText.slice(0, 80))")).await?;
    ensure!(wide == json!([]), "these are too wide: {wide}");
    Ok(())
}

/// Checks that the pages fit a phone, and show no markup from outside.
async fn check_on_a_phone(browser: &mut Browser, dashboard: &Server, paths: &[&str]) -> Result<()> {
    browser.call(json!(["setViewportSize", { "width": 360, "height": 740 }])).await?;
    for path in paths {
        browser.open(dashboard.url() + path).await?;
        browser.sees("#link", "Live").await?;
        check_width(browser).await.context(path.to_string())?;
        ensure!(
            browser.evaluate("!document.querySelector('main img')").await? == true,
            "{path} shows markup"
        );
    }
    browser.check_console(&[]).await
}
