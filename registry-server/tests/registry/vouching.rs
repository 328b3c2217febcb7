//! Credentials go to no address that a caller without any could have put in the registry.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, extract::Request, http::StatusCode};
use muster_harness::{PATIENCE, Server, mirror::Backend};
use muster_net::Address;
use muster_proto::registry::Instance;
use muster_sdk::Muster;
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};

use crate::support::{Client, instance, launch};

/// Stands in for a server, and notes the path of each request and whether it had credentials.
struct StandIn(Backend, mpsc::UnboundedReceiver<(String, bool)>);

impl StandIn {
    async fn start() -> Result<Self> {
        let (note, notes) = mpsc::unbounded_channel();
        let answer = async move |request: Request| {
            let has_credentials = request.headers().contains_key("authorization");
            _ = note.send((request.uri().path().to_owned(), has_credentials));
            StatusCode::SERVICE_UNAVAILABLE
        };
        Ok(Self(Backend::serving(Router::new().fallback(answer)).await?, notes))
    }

    async fn as_aggregator(registry: &Client) -> Result<Self> {
        let stand_in = Self::start().await?;
        let port = stand_in.0.url().parse::<Address>()?.port();
        let (service, port) = ("muster-turbine".into(), port.into());
        let aggregator = Instance { service, port, ..instance(&port.to_string()) };
        registry.register(aggregator, Duration::from_secs(600)).await?;
        Ok(stand_in)
    }

    /// Whether the next call of `method` has credentials.
    async fn is_shown_credentials(&mut self, method: &str) -> Result<bool> {
        loop {
            let next = timeout(PATIENCE, self.1.recv()).await;
            let (path, shown) = next.ok().flatten().context(format!("no {method} came"))?;
            if path.ends_with(method) {
                return Ok(shown);
            }
        }
    }
}

/// A node with an administrator, and with these grants for everyone else.
async fn start(anonymous: &str) -> Result<Server> {
    let folder = TempDir::new()?;
    let file = folder.path().join("settings.yml");
    let users = format!("users: [{{ name: anonymous, grants: {anonymous} }}]");
    fs::write(&file, format!("user: admin\npassword: hunter2\n{users}"))?;
    launch()?.arg("--settings").arg(file).start().await
}

fn as_admin(node: &Server) -> String {
    format!("http://admin:hunter2@{}", node.addr())
}

async fn reporting_application(node: &Server) -> Result<Muster> {
    let builder = Muster::builder("shop").registry(as_admin(node)).without_config_server();
    let muster = builder.connect().await?;
    muster.breaker("rank");
    Ok(muster)
}

#[tokio::test]
async fn only_an_aggregator_that_a_user_registered_is_shown_credentials() -> Result<()> {
    let node = start("{ register: 'muster-*' }").await?;
    let mut by_anyone = StandIn::as_aggregator(&Client::of(&node)).await?;
    let mut by_user = StandIn::as_aggregator(&Client::at(&as_admin(&node))).await?;
    let _application = reporting_application(&node).await?;
    assert!(!by_anyone.is_shown_credentials("/Report").await?);
    assert!(by_user.is_shown_credentials("/Report").await?);
    Ok(())
}

#[tokio::test]
async fn where_anyone_may_be_a_peer_no_aggregator_or_learnt_node_is_shown_credentials() -> Result<()>
{
    let mut node = start("{ peer: true }").await?;
    let admin = Client::at(&as_admin(&node));
    let mut learnt = StandIn::start().await?;
    let _peer =
        launch()?.args(["--peers", &node.url(), "--advertise", &learnt.0.url()]).start().await?;
    assert!(!learnt.is_shown_credentials("/Gossip").await?);

    // A watch names the nodes before it lists anything, so a report shows that the application knows of both.
    let mut aggregator = StandIn::as_aggregator(&admin).await?;
    let _application = reporting_application(&node).await?;
    assert!(!aggregator.is_shown_credentials("/Report").await?);
    node.kill()?;
    assert!(!learnt.is_shown_credentials("/Watch").await?);
    Ok(())
}
