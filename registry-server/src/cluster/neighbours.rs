//! The other nodes, for what is sent straight to each of them.

use std::{sync::Arc, time::Duration};

use muster_net::Link;

use super::Cluster;
use crate::{model::NodeId, state::Standing};

/// A node that has been silent for this long is no longer sent to, since its address may be gone for good.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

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
                is_heard: peer.standing == Standing::Heard,
                may_be_alive: peer.standing != Standing::Replaced
                    && state.now().tick.since(peer.last_heard) < PATIENCE,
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

    /// The way to the node that advertises `url`, or why there is none.
    pub(crate) fn link_to(&self, url: &str) -> Result<Link, String> {
        self.links.to(url)
    }
}
