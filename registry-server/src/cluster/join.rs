//! Starting with a whole view: a serving peer's if there is one, and otherwise this node's own last snapshot.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, bail};
use chitchat::{DeletionStatus, VersionedValue};
use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_proto::cluster::{
    Entries, Entry, Identity, JoinRequest, JoinResponse, Publisher, join_response::Part,
    peer_client::PeerClient,
};
use muster_sdk::net::Link;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

use super::{Cluster, gossip::chitchat_id};
use crate::{
    model::{NodeId, wire},
    state::Snapshot,
};

/// How long a starting node waits for a peer to answer, and then for each part of its answer.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(200);

/// Well below gRPC's usual limit on a message.
const PART_BYTES: usize = 512 * 1024;

impl Cluster {
    /// Fills the view. `current_at` is when `snapshot` was last known to be true.
    pub(super) async fn join(&self, snapshot: Snapshot, current_at: u64) {
        let started = Instant::now();
        let history = match self.first_serving_peer().await {
            Some((link, parts)) => match self.import(parts).await {
                Ok(history) => {
                    tracing::info!(peer = %link.url(), took = ?started.elapsed(), "took the cluster's state from a peer");
                    history
                }
                Err(error) => {
                    tracing::warn!(peer = %link.url(), "could not take the cluster's state: {error:#}");
                    Duration::ZERO
                }
            },
            None => Duration::ZERO,
        };
        self.registry.with(|state| {
            let age = Duration::from_millis(state.now().wall.saturating_sub(current_at));
            // After a cold restart, the peer that started first knows no more than this snapshot does.
            if history <= age && !snapshot.instances.is_empty() {
                tracing::info!(
                    ?age,
                    instances = snapshot.instances.len(),
                    "restoring this node's last snapshot"
                );
                state.restore_leases(snapshot, age);
            }
        });
        _ = self.joined.set((Instant::now(), history));
    }

    /// Answers a starting node, unless this one is starting too.
    pub(super) async fn export(&self) -> Option<Vec<JoinResponse>> {
        let (joined_at, inherited) =
            self.joined.get().filter(|_| self.registry.with(|state| state.is_serving()))?;
        self.start_publishing();
        let mut engine = self.gossip.engine.lock().await;
        self.gossip.publish(&mut engine);
        let (unpublished, now, peers) = self.registry.with(|state| {
            let peers: Vec<_> = state.peers().map(|(node, peer)| (node, peer.last_heard)).collect();
            (state.has_restored_leases(), state.now().tick, peers)
        });
        let history = if unpublished { Duration::ZERO } else { joined_at.elapsed() + *inherited };
        let mut parts = vec![Part::History(wire::write_span(history).unwrap_or_default())];
        for (node, last_heard) in peers.into_iter().chain([(NodeId(self.identity.id), now)]) {
            let mut published = engine.node_states().iter();
            let Some((id, published)) = published.find(|(id, _)| id.generation_id == node.0) else {
                continue;
            };
            parts.push(Part::Publisher(Publisher {
                node: Some(Identity { id: node.0, url: id.node_id.to_string() }),
                max_version: published.max_version(),
                last_gc_version: published.last_gc_version(),
                silent_for: wire::write_span(now.since(last_heard)),
            }));
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for (key, VersionedValue { value, version, .. }) in
                published.key_values_including_deleted()
            {
                entries.push(Entry { key: key.into(), value: value.clone(), version: *version });
                bytes += key.len() + value.len();
                if bytes >= PART_BYTES {
                    parts.push(Part::Entries(Entries { entries: std::mem::take(&mut entries) }));
                    bytes = 0;
                }
            }
            parts.push(Part::Entries(Entries { entries }));
        }
        Some(parts.into_iter().map(|part| JoinResponse { part: Some(part) }).collect())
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
        let mut answers: FuturesUnordered<_> =
            self.links.configured().into_iter().map(ask).collect();
        let first = async {
            while let Some(answer) = answers.next().await {
                if answer.is_some() {
                    return answer;
                }
            }
            None
        };
        timeout(PATIENCE, first)
            .await
            .inspect_err(|_| tracing::warn!("no serving peer answered within {PATIENCE:?}"))
            .ok()?
    }

    /// Puts a peer's answer into chitchat and the core, and gives its history.
    async fn import(&self, mut parts: Streaming<JoinResponse>) -> anyhow::Result<Duration> {
        let mut history = Duration::ZERO;
        let mut publishers: Vec<(Publisher, Vec<Entry>)> = Vec::new();
        while let Some(response) =
            timeout(PATIENCE, parts.message()).await.context("it stopped sending")??
        {
            match (response.part, publishers.last_mut()) {
                (Some(Part::History(span)), _) => history = span.try_into()?,
                (Some(Part::Publisher(publisher)), _) => publishers.push((publisher, Vec::new())),
                (Some(Part::Entries(more)), Some((_, entries))) => entries.extend(more.entries),
                (Some(Part::Entries(_)), None) => bail!("it sent entries before their publisher"),
                (None, _) => {}
            }
        }
        let mut engine = self.gossip.engine.lock().await;
        let intake = &self.gossip.intake;
        for (publisher, entries) in publishers {
            let id = chitchat_id(&wire::required("node", publisher.node)?);
            let silent_for =
                wire::read_span("silent_for", publisher.silent_for)?.unwrap_or_default();
            let values = entries.into_iter().map(|Entry { key, value, version }| {
                let status = if value.is_empty() {
                    DeletionStatus::DeleteAfterTtl(Instant::now())
                } else {
                    DeletionStatus::Set
                };
                (key, VersionedValue { value, version, status })
            });
            intake.muted.store(true, Ordering::Relaxed);
            engine.reset_node_state_if_update(
                &id,
                values,
                publisher.max_version,
                publisher.last_gc_version,
            );
            intake.muted.store(false, Ordering::Relaxed);
            // Even if the sender was midway through this node's latest batch, this is what it was serving from.
            engine.node_state(&id).inspect(|published| intake.admit(published, silent_for));
        }
        Ok(history)
    }
}
