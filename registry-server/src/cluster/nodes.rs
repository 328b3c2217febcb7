//! The cluster as an operator sees it.

use std::time::Duration;

use muster_proto::cluster::{
    DescribeRequest, Node, NodeDescription, NodeState, peer_client::PeerClient,
};
use tokio::time::timeout;
use tonic::Status;

use super::{Cluster, links::explain};
use crate::{
    model::wire,
    state::{PeerInfo, Standing},
};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);

impl Cluster {
    /// This node, then those that it dials, then any others that it has heard of.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let (now, skews, mut peers) = self.registry.with(|state| {
            let peers = state
                .peers()
                .map(|(_, peer)| peer.clone())
                .filter(|peer| peer.standing != Standing::Replaced);
            (state.now().tick, state.skewed_peers(), peers.collect::<Vec<_>>())
        });
        // Of the runs that have had one URL, only the latest matters.
        peers.sort_by_key(|peer| (peer.url.clone(), std::cmp::Reverse(peer.last_heard)));
        peers.dedup_by_key(|peer| peer.url.clone());
        peers.retain(|peer| *peer.url != self.identity.url);

        let node = |url: String, problem: Option<String>, peer: Option<&PeerInfo>| {
            let state = match (&problem, peer.is_some_and(|peer| peer.standing == Standing::Heard))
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
                let problem =
                    self.links.to(&peer.url).err().unwrap_or_else(|| "not tried yet".into());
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
            suspect_instances: figures.suspect as u64,
            leases: figures.leases as u64,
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
        let link = match dialled {
            Some(status) => status.link,
            None if self
                .registry
                .with(|state| state.peers().any(|(_, peer)| *peer.url == *url)) =>
            {
                self.links.to(url).map_err(Status::unavailable)?
            }
            None => return Err(Status::not_found("no node of this cluster has that URL")),
        };
        let problem =
            match timeout(DESCRIBE_TIMEOUT, PeerClient::new(link).describe(DescribeRequest {}))
                .await
            {
                Ok(Ok(description)) => return Ok(description.into_inner()),
                Ok(Err(status)) => explain(&status),
                Err(_) => format!("it did not answer within {DESCRIBE_TIMEOUT:?}"),
            };
        Err(Status::unavailable(format!("cannot describe {url}: {problem}")))
    }

    fn is_own(&self, status: &super::links::LinkStatus) -> bool {
        status.identity.as_ref().map_or_else(
            || status.leads_to(&self.identity.url),
            |identity| identity.id == self.identity.id,
        )
    }
}
