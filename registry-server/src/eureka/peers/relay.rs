//! Decides which of the registry's changes the Eureka servers hear about.
//!
//! An Eureka server expects each write from the node that took it, and never back from a node that it told. So a node
//! replicates the instances that renew directly with it, and the edits that no Eureka server made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use muster_net::ServerUrl;
use parking_lot::Mutex;
use tokio::sync::broadcast::{
    self,
    error::{RecvError, TryRecvError},
};
use tokio::time::Instant;

use super::outbox::{Outbox, Unsent};
use crate::model::{InstanceKey, Status};
use crate::state::{Change, ChangeKind, Event, Origin};

/// Longer than an Eureka server's list can make a dead instance look alive.
const REPLICATION_MEMORY: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// One for each peer. Without any, the relay does nothing.
    outboxes: Vec<Arc<Outbox>>,
    /// The changes that have not been considered yet.
    unread: Mutex<Option<broadcast::Receiver<Event>>>,
    /// The overrides that the Eureka servers set, or were told about.
    overrides: Mutex<HashMap<InstanceKey, Status>>,
    /// When an Eureka server last replicated a write of each instance.
    replicated: Mutex<HashMap<InstanceKey, Instant>>,
    /// The cause of each failure that lasts, by what it prevents.
    problems: Mutex<BTreeMap<String, String>>,
}

impl Relay {
    pub(super) fn add_peer(&mut self) -> Arc<Outbox> {
        let outbox = Arc::default();
        self.outboxes.push(Arc::clone(&outbox));
        outbox
    }

    pub(super) fn note_replication(&self, key: &InstanceKey) {
        if !self.outboxes.is_empty() {
            self.replicated.lock().insert(key.clone(), Instant::now());
        }
    }

    pub(super) fn is_replicated(&self, key: &InstanceKey) -> bool {
        self.replicated.lock().contains_key(key)
    }

    pub(super) fn forget_old_replications(&self) {
        self.replicated.lock().retain(|_, at| at.elapsed() < REPLICATION_MEMORY);
    }

    /// Keeps why this node cannot `verb` a peer, or with `None` that it can. A new cause is logged.
    pub(super) fn note_problem(&self, verb: &str, peer: &ServerUrl, cause: Option<String>) {
        let (mut problems, what) = (self.problems.lock(), format!("cannot {verb} {peer}"));
        let Some(cause) = cause else { return drop(problems.remove(&what)) };
        if problems.insert(what, cause.clone()).as_ref() != Some(&cause) {
            tracing::warn!(%peer, cause, "cannot {verb} a peer");
        }
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        self.problems.lock().iter().map(|(what, cause)| format!("{what}: {cause}")).collect()
    }

    /// Passes on a client's heartbeat.
    pub(crate) fn renewed(&self, key: &InstanceKey) {
        self.tell(key, Unsent::HEARTBEAT);
    }

    /// Notes an override that an Eureka server has set. Earlier changes are considered first, or they would be sent back.
    pub(crate) fn peer_sets_override(&self, key: &InstanceKey, status: Option<Status>) {
        self.catch_up();
        self.peers_have_override(key, status);
    }

    /// Notes what the Eureka servers take an override to be, and returns whether they took it to be that before.
    fn peers_have_override(&self, key: &InstanceKey, status: Option<Status>) -> bool {
        let mut overrides = self.overrides.lock();
        match status {
            Some(_) if self.outboxes.is_empty() => false,
            Some(status) => overrides.insert(key.clone(), status) == Some(status),
            None => overrides.remove(key).is_none(),
        }
    }

    pub(super) async fn follow(&self, events: broadcast::Receiver<Event>) {
        let mut arrivals = events.resubscribe();
        *self.unread.lock() = Some(events);
        loop {
            self.catch_up();
            if let Err(RecvError::Closed) = arrivals.recv().await {
                return;
            }
        }
    }

    fn catch_up(&self) {
        let Some(unread) = &mut *self.unread.lock() else { return };
        loop {
            match unread.try_recv() {
                Ok(event) => self.consider(event),
                Err(TryRecvError::Lagged(missed)) => {
                    tracing::debug!(
                        missed,
                        "Eureka servers will learn of some changes from heartbeats and expiry"
                    );
                }
                Err(TryRecvError::Empty | TryRecvError::Closed) => return,
            }
        }
    }

    fn consider(
        &self,
        Event { change: Change { service, listing, kind }, lease_origin, .. }: Event,
    ) {
        let key = InstanceKey { service, id: Arc::clone(&listing.id) };
        let is_ours = lease_origin == Some(Origin::Direct);
        match kind {
            ChangeKind::Registered => {
                // An override can be older than the registration, as after a restart. Its clearing must then be sent.
                if let Some(status) = listing.status_override() {
                    self.peers_have_override(&key, Some(status));
                }
                if is_ours {
                    self.tell(&key, Unsent::RECORD);
                }
            }
            ChangeKind::Edited => {
                if !self.peers_have_override(&key, listing.status_override()) {
                    self.tell(&key, Unsent::STATUS);
                }
                if listing.edits.is_some_and(|edits| {
                    edits.weight().is_some() || edits.metadata().next().is_some()
                }) {
                    self.tell(&key, Unsent::RECORD);
                }
            }
            ChangeKind::Cancelled | ChangeKind::Lapsed => {
                self.peers_have_override(&key, None);
                if is_ours {
                    self.tell(&key, Unsent::REMOVAL);
                }
            }
        }
    }

    fn tell(&self, key: &InstanceKey, unsent: Unsent) {
        self.outboxes.iter().for_each(|outbox| outbox.push(key, unsent));
    }
}
