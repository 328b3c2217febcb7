//! Replicates the registry's state between nodes, and makes the other calls that nodes make to each other.
//!
//! Each node publishes its own facts through the gossip library chitchat ([`gossip`]), and hands its peers' facts
//! ([`intake`]) to [`crate::state`], which merges them. Nothing here needs a quorum, or any peer at all.

mod beacon;
mod drain;
mod error;
mod gossip;
#[cfg(test)]
mod in_memory;
mod intake;
mod join;
mod keys;
mod links;
mod messages;
mod nodes;
mod refresh;
mod service;
mod sessions;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub(crate) use drain::Drain;
pub(crate) use error::{PeerError, answer, next_message};
use muster_proto::cluster::{Identity, cluster_server::ClusterServer, peer_server::PeerServer};
use muster_server_kit::Server;
pub(crate) use nodes::Neighbour;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{gossip::Gossip, links::Links, service::Service};
use crate::{Settings, model::NodeId, registry::Registry, state::Snapshot};

/// How long a node that is stopping waits for a link to a peer that it has none to.
const LAST_DIAL_TIMEOUT: Duration = Duration::from_millis(500);

/// This node's part in the cluster.
pub(crate) struct Cluster {
    identity: Identity,
    registry: Registry,
    gossip: Gossip,
    links: Links,
    masked_settings: String,
    /// When the view was filled, and the history that came with it.
    joined: SetOnce<(Instant, Duration)>,
    /// Cancelled once there is a peer to publish to.
    has_peers: CancellationToken,
    stopping: CancellationToken,
}

impl Cluster {
    /// Adds the cluster's services and tasks to `server`. Lists are refused until the view has been filled, from a peer
    /// or from `saved`: the last snapshot, and when that was last known to be true.
    pub(crate) async fn mount(
        server: &mut Server,
        registry: &Registry,
        node: NodeId,
        settings: &Settings,
        saved: (Snapshot, u64),
    ) -> anyhow::Result<Arc<Self>> {
        let (url, peers) = (server.url(), &settings.own.peers);
        let peers_are_users = registry.rules().peers_are_users();
        let links = Links::new(peers, url, server.dialer(), server.credentials(), peers_are_users);
        let identity = Identity { id: node.0, url: url.to_string() };
        let masked_settings = format!("{:#}", settings.masked());
        let cluster =
            Self::new(identity, registry, links, masked_settings, server.stopping()).await?;
        server.grpc(ClusterServer::new(Service(cluster.clone())));
        server.grpc(PeerServer::new(Service(cluster.clone())));

        if peers.is_empty() {
            // With nobody to wait for, even the first request gets a whole answer.
            cluster.clone().join(saved).await;
        } else {
            cluster.start_publishing();
            server.spawn(cluster.clone().join(saved));
        }
        // Links outlive the server's other tasks, to carry the last writes.
        let linking = muster_sdk::task::spawn("links to the peers", cluster.clone().keep_links());
        let linking = AbortOnDropHandle::new(linking);
        let (saving, stopping) = (cluster.clone(), cluster.clone());
        server.spawn(cluster.clone().keep_gossiping());
        server.spawn(async move {
            saving.joined.wait().await;
            saving.registry.clone().keep_saving().await;
        });
        server.on_stop(async move {
            // A node that never filled its view leaves its last snapshot as it was.
            if stopping.joined.initialized() {
                tokio::join!(stopping.send_last_writes(), stopping.registry.save_all());
            }
            drop(linking);
        });
        Ok(cluster)
    }

    async fn new(
        identity: Identity,
        registry: &Registry,
        links: Links,
        masked_settings: String,
        stopping: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            gossip: Gossip::start(&identity, registry.clone()).await?,
            identity,
            registry: registry.clone(),
            links,
            masked_settings,
            joined: SetOnce::new(),
            has_peers: CancellationToken::new(),
            stopping,
        }))
    }

    /// How many facts this node has published. Renewals add none.
    pub(crate) fn facts_published(&self) -> u64 {
        self.gossip.facts_published.load(Ordering::Relaxed)
    }

    /// A lone node pays nothing for replication until a peer calls it.
    fn start_publishing(&self) {
        self.registry.with(|state| state.start_publishing());
        self.has_peers.cancel();
    }

    async fn keep_gossiping(self: Arc<Self>) {
        let gossip = &self.gossip;
        let gossiping = async {
            self.joined.wait().await;
            self.has_peers.cancelled().await;
            tokio::join!(gossip.keep_publishing(), gossip.intake.keep_admitting(&gossip.engine));
        };
        tokio::select! {
            () = gossiping => {}
            ended = gossip.sessions.task().termination_watcher() => panic!("gossip has stopped: {ended:?}"),
        }
    }

    /// A node that stops withdraws nothing. The sessions that peers opened have closed with the port, so only its own can
    /// carry its last writes.
    async fn send_last_writes(&self) {
        _ = timeout(LAST_DIAL_TIMEOUT, self.links.try_again()).await;
        self.gossip.flush().await;
    }
}
