//! Starting nodes, and a plain gRPC client for them.

mod streams;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server, eventually, free_port};
use muster_net::{Dialer, Link};
use muster_proto::{
    cluster::{ListNodesRequest, Node, NodeState, cluster_client::ClusterClient},
    registry::{
        CancelRequest, EditRequest, GetServiceRequest, Instance, InstanceKey, Listing,
        RegisterRequest, RenewRequest, registry_client::RegistryClient,
    },
};
use tonic::Status;

pub(crate) fn launch() -> Result<Launch> {
    Launch::muster("muster-registry")
}

/// Nodes that all name each other, by host name, and have caught up.
pub(crate) async fn start_cluster<const N: usize>() -> Result<[Server; N]> {
    let ports = (0..N).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
    let peers =
        ports.iter().map(|port| format!("http://localhost:{port}")).collect::<Vec<_>>().join(",");
    let spawn = |port: &u16| launch()?.port(*port).args(["--peers", &peers]).spawn();
    let mut nodes = ports.iter().map(spawn).collect::<Result<Vec<_>>>()?;
    for node in &mut nodes {
        node.ready().await?;
        Client::of(node).until_peers_are(&vec![NodeState::Up; N - 1]).await?;
    }
    nodes.try_into().ok().context("there are N of them")
}

pub(crate) fn key(id: &str) -> Option<InstanceKey> {
    Some(InstanceKey { service: "cart".into(), id: id.into() })
}

/// An instance of `cart`, which every test uses.
pub(crate) fn instance(id: &str) -> Instance {
    Instance {
        service: "Cart".into(),
        id: id.into(),
        host: "127.0.0.1".into(),
        port: 8080,
        ..Instance::default()
    }
}

pub(crate) fn span(span: Duration) -> Option<prost_types::Duration> {
    span.try_into().ok()
}

pub(crate) fn ids(listings: &[Listing]) -> Vec<&str> {
    listings
        .iter()
        .filter_map(|listing| listing.instance.as_ref())
        .map(|instance| &*instance.id)
        .collect()
}

#[derive(Clone)]
pub(crate) struct Client(pub(crate) Link);

impl Client {
    pub(crate) fn of(server: &Server) -> Self {
        Self::at(&server.url())
    }

    pub(crate) fn at(url: &str) -> Self {
        Self(Link::new(url.parse().expect("a valid URL"), Dialer::default()))
    }

    pub(crate) fn registry(&self) -> RegistryClient<Link> {
        RegistryClient::new(self.0.clone())
    }

    pub(crate) fn cluster(&self) -> ClusterClient<Link> {
        ClusterClient::new(self.0.clone())
    }

    /// Registers under a lease that outlasts the test.
    pub(crate) async fn add(&self, id: &str) -> Result<(), Status> {
        self.register(instance(id), Duration::from_secs(3600)).await
    }

    pub(crate) async fn register(&self, instance: Instance, lease: Duration) -> Result<(), Status> {
        let request =
            RegisterRequest { instance: Some(instance), lease: span(lease), last_stamp: None };
        self.registry().register(request).await.map(drop)
    }

    pub(crate) async fn renew(&self, id: &str) -> Result<(), Status> {
        self.registry().renew(RenewRequest { key: key(id), last_stamp: None }).await.map(drop)
    }

    pub(crate) async fn cancel(&self, id: &str) -> Result<bool, Status> {
        Ok(self
            .registry()
            .cancel(CancelRequest { key: key(id), last_stamp: None })
            .await?
            .into_inner()
            .was_listed)
    }

    pub(crate) async fn edit(&self, id: &str, edit: EditRequest) -> Result<(), Status> {
        self.registry().edit(EditRequest { key: key(id), ..edit }).await.map(drop)
    }

    pub(crate) async fn listings(&self) -> Result<Vec<Listing>, Status> {
        let request = GetServiceRequest { service: "CART".into(), polling: false };
        Ok(self.registry().get_service(request).await?.into_inner().listings)
    }

    /// The instance as it is listed now.
    pub(crate) async fn listed(&self, id: &str) -> Result<Instance> {
        let mut instances =
            self.listings().await?.into_iter().filter_map(|listing| listing.instance);
        instances.find(|instance| instance.id == id).with_context(|| format!("{id} is not listed"))
    }

    pub(crate) async fn until_lists(&self, expected: &[&str]) -> Result<Vec<Listing>> {
        eventually(&format!("{} to list {expected:?}", self.0.url()), async || {
            let listings = self.listings().await?;
            ensure!(ids(&listings) == expected, "it lists {:?}", ids(&listings));
            Ok(listings)
        })
        .await
    }

    pub(crate) async fn until_peers_are(&self, states: &[NodeState]) -> Result<Vec<Node>> {
        eventually(&format!("the peers of {} to be {states:?}", self.0.url()), async || {
            let peers = self
                .cluster()
                .list_nodes(ListNodesRequest {})
                .await?
                .into_inner()
                .nodes
                .split_off(1);
            ensure!(peers.iter().map(Node::state).eq(states.iter().copied()), "they are {peers:?}");
            Ok(peers)
        })
        .await
    }
}
