//! An edge that another project adds, through public items alone.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use axum::{Json, Router, extract::Path, routing::get};
use http::StatusCode;
use muster_harness::PATIENCE;
use muster_registry::{
    Settings,
    edge::{Api, Edge, Rejection, Status, Update, View, parse_service},
};
use muster_server_kit::{Caller, Running, Server};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::support::Client;

/// Serves the addresses of a service's instances at `/addresses/NAME`, and keeps the API for the test.
#[derive(Default)]
struct Addresses(OnceLock<Api>);

impl Edge for Addresses {
    fn mount(&self, server: &mut Server, api: &Api) -> Result<()> {
        let api = self.0.get_or_init(|| api.clone()).clone();
        let answer = move |caller: Caller, Path(name): Path<String>| async move {
            let name = parse_service(&name).map_err(|_| StatusCode::BAD_REQUEST)?;
            let addresses = api.poll(&caller, Some(&name), |view| {
                let listings = view.service(&name).into_iter().flat_map(|it| it.listings());
                let up = listings.filter(|listing| listing.status() == Status::Up);
                Vec::from_iter(up.map(|it| format!("{}:{}", it.record.host(), it.record.port)))
            });
            addresses.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
        };
        server.http(Router::new().route("/addresses/{name}", get(answer)));
        Ok(())
    }
}

struct Node {
    api: Api,
    url: String,
    _running: Running,
    _data: TempDir,
}

async fn start(mut settings: Settings) -> Result<Node> {
    let (edge, data) = (Addresses::default(), TempDir::new()?);
    settings.server.listen = Some("127.0.0.1:0".into());
    settings.server.data_dir = Some(data.path().into());
    let running = muster_registry::start_with(settings, &[&edge]).await?;
    let api = edge.0.into_inner().context("the edge was not mounted")?;
    let url = format!("http://{}", running.local_addr());
    Ok(Node { api, url, _running: running, _data: data })
}

#[tokio::test]
async fn a_drain_waits_for_an_edges_polling_callers() -> Result<()> {
    let node = start(Settings::default()).await?;
    let mut instance = Client::at(&node.url).attach("x").await?;
    let reply = reqwest::get(format!("{}/addresses/CART", node.url)).await?;
    assert_eq!(reply.text().await?, r#"["127.0.0.1:8080"]"#);
    instance.drain(PATIENCE);
    let progress = instance.progress(|_| true).await?;
    assert_eq!(progress.waiting_for, ["callers that poll, such as Eureka clients"]);
    Ok(())
}

#[tokio::test]
async fn a_drain_ends_when_an_edges_watcher_acknowledges() -> Result<()> {
    let node = start(Settings::default()).await?;
    let mut instance = Client::at(&node.url).attach("x").await?;
    let watch = node.api.watch(&Caller::administrator("test"), "shop", "one", false)?;
    watch.subscribe(Some(parse_service("cart")?))?;
    for status in [Status::Up, Status::Draining] {
        let update = timeout(PATIENCE, watch.next_update()).await?;
        let Update::Service { service, revision, listings, .. } = update else {
            bail!("expected a service's update, and got {update:?}")
        };
        assert_eq!(listings[0].status(), status);
        watch.acknowledge(&service, revision);
        if status == Status::Up {
            instance.drain(PATIENCE);
            assert_eq!(instance.progress(|_| true).await?.waiting_for, ["shop (one)"]);
        }
    }
    assert!(instance.progress(|progress| progress.finished).await?.waiting_for.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_edge_sees_only_what_its_caller_may_discover() -> Result<()> {
    let node = start(Settings::default()).await?;
    Client::at(&node.url).add("x").await?;
    let caller = Caller::with_grants("ann", serde_json::from_value(json!({"discover": "stock"}))?);
    let cart = parse_service("cart")?;
    let seen = |view: View<'_>| (view.services().count(), view.service(&cart).is_some());
    assert_eq!(node.api.read(&Caller::administrator("test"), None, seen)?, (1, true));
    assert_eq!(node.api.read(&caller, None, seen)?, (0, false));
    assert!(matches!(node.api.poll(&caller, Some(&cart), seen), Err(Rejection::Denied(_))));
    let watch = node.api.watch(&caller, "shop", "one", false)?;
    assert!(matches!(watch.subscribe(Some(cart)), Err(Rejection::Denied(_))));
    Ok(())
}

#[tokio::test]
async fn an_edge_gets_no_list_from_a_node_that_is_starting() -> Result<()> {
    let silent_peer = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut settings = Settings::default();
    settings.own.peers = vec![format!("http://{}", silent_peer.local_addr()?).parse()?];
    let (node, caller) = (start(settings).await?, Caller::administrator("test"));
    assert!(matches!(node.api.read(&caller, None, |_| ()), Err(Rejection::Starting)));
    assert!(matches!(node.api.poll(&caller, None, |_| ()), Err(Rejection::Starting)));
    assert!(matches!(node.api.watch(&caller, "shop", "one", false), Err(Rejection::Starting)));
    Ok(())
}
