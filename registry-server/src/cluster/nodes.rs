//! Lists the cluster's nodes: for operators, with each one's state and problem, and for the parts of the registry that
//! send straight to each peer.

use std::{sync::Arc, time::Duration};

use muster_net::Link;
use muster_proto::cluster::{
    DescribeRequest, Node, NodeDescription, NodeState, peer_client::PeerClient,
};
use tonic::Status;

use super::{
    Cluster,
    error::{PeerError, answer},
    links::{LinkStatus, NOT_TRIED},
};
use crate::{
    model::{NodeId, wire},
    state::{PeerInfo, PeerStatus},
};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A node that has been silent for this long is no longer sent to, since its address may be gone for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10 * 60);

/// One run of another node.
#[derive(Debug)]
pub(crate) struct Neighbour {
    pub(crate) node: NodeId,
    pub(crate) url: Arc<str>,
    pub(crate) is_heard: bool,
    pub(crate) may_be_alive: bool,
}

impl Cluster {
    /// The nodes that this one remembers, and those that it has just linked to and not yet caught up with.
    pub(crate) fn neighbours(&self) -> Vec<Neighbour> {
        let mut neighbours: Vec<_> = self.registry.with(|state| {
            let neighbours = state.peers().map(|(node, peer)| Neighbour {
                node,
                url: peer.url.clone(),
                is_heard: peer.status == PeerStatus::Heard,
                may_be_alive: peer.status != PeerStatus::Replaced
                    && state.now().tick.since(peer.last_heard) < GIVE_UP_AFTER,
            });
            neighbours.collect()
        });
        let linked = self.links.statuses().into_iter().filter(|status| status.problem.is_none());
        for identity in linked.filter_map(|status| status.identity) {
            let (node, url) = (NodeId(identity.id), identity.url.into());
            if neighbours.iter().all(|known| known.node != node) {
                neighbours.push(Neighbour { node, url, is_heard: false, may_be_alive: true });
            }
        }
        neighbours.retain(|neighbour| *neighbour.url != self.identity.url);
        neighbours
    }

    /// A link to the node that advertises `url`, or why there is none.
    pub(crate) fn link_to(&self, url: &str) -> Result<Link, PeerError> {
        self.links.to(url)
    }

    /// This node, then those that it dials, then any others that it has heard of.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let (now, skews, mut peers) = self.registry.with(|state| {
            let peers = state
                .peers()
                .map(|(_, peer)| peer.clone())
                .filter(|peer| peer.status != PeerStatus::Replaced);
            (state.now().tick, state.skewed_peers(), peers.collect::<Vec<_>>())
        });
        // Of the runs that have had one URL, only the latest matters.
        peers.sort_by_key(|peer| (peer.url.clone(), std::cmp::Reverse(peer.last_heard)));
        peers.dedup_by_key(|peer| peer.url.clone());
        peers.retain(|peer| *peer.url != self.identity.url);

        let node = |url: String, problem: Option<String>, peer: Option<&PeerInfo>| {
            let state = match (&problem, peer.is_some_and(|peer| peer.status == PeerStatus::Heard))
            {
                (None, true) => NodeState::Up,
                (None, false) => NodeState::CatchingUp,
                (Some(_), true) => NodeState::Indirect,
                (Some(_), false) => NodeState::Unreachable,
            };
            let last_heard = peer.and_then(|peer| wire::write_span(now.since(peer.last_heard)));
            let skew = peer.and_then(|peer| skews.get(&peer.url));
            let problem = problem.or(skew.map(|skew| format!("its clock is {skew} this node's")));
            Node { url, state: state.into(), problem: problem.unwrap_or_default(), last_heard }
        };
        let statuses = self.links.statuses();
        let dialled = statuses.iter().filter(|status| !self.is_own(status)).map(|status| {
            let peer = peers.iter().find(|peer| status.leads_to(&peer.url));
            let clash = status
                .leads_to(&self.identity.url)
                .then(|| "it advertises this node's URL; give each its own".into());
            node(status.link.url().to_string(), status.problem.clone().or(clash), peer)
        });
        let others = peers
            .iter()
            .filter(|peer| !statuses.iter().any(|status| status.leads_to(&peer.url)))
            .map(|peer| {
                let problem = self.links.to(&peer.url).err().map_or(NOT_TRIED.into(), String::from);
                node(peer.url.to_string(), Some(problem), Some(peer))
            });
        let own = Node {
            url: self.identity.url.clone(),
            state: NodeState::Self_.into(),
            ..Node::default()
        };
        [own].into_iter().chain(dialled).chain(others).collect()
    }

    pub(crate) fn describe(&self) -> NodeDescription {
        let figures = self.registry.with(|state| state.figures());
        NodeDescription {
            url: self.identity.url.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: wire::write_span(self.registry.uptime()),
            serving: figures.serving,
            services: figures.services as u64,
            instances: figures.instances.total() as u64,
            suspect_instances: figures.entries.suspect as u64,
            leases: figures.entries.leases as u64,
            watchers: figures.watchers as u64,
            self_preservation_left: figures.preservation_left.and_then(wire::write_span),
            storage_problem: self.registry.storage_problem().unwrap_or_default(),
            settings: self.masked_settings.clone(),
        }
    }

    /// Fetches a node's description. Only the cluster's own nodes are called, whatever URL is asked for.
    pub(super) async fn describe_node(&self, url: &str) -> Result<NodeDescription, Status> {
        if url.is_empty() || url == self.identity.url {
            return Ok(self.describe());
        }
        let dialled =
            self.links.statuses().into_iter().find(|status| status.link.url().to_string() == url);
        let is_peer = self.registry.with(|state| state.peers().any(|(_, peer)| *peer.url == *url));
        let link = match dialled {
            Some(status) => status.link,
            None if is_peer => self.links.to(url).map_err(Status::unavailable)?,
            None => return Err(Status::not_found("no node of this cluster has that URL")),
        };
        let description =
            answer(DESCRIBE_TIMEOUT, PeerClient::new(link).describe(DescribeRequest {})).await;
        description.map_err(|error| Status::unavailable(format!("cannot describe {url}: {error}")))
    }

    fn is_own(&self, status: &LinkStatus) -> bool {
        status.identity.as_ref().map_or_else(
            || status.leads_to(&self.identity.url),
            |identity| identity.id == self.identity.id,
        )
    }
}
