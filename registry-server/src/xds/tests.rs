//! The protocol, message by message, against a running node. `tests/interop/other_languages` has the real clients.

use std::{collections::BTreeMap, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, eventually};
use muster_net::{Dialer, Link};
use muster_proto::{
    Codec,
    registry::{
        DrainProgress, DrainRequest, Instance, InstanceKey, RegisterRequest, Status as Health,
        registry_client::RegistryClient,
    },
};
use muster_server_kit::{Journal, Running, Server};
use prost::Message;
use serde_json::json;
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Request, Status, Streaming};

use super::messages::{
    Any, Cluster, ClusterLoadAssignment, DiscoveryRequest, DiscoveryResponse, ErrorDetail,
    HttpConnectionManager, Listener, Locality, Node, Typed,
};
use crate::{
    Settings,
    edge::{Api, Edge},
};

struct Registry {
    link: Link,
    journal: Journal,
    _running: Running,
    _data: TempDir,
}

impl Edge for OnceLock<Journal> {
    fn mount(&self, server: &mut Server, _: &Api) -> Result<()> {
        self.get_or_init(|| server.journal());
        Ok(())
    }
}

impl Registry {
    async fn start(mut settings: Settings) -> Result<Self> {
        let (journal, data) = (OnceLock::new(), TempDir::new()?);
        settings.server.listen = Some("127.0.0.1:0".into());
        settings.server.data_dir = Some(data.path().into());
        let running = crate::start_with(settings, &[&journal]).await?;
        let link =
            Link::new(format!("http://{}", running.local_addr()).parse()?, Dialer::default());
        let journal = journal.into_inner().context("the edge was not mounted")?;
        Ok(Self { link, journal, _running: running, _data: data })
    }

    async fn add(&self, instance: Instance) -> Result<()> {
        let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
        RegistryClient::new(self.link.clone()).register(request).await?;
        Ok(())
    }

    async fn drain(&self, port: u32) -> Result<Streaming<DrainProgress>> {
        let key = Some(InstanceKey { service: "stock".into(), id: port.to_string() });
        let request = DrainRequest { key, ..DrainRequest::default() };
        Ok(RegistryClient::new(self.link.clone()).drain(request).await?.into_inner())
    }

    async fn connect(&self, zone: &str) -> Result<Client, Status> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let path =
            "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
        let mut grpc = tonic::client::Grpc::new(self.link.clone());
        let request = Request::new(UnboundedReceiverStream::new(outbound));
        let responses = grpc.streaming(request, path.parse().unwrap(), Codec::default()).await?;
        let locality = Locality { zone: zone.into(), ..Locality::default() };
        let node = Some(Node {
            id: "shared".into(),
            cluster: "orders".into(),
            locality,
            ..Node::default()
        });
        Ok(Client { requests, responses: responses.into_inner(), node, names: BTreeMap::new() })
    }

    async fn until_problems_are(&self, expected: &[&str]) -> Result<Vec<String>> {
        eventually(&format!("the problems to be {expected:?}"), async || {
            let mut raised = self.journal.raised();
            raised.retain(|problem| problem.key.starts_with("xds"));
            ensure!(raised.iter().map(|it| &it.key).eq(expected), "they are {raised:?}");
            Ok(raised.into_iter().map(|problem| problem.cause).collect())
        })
        .await
    }
}

fn stock(port: u32) -> Instance {
    let (service, id, host) = ("stock".into(), port.to_string(), "127.0.0.1".into());
    Instance { service, id, host, port, ..Instance::default() }
}

struct Client {
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
    node: Option<Node>,
    names: BTreeMap<String, Vec<String>>,
}

impl Client {
    fn send(&mut self, type_url: &str, request: DiscoveryRequest) {
        let (node, resource_names) = (self.node.take(), self.names[type_url].clone());
        let type_url = type_url.into();
        _ = self.requests.send(DiscoveryRequest { node, resource_names, type_url, ..request });
    }

    fn want<T: Typed>(&mut self, names: &[&str]) {
        self.names.insert(T::TYPE_URL.into(), names.iter().map(|&name| name.into()).collect());
        self.send(T::TYPE_URL, DiscoveryRequest::default());
    }

