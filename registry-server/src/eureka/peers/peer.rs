//! Replicates to one Eureka server, and stops when a Muster node takes over its address.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::batch::{Answer, Batch, Item, MAX_ITEMS, Verb};
use super::client::{Client, PeerError, Reply};
use super::outbox::{Outbox, Unsent};
use crate::eureka::wire::{Format, InstanceInfo};
use crate::eureka::writes::Writes;
use crate::model::{InstanceKey, Listing};
use crate::state::Origin;

/// How often gRPC instances are renewed on Eureka, which falls into self-preservation below two renewals a minute.
/// Also how often a Muster node is asked whether it still is one.
const ROUND: Duration = Duration::from_secs(15);

/// How long a change waits for more, to share a batch with.
const LINGER: Duration = Duration::from_millis(20);

/// What a peer last turned out to be.
#[derive(Debug, PartialEq, Eq)]
enum Kind {
    Unknown,
    Eureka,
    Muster,
    /// With the cause, and the pause before the next try.
    Failing(String, Duration),
}

pub(super) struct Peer {
    pub(super) client: Client,
    outbox: Arc<Outbox>,
    kind: Kind,
}

impl Peer {
    pub(super) fn new(client: Client, outbox: Arc<Outbox>) -> Self {
        Self { client, outbox, kind: Kind::Unknown }
    }

    /// Never returns.
    pub(super) async fn run(mut self, writes: Writes<'_>) {
        let mut next_round = Instant::now();
        loop {
            let round_is_due = timeout_at(next_round, self.outbox.filled.notified()).await.is_err()
                || next_round <= Instant::now();
            if round_is_due || matches!(self.kind, Kind::Failing(..)) {
                next_round = Instant::now() + ROUND;
                if self.probe(writes).await.is_ok() && self.kind == Kind::Eureka {
                    self.renew_ours(writes, |listing| listing.record.is_native());
                }
            }
            if self.kind == Kind::Eureka {
                sleep(LINGER).await;
                self.flush(writes).await;
            }
            if let Some(pause) = self.pause() {
                sleep(pause).await;
                next_round = Instant::now();
            }
        }
    }

    /// How long to leave the peer alone, if the last call failed.
    pub(super) fn pause(&self) -> Option<Duration> {
        if let Kind::Failing(_, pause) = self.kind { Some(pause) } else { None }
    }

    /// Finds out who answers at the peer's address.
    pub(super) async fn probe(&mut self, writes: Writes<'_>) -> Result<Reply, PeerError> {
        self.send(&Batch::default(), writes).await
    }

    async fn send(&mut self, batch: &Batch, writes: Writes<'_>) -> Result<Reply, PeerError> {
        let reply = self.client.send(batch).await;
        let kind = match &reply {
            Ok(Reply::Eureka(_)) => Kind::Eureka,
            Ok(Reply::Muster { .. }) => Kind::Muster,
            Err(error) => Kind::Failing(error.to_string(), error.pause()),
        };
        if kind == Kind::Eureka {
            // Its clients poll, so a drain must wait for them.
            writes.permit.api.note_remote_polls();
        }
        if kind != self.kind {
            self.set_kind(kind, writes);
        }
        reply
    }

    fn set_kind(&mut self, kind: Kind, writes: Writes) {
        let peer = self.client.url();
        match &kind {
            Kind::Eureka => {
                tracing::info!(%peer, "replicating to an Eureka server");
                self.outbox.open();
                // It answers 404 for whatever it has missed, and is then sent the record.
                self.renew_ours(writes, |_| true);
            }
            Kind::Muster => {
                tracing::info!(%peer, "this peer is a Muster node, and needs no Eureka replication");
                self.outbox.close();
            }
            Kind::Failing(..) | Kind::Unknown => {}
        }
        let cause = if let Kind::Failing(cause, _) = &kind { Some(cause.clone()) } else { None };
        writes.relay.note_problem("replicate to", peer, cause);
        self.kind = kind;
    }

    /// Queues a heartbeat for each chosen instance that renews its lease directly with this node.
    fn renew_ours(&self, writes: Writes, chosen: impl Fn(&Listing) -> bool) {
        let keys: Vec<_> = writes.permit.api.inspect(|view| {
            let keys = view.services().flat_map(|(name, service)| {
                let key = |listing: &Listing| InstanceKey::of(name, &listing.id);
                service.listings().filter(|listing| chosen(listing)).map(key)
            });
            keys.filter(|key| view.lease_info(key).is_some_and(|own| own.origin == Origin::Direct))
                .collect()
        });
        keys.iter().for_each(|key| self.outbox.push(key, Unsent::HEARTBEAT));
    }

    /// Sends all the changes. What cannot be sent goes back into the outbox.
    async fn flush(&mut self, writes: Writes<'_>) {
        let pending = self.outbox.take();
        for chunk in pending.chunks(MAX_ITEMS) {
            if self.kind == Kind::Eureka {
                let listings: Vec<_> = writes.permit.api.inspect(|view| {
                    chunk.iter().map(|(key, _)| view.listing(key).cloned()).collect()
                });
                let items = chunk
                    .iter()
                    .zip(&listings)
                    .flat_map(|((key, unsent), listing)| unsent.items(key, listing.as_ref()));
                let batch = Batch { replication_list: items.collect() };
                if let Ok(Reply::Eureka(answers)) = self.send(&batch, writes).await {
                    for (item, answer) in batch.replication_list.iter().zip(answers) {
                        self.follow_up(item, answer, writes).await;
                    }
                    continue;
                }
            }
            chunk.iter().for_each(|(key, unsent)| self.outbox.push(key, *unsent));
        }
    }

    async fn follow_up(&self, item: &Item, answer: Answer, writes: Writes<'_>) {
        match (StatusCode::from_u16(answer.status_code), item.action, answer.response_entity) {
            (Ok(StatusCode::NOT_FOUND), Verb::Heartbeat, _) => {
                if let Ok(key) = InstanceKey::new(&item.app_name, &item.id) {
                    self.outbox.push(&key, Unsent::RECORD);
                }
            }
            (Ok(StatusCode::CONFLICT), _, Some(newer)) => self.adopt(&newer, writes).await,
            (Ok(StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::CONFLICT), ..) => {}
            _ => {
                let (peer, status) = (self.client.url(), answer.status_code);
                tracing::warn!(%peer, app = item.app_name, id = item.id, status, "an Eureka server refused a {:?}", item.action);
            }
        }
    }

    /// Takes over one of the server's instances. One that breaks our limits must not keep the others out.
    pub(super) async fn adopt(&self, json: &RawValue, writes: Writes<'_>) {
        let outcome =
            async { writes.register(InstanceInfo::read(json.get(), Format::Json)?).await };
        if let Err(refusal) = outcome.await {
            tracing::warn!(peer = %self.client.url(), %refusal, "cannot copy an instance from an Eureka server");
        }
    }
}
