//! Carrying the core's facts between nodes, and the calls that nodes make to each other.
//!
//! The merge itself is in [`crate::state`]. Nothing here needs a quorum, or any peer at all.

mod beacon;
mod digest;
mod drain;
mod gossip;
mod header;
mod intake;
mod join;
mod links;
mod neighbours;
mod nodes;
mod push;
mod refresh;
mod service;
mod switchboard;
mod topics;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub(crate) use drain::Drain;
use muster_proto::cluster::{Identity, cluster_server::ClusterServer, peer_server::PeerServer};
use muster_server_kit::Server;
pub(crate) use neighbours::Neighbour;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{gossip::Gossip, links::Links, service::Service};
use crate::{Settings, model::NodeId, registry::Registry, state::Snapshot};

/// How long a node that is stopping waits for a link to a peer that it has none to.
const LAST_TRY: Duration = Duration::from_millis(500);

/// This node's part in the cluster.
pub(crate) struct Cluster {
    identity: Identity,
    registry: Registry,
    gossip: Gossip,
    links: Links,
    masked_settings: String,
    /// When the view was filled, and the history that came with it.
    joined: OnceLock<(Instant, Duration)>,
    /// Cancelled once there is a peer to publish to.
    has_peers: CancellationToken,
    stopping: CancellationToken,
}

impl Cluster {
    /// Adds the cluster's services and tasks to `server`. Lists are refused until the view has been filled, from a peer
    /// or from `snapshot`, which was last known to be true at `current_at`.
    pub(crate) async fn mount(
        server: &mut Server,
        registry: &Registry,
        node: NodeId,
        settings: &Settings,
        (snapshot, current_at): (Snapshot, u64),
    ) -> anyhow::Result<Arc<Self>> {
        let identity = Identity { id: node.0, url: server.url().to_string() };
        let (gossip, engine_ended) = Gossip::start(&identity, registry.clone()).await?;
        let cluster = Arc::new(Self {
            identity,
            registry: registry.clone(),
            gossip,
            links: Links::new(
                &settings.own.peers,
                server.url(),
                server.dialer(),
                server.credentials(),
                registry.rules().peers_are_users(),
            ),
            masked_settings: format!("{:#}", settings.masked()),
            joined: OnceLock::new(),
            has_peers: CancellationToken::new(),
            stopping: server.stopping(),
        });
        server.grpc(ClusterServer::new(Service(cluster.clone())));
        server.grpc(PeerServer::new(Service(cluster.clone())));

        let alone = settings.own.peers.is_empty();
        if !alone {
            cluster.start_publishing();
        }
        registry.with(|state| state.restore_removals(&snapshot));
        let (held, joining) = (registry.hold_lists(), cluster.clone());
        let join = async move {
            joining.join(snapshot, current_at).await;
            drop(held);
        };
        if alone {
            // With nobody to wait for, even the first request gets a whole answer.
            join.await;
        } else {
            server.spawn(join);
        }

        // Links outlive the server's other tasks, to carry the last writes.
        let linking = AbortOnDropHandle::new(muster_sdk::task::spawn(
            "links to the peers",
            cluster.clone().link_when_needed(),
        ));
        let (running, stopping) = (cluster.clone(), cluster.clone());
        server.spawn(async move {
            tokio::select! {
                () = running.run() => {}
                ended = engine_ended => panic!("gossip has stopped: {ended:?}"),
            }
        });
        server.on_stop(async move {
            stopping.stop().await;
            drop(linking);
        });
        Ok(cluster)
    }

    /// How many facts this node has published. Renewals add none.
    pub(crate) fn facts_published(&self) -> u64 {
        self.gossip.facts_published()
    }

    /// A lone node pays nothing for replication until a peer calls it.
    fn start_publishing(&self) {
        self.registry.with(|state| state.start_publishing());
        self.has_peers.cancel();
    }

    /// Passes the readings of a peer's clock to the core.
    fn clock_reader(&self, peer: &Identity) -> impl Fn(u64) + use<> {
        let (registry, url) = (self.registry.clone(), peer.url.clone());
        move |wall| registry.with(|state| state.note_clock(&url, wall))
    }

    async fn until_joined(&self) {
        let mut serving = self.registry.serving();
        _ = serving.wait_for(|_| self.joined.get().is_some()).await;
    }

    async fn run(&self) {
        self.until_joined().await;
        let gossiping = async {
            self.has_peers.cancelled().await;
            tokio::join!(
                self.gossip.keep_publishing(),
                self.gossip.intake.keep_admitting(&self.gossip.engine)
            );
        };
        tokio::join!(self.registry.clone().keep_saving(), gossiping);
    }

    async fn link_when_needed(self: Arc<Self>) {
        self.until_joined().await;
        self.has_peers.cancelled().await;
        self.keep_links().await;
    }

    /// Rule 5: nothing is withdrawn. A node that never filled its view leaves its last snapshot as it was.
    async fn stop(&self) {
        if self.joined.get().is_some() {
            // The lines that peers opened have closed with the port, so only this node's own can carry its last writes.
            let handing_over = async {
                _ = timeout(LAST_TRY, self.links.try_again()).await;
                self.gossip.flush().await;
            };
            tokio::join!(handing_over, self.registry.save_all());
        }
    }
}
