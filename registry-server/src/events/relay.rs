//! Events between nodes. Each node sends what is published on it straight to every other.
//!
//! Subscribers get a gap when events may have been lost on the way. Either the sender reports the loss in its next
//! request that gets through, or their own node sees that the sender has gone silent without a last request.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use muster_proto::events::{ForwardRequest, ForwardResponse, Forwarded, Target};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tonic::Status;

use super::{
    hub::Hub,
    outbox::{Origin, Outbox},
};
use crate::{
    cluster::{Cluster, Neighbour},
    model::{NodeId, wire},
    registry::NodeUrls,
};

/// A node that restarts at its URL changes no list of URLs, so the peers are also looked at this often.
const PEER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Relay {
    origin: Arc<Origin>,
    hub: Arc<Hub>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outboxes: BTreeMap<Arc<str>, Outbox>,
    peers: HashMap<NodeId, Peer>,
    last_published: Option<Instant>,
}

#[derive(Default)]
struct Peer {
    sequence: u64,
    was_heard: bool,
    has_left: bool,
}

impl Relay {
    pub(super) fn new(node: NodeId, cluster: Arc<Cluster>, hub: Arc<Hub>) -> Self {
        let origin = Arc::new(Origin { node, cluster, sequence: 1.into() });
        Self { origin, hub, state: Mutex::default() }
    }

    /// Queues the event for every other node at once. The result counts their subscribers, and names those nodes that
    /// did not confirm it.
    pub(super) fn forward(
        &self,
        event: &Forwarded,
    ) -> impl Future<Output = (u32, Vec<String>)> + use<> {
        let mut state = self.current();
        state.last_published = Some(Instant::now());
        let sent: Vec<_> = state
            .outboxes
            .iter()
            .map(|(url, outbox)| (url.clone(), outbox.send(event.clone())))
            .collect();
        async move {
            let (mut subscribers, mut unreached) = (0, Vec::new());
            for (url, confirmation) in sent {
                match confirmation.await {
                    Some(handed) => subscribers += handed,
                    None => unreached.push(url.to_string()),
                }
            }
            (subscribers, unreached)
        }
    }

    /// The services in which other nodes know `target`.
    pub(super) async fn find(&self, target: &Target) -> Vec<String> {
        let ask = |outbox: &Outbox| outbox.find(target.clone());
        let asking = join_all(self.current().outboxes.values().map(ask));
        asking.await.concat()
    }

    /// Takes what another node forwards.
    pub(super) fn receive(&self, request: ForwardRequest) -> Result<ForwardResponse, Status> {
        let ForwardRequest { node, sequence, events, lost_ago, last } = request;
        let lost_ago = wire::read_span("lost_ago", lost_ago)?;
        if NodeId(node) == self.origin.node {
            return Err(Status::failed_precondition("its URL leads back to the sender"));
        }
        let mut state = self.state.lock();
        let peer = state.peers.entry(NodeId(node)).or_default();
        if sequence <= peer.sequence {
            return Err(Status::aborted("a later request has overtaken this one"));
        }
        peer.sequence = sequence;
        peer.has_left = last;
        if let Some(lost_at) = lost_ago.and_then(|ago| Instant::now().checked_sub(ago)) {
            self.hub.send_gap("another registry node could not reach this one", lost_at, |_| true);
        }
        Ok(ForwardResponse { subscribers: events.iter().map(|it| self.hub.deliver(it)).collect() })
    }

    /// Notices peers that come and go while nothing is published.
    pub(super) async fn follow_peers(&self, mut nodes: watch::Receiver<NodeUrls>) {
        loop {
            let is_alone = self.current().peers.is_empty();
            let wait = if is_alone { Duration::MAX } else { PEER_CHECK_INTERVAL };
            _ = timeout(wait, nodes.changed()).await;
        }
    }

    /// Tells the peers that nothing more will come, so that a restart is no gap for their subscribers.
    pub(super) async fn leave(&self) {
        let outboxes = std::mem::take(&mut self.state.lock().outboxes);
        join_all(outboxes.into_values().map(Outbox::close)).await;
    }

    /// Locks the state, and brings its peers and outboxes up to date.
    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let State { outboxes, peers, last_published } = &mut *state;
        let mut neighbours = self.origin.cluster.neighbours();
        peers.retain(|node, _| neighbours.iter().any(|neighbour| neighbour.node == *node));
        neighbours.retain(|Neighbour { node, url, is_heard, may_be_alive }| {
            let peer = peers.entry(*node).or_default();
            if std::mem::replace(&mut peer.was_heard, *is_heard) && !is_heard && !peer.has_left {
                let reason = format!("the registry node {url} fell silent");
                self.hub.send_gap(&reason, Instant::now(), |_| true);
            }
            *may_be_alive && !peer.has_left
        });
        outboxes.retain(|url, _| neighbours.iter().any(|neighbour| neighbour.url == *url));
        for Neighbour { url, .. } in neighbours {
            // Whatever was published before the outbox was opened is lost to that node.
            let open =
                |url: &Arc<str>| Outbox::open(self.origin.clone(), url.clone(), *last_published);
            outboxes.entry(url).or_insert_with_key(open);
        }
        state
    }
}