    fn answer(&mut self, response: &DiscoveryResponse, refusal: Option<&str>) {
        let answer = DiscoveryRequest {
            version_info: refusal.map_or(response.version_info.clone(), |_| String::new()),
            response_nonce: response.nonce.clone(),
            error_detail: refusal.map(|message| ErrorDetail { message: message.into() }),
            ..DiscoveryRequest::default()
        };
        self.send(&response.type_url, answer);
    }

    async fn next<T: Typed + Default>(&mut self) -> Result<(DiscoveryResponse, Vec<T>)> {
        let response = timeout(PATIENCE, self.responses.message()).await??.context("it ended")?;
        assert_eq!(response.type_url, T::TYPE_URL);
        let decode = |any: &bytes::Bytes| T::decode(&*Any::decode(any.clone())?.value);
        let resources = response.resources.iter().map(decode).collect::<Result<_, _>>()?;
        Ok((response, resources))
    }

    /// Accepts the next endpoints, and gives each locality as `PRIORITY ZONE WEIGHT: PORTS`.
    async fn accept(&mut self) -> Result<Vec<String>> {
        let (response, mut assignments) = self.next::<ClusterLoadAssignment>().await?;
        self.answer(&response, None);
        Ok(Vec::from_iter(assignments.remove(0).endpoints.into_iter().map(|it| {
            let ports =
                it.lb_endpoints.iter().map(|it| it.endpoint.address.socket_address.port_value);
            let (zone, ports) = (it.locality.zone, Vec::from_iter(ports));
            format!("{} {zone} {}: {ports:?}", it.priority, it.load_balancing_weight)
        })))
    }

    async fn follow(&mut self, name: &str) -> Result<Vec<String>> {
        self.want::<ClusterLoadAssignment>(&[name]);
        self.accept().await
    }
}

/// Whom the drain is waiting for, once it has stood still for longer than a client takes to apply an update.
async fn settled(drain: &mut Streaming<DrainProgress>) -> Result<Vec<String>> {
    let mut last = drain.message().await?.context("the drain said nothing")?;
    while let Ok(Ok(Some(next))) = timeout(Duration::from_millis(800), drain.message()).await {
        last = next;
    }
    Ok(last.waiting_for)
}

async fn finished(mut drain: Streaming<DrainProgress>) -> Result<()> {
    loop {
        let progress = timeout(PATIENCE, drain.message()).await??.context("it ended")?;
        if progress.finished {
            assert_eq!(progress.waiting_for, [""; 0]);
            return Ok(());
        }
    }
}

#[tokio::test]
async fn weights_and_zones_become_localities() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    for (port, zone, weight) in [(1, "a", 1), (2, "a", 1), (3, "a", 5), (4, "b", 1), (5, "b", 0)] {
        registry.add(Instance { zone: zone.into(), weight: Some(weight), ..stock(port) }).await?;
    }
    registry.add(Instance { id: "same address".into(), zone: "b".into(), ..stock(4) }).await?;
    let everywhere = ["0 a 2: [1, 2]", "0 a 5: [3]", "0 b 1: [4]"];
    assert_eq!(registry.connect("").await?.follow("stock").await?, everywhere);
    assert_eq!(registry.connect("c").await?.follow("stock").await?, everywhere);
    let mut near = registry.connect("a").await?;
    assert_eq!(near.follow("stock").await?, ["0 a 2: [1, 2]", "0 a 5: [3]", "1 b 1: [4]"]);
    registry.add(Instance { zone: "a".into(), status: Health::Down.into(), ..stock(3) }).await?;
    assert_eq!(near.accept().await?, ["0 a 2: [1, 2]", "0 b 1: [4]"]);
    registry.add(Instance { weight: Some(u32::MAX), ..stock(6) }).await?;
    assert_eq!(near.accept().await?, ["0  858993459: [6]", "0 a 1: [1, 2]", "0 b 1: [4]"]);
    Ok(())
}

