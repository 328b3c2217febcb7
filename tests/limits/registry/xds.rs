//! The registry, over xDS.

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::{Launch, Server, eventually, free_port};
use muster_net::Link;
use muster_proto::{
    Codec,
    registry::Instance,
    turbine::{Command, ViewRequest, turbine_client::TurbineClient},
};
use prost::Message;
use tokio::sync::oneshot;
use tonic::{Request, Streaming, client::Grpc};

use super::{instance, node, node_for_ten, register};
use crate::{KIB, caps::Capped, crowd::each, requests::link};

const ADS: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const LRS: &str = "/envoy.service.load_stats.v3.LoadReportingService/StreamLoadStats";
const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";

limits! {
    request: node(), 256 * KIB, "262144" => async |node, bytes| {
        let request = |filling| Discover { version: "v".repeat(filling), ..Discover::of(1) };
        let overhead = request(bytes).encoded_len() - bytes;
        discover(link(node)?, request(bytes - overhead)).await.map(drop)
    };
    zone: node(), 512, "512 bytes" => async |node, bytes| {
        let client = Node { locality: Some(Locality { zone: "z".repeat(bytes) }), ..Node::default() };
        discover(link(node)?, Discover { node: Some(client), ..Discover::of(1) }).await.map(drop)
    };
    subscriptions: node(), 10_000, "capacity.subscriptions" => async |node, count| {
        let (listeners, _) = discover(link(node)?, Discover::of(count)).await?;
        ensure!(listeners.len() == count, "there are {} listeners", listeners.len());
        Ok(())
    };
    streams: node_for_ten("WATCHERS"), 10, "capacity.watchers" => async |node, count| {
        each(0..count, async |_| discover(link(node)?, Discover::of(1)).await).await.map(drop)
    };
    methods: node(), 256, "over 256 methods" => async |node, count| {
        let methods = Vec::from_iter((0..count).map(|number| format!("shop.Stock/Get{number}")));
        let metadata = [("muster.idempotent".into(), methods.join(","))].into();
        register(node, Instance { service: "s0".into(), metadata, ..instance("a") }).await?;
        let (listeners, _open) = discover(link(node)?, Discover::of(1)).await?;
        if String::from_utf8_lossy(&listeners[0]).matches("unavailable").count() != count {
            bail!(node.logged("an xDS client has a problem").await?);
        }
        Ok(())
    };
    calling_services: node(), 1000, "1000 services" => async |node, count| {
        let link = link(node)?;
        each(0..count, async |at| report(link.clone(), &format!("s{at}"), 0).await).await.map(drop)
    };
    callees: with_aggregator(), 100, "100 are counted" => async |node, count| {
        let service = format!("caller-of-{count}");
        let _open = report(link(node)?, &service, count).await?;
        let counted = commands(&node.with, &service).await?.len();
        ensure!(counted == count, "{counted} are counted");
        Ok(())
    };
}

#[tokio::test]
async fn a_reports_largest_counts_are_kept_apart_by_what_the_callee_says_of_its_errors()
-> Result<()> {
    let node = with_aggregator().await?;
    let metadata = [("muster.errors".into(), "ignore".into())].into();
    register(&node, Instance { service: "s1".into(), metadata, ..instance("a") }).await?;
    let _open = report(link(&node)?, "shop", 2).await?;
    let mut commands = commands(&node.with, "shop").await?;
    commands.sort_by(|one, other| one.callee.cmp(&other.callee));
    let counts = commands.into_iter().filter_map(|command| command.figures?.counts);
    let counts = Vec::from_iter(counts.map(|counts| (counts.failure > 0, counts.ignored > 0)));
    assert_eq!(counts, [(true, false), (false, true)]);
    Ok(())
}

async fn with_aggregator() -> Result<Capped<Server>> {
    let port = free_port()?;
    let aggregator = Launch::muster("muster-turbine")?;
    let aggregator =
        aggregator.args(["--registry", &format!("http://127.0.0.1:{port}")]).spawn()?;
    let mut node = Capped::start(Launch::muster("muster-registry")?.port(port), aggregator).await?;
    node.with.ready().await?;
    // Reports go only to the aggregators that are listed while their calls are recent.
    let listed = async || node.get_json("/eureka/apps/muster-turbine").await;
    eventually("the aggregator to be listed", listed).await?;
    Ok(node)
}

/// What the aggregator shows of a service's calls, once it shows any.
async fn commands(aggregator: &Server, service: &str) -> Result<Vec<Command>> {
    let mut client = TurbineClient::new(link(aggregator)?);
    let request = ViewRequest { service: service.into(), ..ViewRequest::default() };
    eventually("the calls to be shown", async || {
        let commands = client.get_view(request.clone()).await?.into_inner().commands;
        ensure!(!commands.is_empty(), "there are none");
        Ok(commands)
    })
    .await
}

/// The resources of the first response, and the stream, which stays open.
async fn discover(link: Link, request: Discover) -> Result<(Vec<Vec<u8>>, Open<Discovered>)> {
    let mut stream: Open<Discovered> = open(link, ADS, vec![request]).await?;
    Ok((stream.0.message().await?.context("the stream ended")?.resources, stream))
}

/// A client of `service` reports as many failed calls as can be counted, to each of so many callees.
async fn report(link: Link, service: &str, callees: usize) -> Result<Open<()>> {
    let node = Some(Node { cluster: service.into(), locality: None });
    let calls = Some(Calls { errors: u64::MAX });
    let callees = (0..callees).map(|at| Callee { name: format!("s{at}"), calls: calls.clone() });
    let reports =
        vec![Load { node, callees: Vec::new() }, Load { node: None, callees: callees.collect() }];
    let mut stream = open(link, LRS, reports).await?;
    stream.0.message().await?.context("the stream ended").map(|()| stream)
}

/// A stream's responses, and what ends its requests when it is dropped.
type Open<Reply> = (Streaming<Reply>, oneshot::Sender<()>);

async fn open<Reply: Message + Default + 'static>(
    link: Link,
    method: &str,
    requests: Vec<impl Message + 'static>,
) -> Result<Open<Reply>> {
    let (guard, dropped) = oneshot::channel();
    let requests =
        Request::new(stream::iter(requests).chain(stream::pending()).take_until(dropped));
    let responses = Grpc::new(link).streaming(requests, method.parse()?, Codec::default()).await?;
    Ok((responses.into_inner(), guard))
}

#[derive(Message)]
struct Discover {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(message, optional, tag = "2")]
    node: Option<Node>,
    #[prost(string, repeated, tag = "3")]
    names: Vec<String>,
    #[prost(string, tag = "4")]
    type_url: String,
}

impl Discover {
    /// For the listeners of so many services.
    fn of(services: usize) -> Self {
        let names = (0..services).map(|number| format!("s{number}")).collect();
        Self { names, type_url: LISTENER.into(), ..Self::default() }
    }
}

#[derive(Message)]
struct Discovered {
    #[prost(bytes = "vec", repeated, tag = "2")]
    resources: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "2")]
    cluster: String,
    #[prost(message, optional, tag = "4")]
    locality: Option<Locality>,
}

#[derive(Message)]
struct Locality {
    #[prost(string, tag = "2")]
    zone: String,
}

#[derive(Message)]
struct Load {
    #[prost(message, optional, tag = "1")]
    node: Option<Node>,
    #[prost(message, repeated, tag = "2")]
    callees: Vec<Callee>,
}

#[derive(Message)]
struct Callee {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    calls: Option<Calls>,
}

#[derive(Clone, Message)]
struct Calls {
    #[prost(uint64, tag = "4")]
    errors: u64,
}
