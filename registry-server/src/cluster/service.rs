//! The gRPC services of `muster.cluster.v1`: `Cluster`, which shows the nodes to operators, and `Peer`, which nodes call
//! on each other. Each method checks the caller's grant, and leaves the work to [`Cluster`].

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use muster_proto::cluster::{
    DescribeNodeRequest, DescribeRequest, FollowDrainRequest, GossipFrame, Holdouts, JoinRequest,
    JoinResponse, ListNodesRequest, ListNodesResponse, NodeDescription, cluster_server,
    peer_server,
};
use muster_proto::registry::{MarkRefreshRequest, MarkRefreshResponse};
use muster_server_kit::{Caller, Grant, Replies, until_stopping};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Cluster, sessions};
use crate::{model::wire, rpc::Reply};

pub(super) struct Service(pub(super) Arc<Cluster>);

#[tonic::async_trait]
impl cluster_server::Cluster for Service {
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        Caller::of(&request).require_any(Grant::Discover)?;
        Ok(Response::new(ListNodesResponse { nodes: self.0.nodes() }))
    }

    async fn describe_node(&self, request: Request<DescribeNodeRequest>) -> Reply<NodeDescription> {
        Caller::of(&request).require_all(Grant::Operate)?;
        self.0.describe_node(&request.get_ref().url).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl peer_server::Peer for Service {
    type GossipStream = Replies<GossipFrame>;
    type JoinStream = Replies<JoinResponse>;
    type FollowDrainStream = Replies<Holdouts>;

    async fn gossip(&self, request: Request<Streaming<GossipFrame>>) -> Reply<Self::GossipStream> {
        Caller::of(&request).require_peer()?;
        let cluster = self.0.clone();
        if cluster.joined.get().is_none() {
            // Gossip would send, piece by piece, what this node is fetching whole.
            return Err(Status::unavailable("it is starting"));
        }
        let mut frames = request.into_inner();
        let caller = sessions::hello(&mut frames).await.map_err(Status::invalid_argument)?;
        let (outbound, replies) = sessions::greet(&cluster.identity);
        let replies = ReceiverStream::new(replies).map(Ok);
        if caller.id == cluster.identity.id {
            return Ok(Response::new(replies.boxed()));
        }
        cluster.start_publishing();
        cluster.links.redial.notify_waiters();
        // The session runs in a task, since a reply stream is not polled while its reader is behind.
        tokio::spawn(cluster.stopping.clone().run_until_cancelled_owned(async move {
            let error = cluster.gossip.sessions.open(caller.clone(), false, outbound, frames).await;
            tracing::debug!(peer = caller.url, "a peer's link ended: {}", String::from(error));
        }));
        Ok(until_stopping(replies, &self.0.stopping))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Reply<Self::JoinStream> {
        Caller::of(&request).require_peer()?;
        let starting = || Status::failed_precondition("this node is starting too");
        let parts = self.0.export().await.ok_or_else(starting)?;
        Ok(Response::new(stream::iter(parts).map(Ok).boxed()))
    }

    async fn follow_drain(
        &self,
        request: Request<FollowDrainRequest>,
    ) -> Reply<Self::FollowDrainStream> {
        Caller::of(&request).require_peer()?;
        let FollowDrainRequest { key, since } = request.into_inner();
        let reports = self
            .0
            .registry
            .drain_report(wire::read_key(key)?, wire::required("since", since)?.into());
        Ok(until_stopping(reports.map(|report| Ok(report.into())), &self.0.stopping))
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<NodeDescription> {
        Caller::of(&request).require_peer()?;
        Ok(Response::new(self.0.describe()))
    }

    async fn mark_refresh(
        &self,
        request: Request<MarkRefreshRequest>,
    ) -> Reply<MarkRefreshResponse> {
        Caller::of(&request).require_peer()?;
        self.0.copy_refresh_mark(request.get_ref()).await?;
        Ok(Response::new(MarkRefreshResponse {}))
    }
}