#[tokio::test]
async fn an_unknown_name_has_a_listener_and_no_endpoints_until_it_registers() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    let mut client = registry.connect("").await?;
    client.want::<Listener>(&["Stock"]);
    assert_eq!(client.next::<Listener>().await?.1[0].name, "Stock");
    client.want::<Cluster>(&["stock"]);
    assert_eq!(client.next::<Cluster>().await?.1[0].name, "stock");
    assert_eq!(client.follow("stock").await?, [""; 0]);

    let metadata =
        [("muster.timeout", "3s"), ("gRPC_port", "9")].map(|(k, v)| (k.into(), v.into()));
    registry.add(Instance { metadata: metadata.into(), ..stock(1) }).await?;
    let listener = client.next::<Listener>().await?.1.remove(0);
    let manager = HttpConnectionManager::decode(&*listener.api_listener.api_listener.value)?;
    let action = &manager.route_config.virtual_hosts[0].routes[0].route;
    assert_eq!(action.max_stream_duration.as_ref().unwrap().max_stream_duration.seconds, 3);
    assert_eq!(client.accept().await?, ["0  1: [9]"]);

    client.want::<Listener>(&["Stock", "other"]);
    assert_eq!(client.next::<Listener>().await?.1.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_the_ack_of_each_stream_and_a_nack_is_a_problem() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    registry.add(stock(1)).await?;
    registry.add(stock(2)).await?;
    let (mut one, mut other) = (registry.connect("").await?, registry.connect("").await?);
    let mut idle = registry.connect("").await?;
    idle.want::<Listener>(&["stock"]);
    idle.next::<Listener>().await?;
    one.follow("stock").await?;
    other.follow("stock").await?;

    let mut drain = registry.drain(1).await?;
    assert_eq!(one.accept().await?, ["0  1: [2]"]);
    let (refused, _) = other.next::<ClusterLoadAssignment>().await?;
    other.answer(&refused, Some("no\nthanks"));
    // It repeats the nonce of the NACK, and is no ACK.
    let repeat = DiscoveryRequest { response_nonce: refused.nonce, ..DiscoveryRequest::default() };
    other.send(ClusterLoadAssignment::TYPE_URL, repeat);
    let causes = registry.until_problems_are(&["xds_refused/orders/endpoints"]).await?;
    assert!(causes[0].ends_with("no thanks"), "{causes:?}");
    let waiting = settled(&mut drain).await?;
    assert!(waiting.iter().any(|it| it.starts_with("orders (xDS at 127.0.0.1")), "{waiting:?}");

    registry.add(stock(3)).await?;
    one.accept().await?;
    assert_eq!(other.accept().await?, ["0  2: [2, 3]"]);
    finished(drain).await?;
    registry.until_problems_are(&[]).await.map(drop)
}

#[tokio::test]
async fn an_instance_that_clients_cannot_use_is_a_problem_while_one_follows_it() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    registry.add(Instance { host: "stock.test".into(), ..stock(1) }).await?;
    registry
        .add(Instance { host: "stock.test".into(), ip: "127.0.0.2".into(), ..stock(2) })
        .await?;
    let mut client = registry.connect("").await?;
    assert_eq!(client.follow("stock").await?, ["0  1: [2]"]);
    let causes = registry.until_problems_are(&["xds_instance_unfit/stock"]).await?;
    assert!(causes[0].contains("no IP address"));
    drop(client);
    registry.until_problems_are(&[]).await.map(drop)
}

#[tokio::test]
async fn a_client_is_told_only_what_it_may_discover() -> Result<()> {
    let with = |grants| -> Result<Settings> {
        let mut settings = Settings::default();
        settings.server.users =
            serde_json::from_value(json!([{"name": "anonymous", "grants": grants}]))?;
        Ok(settings)
    };
    let registry = Registry::start(with(json!({"register": "stock"}))?).await?;
    assert_eq!(registry.connect("").await.err().map(|it| it.code()), Some(Code::Unauthenticated));

    let registry = Registry::start(with(json!({"register": "stock", "discover": "cart"}))?).await?;
    registry.add(stock(1)).await?;
    let mut client = registry.connect("").await?;
    assert_eq!(client.follow("stock").await?, [""; 0]);
    // It could not register as `orders`, so the problem is not put on that service.
    registry.until_problems_are(&["xds_denied/anonymous"]).await.map(drop)
}

#[tokio::test]
async fn a_node_that_is_starting_sends_nothing() -> Result<()> {
    let silent_peer = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut settings = Settings::default();
    settings.own.peers = vec![format!("http://{}", silent_peer.local_addr()?).parse()?];
    let registry = Registry::start(settings).await?;
    let mut client = registry.connect("").await?;
    client.want::<ClusterLoadAssignment>(&["stock"]);
    assert_eq!(client.responses.message().await.err().map(|it| it.code()), Some(Code::Unavailable));
    Ok(())
}

