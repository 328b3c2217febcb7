//! What it costs to tell many xDS clients of one change, against go-control-plane's snapshot cache.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{future::try_join_all, stream};
use http::uri::PathAndQuery;
use muster_harness::{Launch, free_port, installed, text_of};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use prost::Message;
use tokio::{sync::mpsc, time::sleep};
use tonic::{Streaming, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{
    connection,
    fleet::LEASE_SECONDS,
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers::{Contender, thread_time},
};

const PEER: &str = "go-control-plane";
const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
const CHANGES: usize = 10;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("A change reaches xDS clients", &[MUSTER, PEER]));
    let usual = plan.pick(1_000, 100);
    // The last two are ten times the size, in each direction.
    for (clients, size, times) in
        [(usual, 10, 1), (usual, 100, 1), (usual, 1_000, 10), (usual * 10, 10, 10)]
    {
        let work = format!("{clients} clients of a service of {size}");
        let registry = Contender::registry().await?;
        let writer = RegistryClient::new(connection::grpc(registry.addr()).await?);
        let register = async |index: u32, host: String| {
            let (service, id) = ("stock".into(), index.to_string());
            let instance = Instance { service, id, host, port: 8080, ..Instance::default() };
            let lease = Some(prost_types::Duration { seconds: LEASE_SECONDS, nanos: 0 });
            let request = RegisterRequest { instance: Some(instance), lease, last_stamp: None };
            Ok(writer.clone().register(request).await.map(drop)?)
        };
        try_join_all((0..size).map(|index| register(index, address(0, index)))).await?;
        let change = async |host| register(0, host).await;
        measure(plan, report, &work, (&registry, registry.port()), (clients, times), change)
            .await?;
        drop(registry);

        let port = free_port()?;
        let launch = Launch::program(PEER, installed("xds/bin/control-plane")?);
        let peer =
            Contender::start(PEER, launch.arg(port.to_string()).arg("{port}").ready_path("/"))
                .await?;
        let rest = Vec::from_iter((1..size).map(|index| address(0, index))).join(" ");
        let change =
            async |host| text_of(peer.post("/").body(format!("{host} {rest}"))).await.map(drop);
        change(address(0, 0)).await?;
        measure(plan, report, &work, (&peer, port), (clients, times), change).await?;
    }
    Ok(())
}

/// All have the same length, so that none is part of another.
fn address(network: u32, index: u32) -> String {
    format!("127.{network}.{}.{}", 100 + index / 100, 100 + index % 100)
}

/// `change` moves one instance to another address. The work is `times` the usual.
async fn measure(
    plan: Plan,
    report: &mut Report,
    work: &str,
    (server, port): (&Contender, u16),
    (count, times): (usize, u32),
    change: impl AsyncFn(String) -> Result<()>,
) -> Result<()> {
    let mut clients = Vec::new();
    for index in 0..count {
        clients.push_mut(Client::open(port, index).await?).accept(&address(0, 0)).await?;
    }
    let (mut made, mut millis, mut cpu) = (0, Vec::new(), Vec::new());
    for _ in 0..plan.rounds() {
        let (before, mut round) = (thread_time(server, "")?, Vec::new());
        for _ in 0..CHANGES {
            made += 1;
            let (host, sent) = (address(1, made), Instant::now());
            let arrivals = async {
                try_join_all(clients.iter_mut().map(|client| client.accept(&host))).await?;
                Ok(millis_since(sent))
            };
            round.push(tokio::try_join!(change(host.clone()), arrivals)?.1);
            // The ACKs are part of the cost, but must not delay the next change.
            sleep(Duration::from_millis(60) * (count as u32).div_ceil(2_000)).await;
        }
        // Muster passes each ACK on to its drains half a second later.
        sleep(Duration::from_millis(600)).await;
        cpu.push(
            thread_time(server, "")?.saturating_sub(before).as_secs_f64() * 1e3 / CHANGES as f64,
        );
        millis.push(crate::report::quantile(&round, 0.5));
    }
    let name = server.name();
    let label = format!("{work}: from the write until the last has it, ms");
    report.sampled(&label, name, Ok(millis)).target(Target::AtMost(25.0 * f64::from(times)));
    report
        .sampled(&format!("{work}: CPU for one change, ms"), name, Ok(cpu))
        .target(Target::Share(0.5));
    report.memory(&format!("{work}: memory"), [server]).target(Target::Share(0.5));
    Ok(())
}

/// Follows the endpoints of `stock`, on a connection of its own.
struct Client {
    requests: mpsc::UnboundedSender<Request>,
    responses: Streaming<Response>,
}

impl Client {
    async fn open(port: u16, index: usize) -> Result<Self> {
        let (requests, mut outbound) = mpsc::unbounded_channel();
        let node = Some(Node { id: index.to_string(), cluster: "caller".into() });
        requests.send(Request { node, ..Request::for_endpoints() })?;
        let mut grpc = Grpc::new(connection::grpc(([127, 0, 0, 1], port).into()).await?);
        let outbound = tonic::Request::new(stream::poll_fn(move |cx| outbound.poll_recv(cx)));
        grpc.ready().await?;
        let responses =
            grpc.streaming(outbound, PathAndQuery::from_static(METHOD), ProstCodec::default());
        Ok(Self { requests, responses: responses.await?.into_inner() })
    }

    /// Waits for the next endpoints, which must include `host`, and acknowledges them.
    async fn accept(&mut self, host: &str) -> Result<()> {
        let Response { version, resource, nonce } =
            self.responses.message().await?.context("the stream ended")?;
        ensure!(resource.windows(host.len()).any(|it| it == host.as_bytes()), "{host} is missing");
        Ok(self.requests.send(Request { version, nonce, ..Request::for_endpoints() })?)
    }
}

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(message, optional, tag = "2")]
    node: Option<Node>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    nonce: String,
}

impl Request {
    fn for_endpoints() -> Self {
        Self { name: "stock".into(), type_url: ENDPOINTS.into(), ..Self::default() }
    }
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    cluster: String,
}

#[derive(Message)]
struct Response {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(bytes = "bytes", tag = "2")]
    resource: Bytes,
    #[prost(string, tag = "5")]
    nonce: String,
}
