//! Alerts reach a webhook at least once, and just once from a whole cluster.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::{Router, extract::State, http::StatusCode, routing::post};
use muster_harness::{Launch, PATIENCE, eventually, free_port};
use muster_proto::{cluster::NodeState, journal::Problem};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    time::timeout,
};

use super::failing_link;
use crate::support::{Client, launch};

#[derive(Default)]
struct Inbox {
    is_down: bool,
    alerts: Vec<Value>,
}

struct Webhook {
    url: String,
    inbox: Arc<Mutex<Inbox>>,
}

impl Webhook {
    async fn start() -> Result<Self> {
        let (listener, inbox) =
            (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Inbox>>::default());
        let url = format!("http://{}/hook/hunter2", listener.local_addr()?);
        let take = async |State(inbox): State<Arc<Mutex<Inbox>>>, body: String| {
            let mut inbox = inbox.lock();
            if inbox.is_down {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            inbox.alerts.push(serde_json::from_str(&body).expect("an alert is JSON"));
            StatusCode::OK
        };
        let routes = Router::new().route("/hook/hunter2", post(take)).with_state(inbox.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, inbox })
    }

    fn registry(&self) -> Result<Launch> {
        Ok(launch()?.env("MUSTER_ALERTS_WEBHOOK", &self.url).env("MUSTER_ALERTS_SETTLE", "100ms"))
    }

    /// Waits until the alerts about `key` have had these states.
    async fn until_told(&self, key: &str, states: &[&str]) -> Result<Vec<Value>> {
        eventually(&format!("the alerts {states:?} about {key}"), async || {
            let mut alerts = self.inbox.lock().alerts.clone();
            alerts.retain(|alert| alert["key"] == key);
            ensure!(alerts.iter().map(|alert| &alert["state"]).eq(states), "it has {alerts:#?}");
            Ok(alerts)
        })
        .await
    }
}

const KEY: &str = "link_failing/shop/cart";

#[tokio::test]
async fn a_cluster_tells_once_of_what_two_servers_raise_and_goes_on_without_its_speaker()
-> Result<()> {
    let webhook = Webhook::start().await?;
    let ports = [free_port()?, free_port()?, free_port()?];
    let peers = ports.map(|port| format!("http://127.0.0.1:{port}")).join(",");
    // Only the first two have the webhook, so one of them speaks.
    let launches = [webhook.registry()?, webhook.registry()?, launch()?];
    let nodes = launches
        .into_iter()
        .zip(ports)
        .map(|(node, port)| node.port(port).args(["--peers", &peers]).spawn());
    let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
    for (run, node) in (0..).zip(&mut nodes) {
        node.ready().await?;
        Client::of(node).until_peers_are(&[NodeState::Up; 2]).await?;
        let marker = Problem { key: format!("marker/{run}"), ..failing_link() };
        Client::of(node).report(run, &[marker], &[]).await?;
    }
    // Once each node has every other's marker, they all share.
    for node in &nodes {
        eventually("every marker", async || {
            let shown = node.get_text("/metrics").await?;
            ensure!(shown.matches("key=\"marker/").count() == 3, "{shown}");
            Ok(())
        })
        .await?;
    }
    let [b, c] = [1, 2].map(|index| Client::of(&nodes[index]));
    b.report(1, &[failing_link()], &[]).await?;
    c.report(2, &[failing_link()], &[]).await?;
    webhook.until_told(KEY, &["open"]).await?;
    b.report(1, &[], &[]).await?;
    c.report(2, &[], &[]).await?;
    let alerts = webhook.until_told(KEY, &["open", "closed"]).await?;
    assert_eq!(
        (&alerts[1]["startedAt"], &alerts[1]["service"]),
        (&alerts[0]["startedAt"], &"cart".into())
    );

    for (stopped, node) in nodes.iter_mut().enumerate().take(2) {
        node.kill()?;
        let key = format!("later/{stopped}");
        c.report(2, &[Problem { key: key.clone(), ..failing_link() }], &[]).await?;
        eventually("an alert from the other node", async || {
            ensure!(webhook.inbox.lock().alerts.iter().any(|alert| alert["key"] == *key));
            Ok(())
        })
        .await?;
        if stopped == 0 {
            node.restart().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_a_webhook_missed_reaches_it_after_its_outage_and_a_restart() -> Result<()> {
    let webhook = Webhook::start().await?;
    webhook.inbox.lock().is_down = true;
    let mut server = webhook.registry()?.start().await?;
    let client = Client::of(&server);
    client.report(1, &[failing_link()], &[]).await?;
    client
        .until_open(&[
            KEY,
            &format!(
                "alerts_failing/alerts.webhook[0] at {}",
                webhook.url.split('/').nth(2).unwrap_or_default()
            ),
        ])
        .await?;
    client.report(1, &[], &[]).await?;
    eventually("the link to be well", async || {
        ensure!(server.metric(r#"muster_problems{severity="critical"}"#).await? == 0);
        Ok(())
    })
    .await?;
    server.stop().await?;
    assert!(!server.log().contains("hunter2"));

    webhook.inbox.lock().is_down = false;
    server.restart().await?;
    webhook.until_told(KEY, &["open", "closed"]).await.map(drop)
}

#[tokio::test]
async fn only_a_webhook_with_tls_that_is_not_exempt_goes_through_the_proxy() -> Result<()> {
    let (plain, proxy) = (Webhook::start().await?, TcpListener::bind("127.0.0.1:0").await?);
    let (exempt, behind) = (TcpListener::bind("127.0.0.1:0").await?, free_port()?);
    let url = format!("http://ann:pw@{}", proxy.local_addr()?);
    let server = plain
        .registry()?
        .env("MUSTER_ALERTS_SLACK", format!("https://127.0.0.1:{behind}/hunter2"))
        .env(
            "MUSTER_ALERTS_ALERTMANAGER",
            format!("https://localhost:{}", exempt.local_addr()?.port()),
        )
        .env("HTTPS_PROXY", &url)
        .env("HTTP_PROXY", &url)
        .env("NO_PROXY", "localhost")
        .start()
        .await?;
    Client::of(&server).report(1, &[failing_link()], &[]).await?;

    let (mut socket, mut head) =
        (BufReader::new(timeout(PATIENCE, proxy.accept()).await??.0), String::new());
    while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await? > 0 {}
    assert!(head.starts_with(&format!("CONNECT 127.0.0.1:{behind} ")), "{head}");
    assert!(head.contains("Basic YW5uOnB3") && !head.contains("hunter2"), "{head}");
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    assert_eq!(socket.read_u8().await?, 22, "a TLS handshake begins with this byte");
    timeout(PATIENCE, exempt.accept()).await??;
    plain.until_told(KEY, &["open"]).await.map(drop)
}
