//! A feed of the registry's nodes, each with its own figures. One node relays the requests to the others.

use futures_util::future::join_all;
use muster_net::Link;
use muster_proto::cluster::{
    DescribeNodeRequest, ListNodesRequest, Node, NodeDescription, NodeState,
    cluster_client::ClusterClient,
};
use tonic::Status;

use super::{Feed, FeedResult, POLL_INTERVAL, Publisher};
use crate::upstream::{Upstream, UpstreamError, reply};

#[derive(Debug)]
pub(crate) struct Nodes;

/// A node, with its figures if the user may have them and the node gives them.
pub(crate) type Described = (Node, Result<NodeDescription, UpstreamError>);

impl Feed for Nodes {
    type Value = Vec<Described>;
    const UPSTREAM: Upstream = Upstream::Registry;

    async fn follow(&self, link: Link, out: &Publisher<Self::Value>) -> FeedResult {
        let mut client = ClusterClient::new(link);
        loop {
            let nodes = reply(client.list_nodes(ListNodesRequest {})).await?.nodes;
            let described = nodes.into_iter().map(|node| describe(client.clone(), node));
            out.set(join_all(described).await);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

async fn describe(mut client: ClusterClient<Link>, node: Node) -> Described {
    let url = match node.state() {
        NodeState::Self_ => String::new(),
        NodeState::Up | NodeState::CatchingUp => node.url.clone(),
        _ => return (node.clone(), Err(UpstreamError::Down(Status::unavailable(node.problem)))),
    };
    (
        node,
        reply(client.describe_node(DescribeNodeRequest { url })).await.map_err(UpstreamError::from),
    )
}
