//! Runs a node's part in the cluster on an in-memory network, for the simulation.
//!
//! It starts the same tasks as [`Cluster::mount`], but needs no socket, checks no credentials and writes no file.

use std::{sync::Arc, time::Duration};

use axum::response::IntoResponse;
use futures_util::FutureExt;
use muster_net::{Dialer, Listener, ServerUrl, task::vital};
use muster_proto::cluster::{Identity, peer_server::PeerServer};
use muster_server_kit::Caller;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Cluster, beacon, links::Links, service::Service};
use crate::{model::NodeId, registry::Registry, state::Snapshot};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

impl Cluster {
    /// The future runs the node until it has been [stopped](Self::stop). To drop the future is to crash the node.
    pub(crate) async fn in_memory(
        identity: Identity,
        registry: &Registry,
        peers: &[ServerUrl],
        (listener, dialer): (Listener, Dialer),
        saved: (Snapshot, u64),
    ) -> anyhow::Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let links = Links::new(peers, &identity.url.parse()?, &dialer, None, false);
        let stopping = CancellationToken::new();
        let cluster = Self::new(identity, registry, links, String::new(), stopping.clone()).await?;
        let service = PeerServer::new(Service(cluster.clone()));
        let answer = move |mut request: http::Request<_>, _| {
            request.extensions_mut().insert(Caller::administrator("peer"));
            service.clone().oneshot(request).map(|Ok(response)| response.into_response())
        };

        cluster.start_publishing();
        let [mut tasks, mut serving, mut linking] = [(); 3].map(|()| JoinSet::new());
        tasks.spawn(vital("joins", cluster.clone().join(saved)));
        tasks.spawn(vital("gossips", cluster.clone().keep_gossiping()));
        tasks.spawn(vital("keeps time", registry.clone().keep_time()));
        serving.spawn(vital("serves", listener.serve(answer, stopping.clone().cancelled_owned())));
        linking.spawn(vital("links", cluster.clone().keep_links()));
        let (node, ends_sessions) = (cluster.clone(), stopping.clone().drop_guard());
        let run = async move {
            stopping.cancelled().await;
            _ = timeout(SHUTDOWN_TIMEOUT, serving.join_all()).await;
            tasks.shutdown().await;
            if node.joined.initialized() {
                node.send_last_writes().await;
            }
            drop((linking, ends_sessions));
        };
        Ok((cluster, run))
    }

    pub(crate) fn stop(&self) {
        self.registry.with(|state| state.leave());
        self.stopping.cancel();
    }

    /// The version of this node's last write. Then each peer's latest beacon: its version, and whether the state has been
    /// given all that came before it.
    pub(crate) async fn versions(&self) -> (u64, Vec<(NodeId, u64, bool)>) {
        let (mut engine, intake) = (self.gossip.engine.lock().await, &self.gossip.intake);
        let peers: Vec<_> = self.registry.with(|state| state.peers().map(|it| it.0).collect());
        let beacons = peers.into_iter().map(|node| {
            let version = intake.last_beacon(node);
            let copy = engine.node_states().iter().find(|(id, _)| id.generation_id == node.0);
            let is_complete =
                copy.is_some_and(|(_, it)| it.max_version() == version && beacon::is_complete(it));
            (node, version, is_complete && !intake.is_due(node))
        });
        let beacons = beacons.collect();
        (engine.self_node_state().max_version(), beacons)
    }
}
