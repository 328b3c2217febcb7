//! Fills a starting node's view before it serves lists.
//!
//! Gossip would bring the cluster's state piece by piece, so the node fetches it in one call from a peer that is serving.
//! It adds its own last snapshot unless the peer's *history*, the time for which the cluster has served without a break,
//! reaches back before that snapshot.

use std::{
    future::ready,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use chitchat::{DeletionStatus, NodeState, VersionedValue};
use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_net::Link;
use muster_proto::cluster::{
    Entries, Entry, Identity, JoinRequest, JoinResponse, Publisher, join_response::Part,
    peer_client::PeerClient,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

use super::{
    Cluster,
    error::{PeerError, next_message},
    gossip::chitchat_id,
    keys,
};
use crate::{
    model::{NodeId, wire},
    state::{SILENCE, Snapshot},
};

/// How long a starting node waits for a peer to answer, and then for each part of its answer.
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(200);

/// Well below gRPC's usual limit on a message.
const PART_BYTES: usize = 512 * 1024;

impl Cluster {
    /// Refuses lists at once. The future fills the view, and then allows them. `current_at` is when `snapshot` was last
    /// known to be true.
    pub(super) fn join(
        self: Arc<Self>,
        (snapshot, current_at): (Snapshot, u64),
    ) -> impl Future<Output = ()> {
        self.registry.with(|state| state.restore_removals(&snapshot));
        let refusing_lists = self.registry.pause_lists();
        async move {
            let history = self.take_state().await.unwrap_or_default();
            self.registry.with(|state| {
                let age = Duration::from_millis(state.now().wall.saturating_sub(current_at));
                // After a cold restart, the peer that started first knows no more than this snapshot does.
                if history <= age && !snapshot.instances.is_empty() {
                    let instances = snapshot.instances.len();
                    tracing::info!(?age, instances, "restoring this node's last snapshot");
                    state.restore_leases(snapshot, age);
                }
            });
            _ = self.joined.set((Instant::now(), history));
            drop(refusing_lists);
        }
    }

    /// Answers a starting node, unless this one is starting too.
    pub(super) async fn export(&self) -> Option<Vec<JoinResponse>> {
        let (joined_at, inherited) =
            self.joined.get().filter(|_| self.registry.with(|state| state.is_serving()))?;
        self.start_publishing();
        let mut engine = self.gossip.engine.lock().await;
        self.gossip.publish(&mut engine);
        let own = (NodeId(self.identity.id), self.identity.url.as_str().into(), Duration::ZERO);
        let (unpublished, peers) = self.registry.with(|state| {
            let now = state.now().tick;
            let peers = state
                .peers()
                .map(|(node, peer)| (node, peer.url.clone(), now.since(peer.last_heard)));
            (state.has_restored_leases(), peers.collect::<Vec<_>>())
        });
        let history = if unpublished { Duration::ZERO } else { joined_at.elapsed() + *inherited };
        let mut parts = vec![Part::History(wire::write_span(history).unwrap_or_default())];
        for (node, url, silent_for) in peers.into_iter().chain([own]) {
            let identity = Identity { id: node.0, url: url.to_string() };
            // If each starting node were given a dead node's whole state, that would never be collected.
            let recent = silent_for < SILENCE.max(self.registry.rules().hold());
            let published = engine.node_state(&chitchat_id(&identity)).filter(|_| recent);
            parts.push(Part::Publisher(Publisher {
                node: Some(identity),
                max_version: published.map_or(0, NodeState::max_version),
                last_gc_version: published.map_or(0, NodeState::last_gc_version),
                silent_for: wire::write_span(silent_for),
                last_beacon: self.gossip.intake.last_beacon(node),
            }));
            if let Some(published) = published {
                let entries = published.key_values_including_deleted();
                parts.extend(split(entries.map(|(key, it)| Entry {
                    key: key.into(),
                    value: it.value.clone(),
                    version: it.version,
                })));
            } else {
                let leases = self.registry.with(|state| state.leases_of(node));
                let entry = |(key, value)| Entry { key, value, version: 0 };
                parts.extend(split(leases.iter().map(keys::encode).map(entry)));
            }
        }
        Some(parts.into_iter().map(|part| JoinResponse { part: Some(part) }).collect())
    }

    /// Takes a serving peer's state, and gives its history.
    async fn take_state(&self) -> Option<Duration> {
        // A peer may stop midway, while another could still answer.
        for _ in self.links.configured() {
            let started = Instant::now();
            let (link, parts) = self.first_serving_peer().await?;
            match self.import(parts).await {
                Ok(history) => {
                    tracing::info!(peer = %link.url(), took = ?started.elapsed(), "took the cluster's state from a peer");
                    return Some(history);
                }
                Err(error) => {
                    let problem = String::from(error);
                    tracing::warn!(peer = %link.url(), "could not take the cluster's state: {problem}")
                }
            }
        }
        None
    }

    /// `None` as soon as every peer has said that it is starting too, which this node also says to itself.
    async fn first_serving_peer(&self) -> Option<(Link, Streaming<JoinResponse>)> {
        let ask = async |link: Link| loop {
            match PeerClient::new(link.clone()).join(JoinRequest {}).await {
                Ok(parts) => return Some((link, parts.into_inner())),
                Err(status) if status.code() == Code::FailedPrecondition => return None,
                Err(_) => sleep(RETRY).await,
            }
        };
        let answers: FuturesUnordered<_> = self.links.configured().into_iter().map(ask).collect();
        let first = timeout(JOIN_TIMEOUT, answers.filter_map(ready).next()).await;
        first
            .inspect_err(|_| tracing::warn!("no serving peer answered within {JOIN_TIMEOUT:?}"))
            .ok()?
    }

    /// Puts a peer's answer into chitchat and the core, and gives its history.
    async fn import(&self, mut parts: Streaming<JoinResponse>) -> Result<Duration, PeerError> {
        let read_span = |field, span| wire::read_span(field, span).map(Option::unwrap_or_default);
        let mut history = Duration::ZERO;
        let mut publishers: Vec<(Publisher, Vec<Entry>)> = Vec::new();
        while let Some(response) = next_message(JOIN_TIMEOUT, &mut parts).await? {
            match (response.part, publishers.last_mut()) {
                (Some(Part::History(span)), _) => history = read_span("history", Some(span))?,
                (Some(Part::Publisher(publisher)), _) => publishers.push((publisher, Vec::new())),
                (Some(Part::Entries(more)), Some((_, entries))) => entries.extend(more.entries),
                (Some(Part::Entries(_)), None) => {
                    return Err(PeerError::OutOfOrder("entries before their publisher"));
                }
                (None, _) => {}
            }
        }
        let mut engine = self.gossip.engine.lock().await;
        let intake = &self.gossip.intake;
        for (publisher, entries) in publishers {
            let id = chitchat_id(&wire::required("node", publisher.node)?);
            let silent_for = read_span("silent_for", publisher.silent_for)?;
            intake.note_beacon(NodeId(id.generation_id), publisher.last_beacon);
            // Even if the sender was midway through this node's latest batch, this is what it was serving from.
            intake.admit(&id, entries.iter().map(|entry| (&*entry.key, &*entry.value)), silent_for);
            if publisher.max_version == 0 {
                continue;
            }
            let values = entries.into_iter().map(|Entry { key, value, version }| {
                let status = if value.is_empty() {
                    DeletionStatus::DeleteAfterTtl(Instant::now())
                } else {
                    DeletionStatus::Set
                };
                (key, VersionedValue { value, version, status })
            });
            intake.muted.store(true, Ordering::Relaxed);
            let Publisher { max_version, last_gc_version, .. } = publisher;
            engine.reset_node_state_if_update(&id, values, max_version, last_gc_version);
            intake.muted.store(false, Ordering::Relaxed);
        }
        Ok(history)
    }
}

fn split(entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = Part> {
    let mut entries = entries.peekable();
    std::iter::from_fn(move || {
        entries.peek()?;
        let (mut part, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = entries.next_if(|_| bytes < PART_BYTES) {
            bytes += entry.key.len() + entry.value.len();
            part.push(entry);
        }
        Some(Part::Entries(Entries { entries: part }))
    })
}
