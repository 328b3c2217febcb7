//! Decides which of the registry's changes the Eureka servers hear about.
//!
//! An Eureka server expects each write from the node that took it, and never back from a node that it told. So a node
//! speaks for the instances whose leases it holds at first hand, and for edits that no Eureka server made.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use super::outbox::{News, Outbox};
use crate::model::{InstanceKey, Status};
use crate::state::{Change, ChangeKind, Event, Origin};

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// One for each peer. Without any, the relay does nothing.
    outboxes: Vec<Arc<Outbox>>,
    /// The overrides that the Eureka servers set, or were told about.
    overrides: Mutex<HashMap<InstanceKey, Status>>,
}

impl Relay {
    pub(super) fn add_peer(&mut self) -> Arc<Outbox> {
        let outbox = Arc::default();
        self.outboxes.push(Arc::clone(&outbox));
        outbox
    }

    /// Passes on a client's heartbeat.
    pub(crate) fn renewed(&self, key: &InstanceKey) {
        self.tell(key, News::HEARTBEAT);
    }

    /// Notes what the Eureka servers take an override to be, and returns whether they took it to be that before.
    pub(crate) fn peers_have_override(&self, key: &InstanceKey, status: Option<Status>) -> bool {
        let mut overrides = self.overrides.lock();
        match status {
            Some(_) if self.outboxes.is_empty() => false,
            Some(status) => overrides.insert(key.clone(), status) == Some(status),
            None => overrides.remove(key).is_none(),
        }
    }

    pub(super) async fn follow(&self, mut events: broadcast::Receiver<Event>) {
        loop {
            match events.recv().await {
                Ok(event) => self.consider(event),
                Err(RecvError::Lagged(missed)) => {
                    tracing::debug!(
                        missed,
                        "Eureka servers will learn of some changes from heartbeats and expiry"
                    );
                }
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn consider(&self, Event { change: Change { service, listing, kind }, held, .. }: Event) {
        let key = InstanceKey { service, id: Arc::clone(&listing.id) };
        let is_ours = held == Some(Origin::Direct);
        match kind {
            ChangeKind::Registered => {
                // An override can be older than the registration, as after a restart. Its clearing will be news.
                if let Some(status) = listing.status_override() {
                    self.peers_have_override(&key, Some(status));
                }
                if is_ours {
                    self.tell(&key, News::RECORD);
                }
            }
            ChangeKind::Edited => {
                if !self.peers_have_override(&key, listing.status_override()) {
                    self.tell(&key, News::STATUS);
                }
                if listing.edits.is_some_and(|edits| {
                    edits.weight().is_some() || edits.metadata().next().is_some()
                }) {
                    self.tell(&key, News::RECORD);
                }
            }
            ChangeKind::Cancelled | ChangeKind::Lapsed => {
                self.peers_have_override(&key, None);
                if is_ours {
                    self.tell(&key, News::REMOVAL);
                }
            }
        }
    }

    fn tell(&self, key: &InstanceKey, news: News) {
        self.outboxes.iter().for_each(|outbox| outbox.push(key, news));
    }
}