#[tokio::test]
async fn every_client_but_javas_detects_outliers() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    for (user_agent, detects) in [("gRPC Go", true), ("gRPC Java", false)] {
        let mut client = registry.connect("").await?;
        client.node = Some(Node { user_agent_name: user_agent.into(), ..Node::default() });
        client.want::<Cluster>(&["stock"]);
        assert_eq!(client.next::<Cluster>().await?.1[0].outlier_detection.is_some(), detects);
    }
    Ok(())
}

#[tokio::test]
async fn clients_cannot_crowd_out_the_nodes_other_problems() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    let names = Vec::from_iter((0..101).map(|number| format!("s{number}")));
    for name in &names {
        let unfit = Instance { service: name.clone(), host: "stock.test".into(), ..stock(1) };
        registry.add(unfit).await?;
    }
    let mut client = registry.connect("").await?;
    client.want::<Listener>(&Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!(client.next::<Listener>().await?.1.len(), 101);
    assert_eq!(
        registry.journal.raised().iter().filter(|it| it.key.starts_with("xds")).count(),
        100
    );
    Ok(())
}

#[tokio::test]
async fn a_service_whose_errors_are_answers_has_no_outliers() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    let mut client = registry.connect("").await?;
    client.want::<Cluster>(&["stock"]);
    assert!(client.next::<Cluster>().await?.1[0].outlier_detection.is_some());
    let metadata = [("muster.errors".into(), "ignore".into())].into();
    registry.add(Instance { metadata, ..stock(1) }).await?;
    assert!(client.next::<Cluster>().await?.1[0].outlier_detection.is_none());
    Ok(())
}

#[tokio::test]
async fn a_client_keeps_its_endpoints_while_a_node_that_lost_them_refills() -> Result<()> {
    let mut settings = Settings::default();
    settings.own.leases.refill = Duration::from_secs(3600);
    let registry = Registry::start(settings).await?;
    let mut client = registry.connect("").await?;
    client.names.insert(ClusterLoadAssignment::TYPE_URL.into(), vec!["stock".into()]);
    let again = DiscoveryRequest { version_info: "7".into(), ..DiscoveryRequest::default() };
    client.send(ClusterLoadAssignment::TYPE_URL, again);
    registry.add(stock(1)).await?;
    // What it has never been told of is answered at once.
    client.want::<ClusterLoadAssignment>(&["stock", "cart"]);
    let (_, assignments) = client.next::<ClusterLoadAssignment>().await?;
    assert_eq!(Vec::from_iter(assignments.iter().map(|it| &*it.cluster_name)), ["cart"]);
    assert_eq!(registry.connect("").await?.follow("stock").await?, ["0  1: [1]"]);
    Ok(())
}

#[tokio::test]
async fn withheld_endpoints_are_sent_when_the_refill_ends() -> Result<()> {
    let mut settings = Settings::default();
    settings.own.leases.refill = Duration::from_secs(1);
    let registry = Registry::start(settings).await?;
    let mut client = registry.connect("").await?;
    client.names.insert(ClusterLoadAssignment::TYPE_URL.into(), vec!["stock".into()]);
    let again = DiscoveryRequest { version_info: "7".into(), ..DiscoveryRequest::default() };
    client.send(ClusterLoadAssignment::TYPE_URL, again);
    assert_eq!(client.accept().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn instances_that_have_the_name_for_an_alias_come_and_go() -> Result<()> {
    let registry = Registry::start(Settings::default()).await?;
    let depot = |port, alias: &str| Instance {
        service: "depot".into(),
        metadata: [("eureka.vipAddress".into(), alias.into())].into(),
        ..stock(port)
    };
    registry.add(stock(1)).await?;
    let mut client = registry.connect("").await?;
    assert_eq!(client.follow("stock").await?, ["0  1: [1]"]);
    for (instance, expected) in [
        (depot(2, "stock"), "0  2: [1, 2]"),
        (depot(3, "stock"), "0  3: [1, 2, 3]"),
        (depot(3, "other"), "0  2: [1, 2]"),
        (depot(2, "other"), "0  1: [1]"),
    ] {
        registry.add(instance).await?;
        assert_eq!(client.accept().await?, [expected]);
    }
    Ok(())
}
