//! DNS and xDS, against a node that runs in this process.

#[path = "../../../registry-server/src/xds/messages.rs"]
#[expect(dead_code, reason = "a client needs few of them")]
mod messages;

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use futures_util::stream;
use hickory_proto::op::{Message as DnsMessage, MessageType};
use muster_harness::{eventually, free_port};
use muster_net::{Dialer, Link};
use muster_proto::{
    Codec,
    registry::{Instance, RegisterRequest, registry_client::RegistryClient},
};
use muster_registry::Settings;
use muster_server_kit::Running;
use prost::Message;
use tempfile::TempDir;
use tokio::net::UdpSocket;
use tonic::{Request, Status, client::Grpc};

use self::messages::{
    Any, Cluster, ClusterLoadAssignment, DiscoveryRequest, DiscoveryResponse,
    HttpConnectionManager, Listener, LoadStatsRequest, LoadStatsResponse, Typed,
};
use crate::RUNTIME;

const ADS: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const LRS: &str = "/envoy.service.load_stats.v3.LoadReportingService/StreamLoadStats";

struct Node {
    link: Link,
    dns: UdpSocket,
    _parts: (Running, TempDir),
}

static NODE: LazyLock<Node> = LazyLock::new(|| RUNTIME.block_on(Node::start()).unwrap());

impl Node {
    async fn start() -> anyhow::Result<Self> {
        let (mut settings, data) = (Settings::default(), TempDir::new()?);
        let dns_address = format!("127.0.0.1:{}", free_port()?);
        settings.server.listen = Some("127.0.0.1:0".into());
        settings.server.data_dir = Some(data.path().into());
        settings.own.dns.listen = Some(dns_address.clone());
        let running = muster_registry::start(settings).await?;
        let link =
            Link::new(format!("http://{}", running.local_addr()).parse()?, Dialer::default());
        let node =
            Self { link, dns: UdpSocket::bind("127.0.0.1:0").await?, _parts: (running, data) };
        node.dns.connect(dns_address).await?;
        // Too many for one datagram.
        for port in 1..100 {
            eventually("a registration", async || {
                Ok(node.add("stock", port, BTreeMap::new()).await?)
            })
            .await?;
        }
        Ok(node)
    }

    async fn add(
        &self,
        service: &str,
        port: u32,
        metadata: BTreeMap<String, String>,
    ) -> Result<(), Status> {
        let (service, id, host) = (service.into(), port.to_string(), format!("127.0.0.{port}"));
        let instance = Some(Instance { service, id, host, port, metadata, ..Instance::default() });
        let request = RegisterRequest { instance, ..RegisterRequest::default() };
        RegistryClient::new(self.link.clone()).register(request).await.map(drop)
    }

    /// The responses up to the stream's end, which may be a refusal.
    async fn exchange<In: Message + 'static, Out: Message + Default + 'static>(
        &self,
        path: &str,
        requests: Vec<In>,
    ) -> Vec<Out> {
        let (mut grpc, mut responses) = (Grpc::new(self.link.clone()), Vec::new());
        let requests = Request::new(stream::iter(requests));
        if let Ok(mut reply) =
            grpc.streaming(requests, path.parse().unwrap(), Codec::default()).await
        {
            while let Ok(Some(response)) = reply.get_mut().message().await {
                responses.push(response);
            }
        }
        responses
    }
}

pub(crate) fn in_a_folder(target: impl FnOnce(&Path)) {
    target(TempDir::new().unwrap().path());
}

pub(crate) fn dns(query: &[u8]) {
    let node = &*NODE;
    let id = u16::from_be_bytes(query.first_chunk().copied().unwrap_or_default());
    // Queries are answered in order, so the answer to this one shows that the first gets none.
    let mut last = DnsMessage::query();
    last.metadata.id = !id;
    RUNTIME.block_on(async {
        node.dns.send(query).await.unwrap();
        node.dns.send(&last.to_vec().unwrap()).await.unwrap();
        let mut datagram = [0; 4096];
        loop {
            let length = node.dns.recv(&mut datagram).await.unwrap();
            let response = DnsMessage::from_vec(&datagram[..length]).unwrap().metadata;
            if response.id == !id {
                break;
            }
            // Two servers could otherwise be made to answer each other for ever.
            assert!(query[2] & 0x80 == 0, "a response was answered");
            let room = DnsMessage::from_vec(query).map_or(512, |it| it.max_payload().min(1232));
            assert!(length <= room.into() && response.id == id && !response.recursion_available);
            assert_eq!(response.message_type, MessageType::Response);
        }
    });
}

