//! What the pages say, in front of real servers. `tests/interop/dashboard` has the tests that need a browser.

mod config;
mod fleet;
mod outages;
mod refresh;
mod secrets;

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, eventually};
use muster_net::{Dialer, Link};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};

/// The page, once it shows `text`.
async fn page(dashboard: &Server, path: &str, text: &str) -> Result<String> {
    eventually(text, async || {
        let page = dashboard.get_text(path).await?;
        ensure!(page.contains(text), "{page}");
        Ok(page)
    })
    .await
}

/// A dashboard that knows of one server.
async fn dashboard(flag: &str, server: &Server) -> Result<Server> {
    Launch::muster("muster-dashboard")?.args([flag, &server.url()]).start().await
}

/// Sends an action's form, and returns the status and the text of the answer.
async fn act(dashboard: &Server, form: &'static str) -> Result<(u16, String)> {
    let request =
        dashboard.post("/act").header("content-type", "application/x-www-form-urlencoded");
    let response = request.body(form).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

fn client(registry: &Server) -> Result<RegistryClient<Link>> {
    Ok(RegistryClient::new(Link::new(registry.url().parse()?, Dialer::default())))
}

/// An instance of `orders`.
fn instance(id: &str) -> Instance {
    let (service, host) = ("orders".into(), "localhost".into());
    Instance { service, id: id.into(), host, port: 9, ..Instance::default() }
}

async fn register(registry: &Server, instance: Instance) -> Result<()> {
    let lease = Some(std::time::Duration::from_secs(600).try_into()?);
    let request = RegisterRequest { instance: Some(instance), lease, last_stamp: None };
    client(registry)?.register(request).await?;
    Ok(())
}