/// The input is a row of messages, which are sent on both of the streams.
pub(crate) fn xds_requests(bytes: &[u8]) {
    fn row<T: Message + Default>(mut bytes: &[u8]) -> Vec<T> {
        let next = || T::decode_length_delimited(&mut bytes).ok();
        std::iter::from_fn(next).collect()
    }
    let (node, requests) = (&*NODE, row::<DiscoveryRequest>(bytes));
    RUNTIME.block_on(async {
        for response in node.exchange::<_, DiscoveryResponse>(ADS, requests.clone()).await {
            let asked = requests.iter().filter(|it| it.type_url == response.type_url);
            let asked = Vec::from_iter(asked.flat_map(|it| &it.resource_names));
            for resource in response.resources {
                let Any { type_url, value } = Any::decode(resource).unwrap();
                let name = match type_url.as_str() {
                    Listener::TYPE_URL => Listener::decode(&*value).unwrap().name,
                    Cluster::TYPE_URL => Cluster::decode(&*value).unwrap().name,
                    _ => ClusterLoadAssignment::decode(&*value).unwrap().cluster_name,
                };
                let is_asked = asked.iter().any(|it| it.to_lowercase() == name.to_lowercase());
                assert!(type_url == response.type_url && is_asked, "nobody asked for {name}");
            }
        }
        node.exchange::<LoadStatsRequest, LoadStatsResponse>(LRS, row(bytes)).await;
    });
}

/// Two instances' metadata, in lines of `KEY=VALUE` with a form feed between them.
pub(crate) fn xds_metadata(text: &str) {
    let (node, (first, second)) = (&*NODE, text.split_once('\x0c').unwrap_or((text, text)));
    RUNTIME.block_on(async {
        for (port, lines) in [(1, first), (2, second)] {
            let pairs = lines.lines().filter_map(|line| line.split_once('='));
            if node
                .add("shop", port, pairs.map(|(key, it)| (key.into(), it.into())).collect())
                .await
                .is_err()
            {
                return;
            }
        }
        let ask = |type_url: &str| DiscoveryRequest {
            type_url: type_url.into(),
            resource_names: vec!["shop".into()],
            ..DiscoveryRequest::default()
        };
        let requests = [Listener::TYPE_URL, ClusterLoadAssignment::TYPE_URL].map(ask).into();
        let responses = node.exchange::<_, DiscoveryResponse>(ADS, requests).await;
        let value =
            |index: usize| Any::decode(responses[index].resources[0].clone()).unwrap().value;

        // What gRPC's clients insist on.
        let manager = Listener::decode(&*value(0)).unwrap().api_listener.api_listener.value;
        let routes = HttpConnectionManager::decode(&*manager)
            .unwrap()
            .route_config
            .virtual_hosts
            .remove(0)
            .routes;
        assert_eq!(routes.last().unwrap().r#match.prefix.as_deref(), Some("/"));
        for retries in routes.iter().filter_map(|it| it.route.retry_policy.as_ref()) {
            assert!((1..5).contains(&retries.num_retries));
            assert!([first, second].iter().all(|it| it.contains("muster.idempotent=")));
        }
        let localities = ClusterLoadAssignment::decode(&*value(1)).unwrap().endpoints;
        let weights = localities.iter().map(|it| u64::from(it.load_balancing_weight));
        assert!(weights.clone().all(|it| it > 0) && weights.sum::<u64>() <= u32::MAX.into());
        let endpoints = localities.iter().flat_map(|it| &it.lb_endpoints);
        assert!(
            endpoints
                .map(|it| it.endpoint.address.socket_address.port_value)
                .all(|it| (1..=65535).contains(&it))
        );
    });
}
