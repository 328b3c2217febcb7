//! What one Eureka server has yet to be told.
//!
//! It records which instances have changed, and their state is read from the registry when it is sent. So it
//! stays as small as the registry however long the server is away, and a retry never sends a stale state.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::{Item, Verb, instance_json};
use crate::eureka::record::last_dirty;
use crate::model::{InstanceKey, Listing};

/// Past this, changes to further instances are dropped. Heartbeats and expiry then make up for them, as they do in Eureka.
const MAX_INSTANCES: usize = 200_000;

/// What a server has not heard about one instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Unsent {
    record: bool,
    status: bool,
    heartbeat: bool,
    removal: bool,
}

impl Unsent {
    const NONE: Self = Self { record: false, status: false, heartbeat: false, removal: false };
    pub(super) const RECORD: Self = Self { record: true, ..Self::NONE };
    pub(super) const STATUS: Self = Self { status: true, ..Self::NONE };
    pub(super) const HEARTBEAT: Self = Self { heartbeat: true, ..Self::NONE };
    pub(super) const REMOVAL: Self = Self { removal: true, ..Self::NONE };

    fn add(&mut self, more: Self) {
        self.record |= more.record;
        self.status |= more.status;
        self.heartbeat |= more.heartbeat;
        self.removal |= more.removal;
    }

    /// The items that bring a server up to date with `listing`.
    pub(super) fn items(self, key: &InstanceKey, listing: Option<&Listing>) -> Vec<Item> {
        let item = |action| Item {
            app_name: key.service.to_uppercase(),
            id: key.id.to_string(),
            action,
            last_dirty_timestamp: listing.map(|listing| last_dirty(&listing.record)),
            overridden_status: None,
            status: listing.map(|listing| listing.status().for_eureka().name().into()),
            instance_info: None,
        };
        let Some(listing) = listing else {
            return self.removal.then(|| item(Verb::Cancel)).into_iter().collect();
        };
        let overridden =
            listing.status_override().map(|status| status.for_eureka().name().to_owned());
        let mut items = Vec::new();
        // A removal that a new registration has overtaken may still have ended an override.
        if self.status || self.removal {
            items.push(match overridden.clone() {
                None => item(Verb::DeleteStatusOverride),
                status => Item { status, ..item(Verb::StatusUpdate) },
            });
        }
        if self.record {
            items.push(Item {
                instance_info: Some(instance_json(&key.service, listing)),
                ..item(Verb::Register)
            });
        }
        if self.heartbeat {
            items.push(Item { overridden_status: overridden, ..item(Verb::Heartbeat) });
        }
        items
    }
}

/// Closed, and so free of cost, until its peer turns out to be an Eureka server.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pending: Mutex<Option<BTreeMap<InstanceKey, Unsent>>>,
    /// Notified once there may be something to take.
    pub(super) filled: Notify,
}

impl Outbox {
    pub(super) fn open(&self) {
        self.pending.lock().get_or_insert_default();
    }

    pub(super) fn is_open(&self) -> bool {
        self.pending.lock().is_some()
    }

    pub(super) fn close(&self) {
        *self.pending.lock() = None;
    }

    pub(super) fn push(&self, key: &InstanceKey, unsent: Unsent) {
        if let Some(pending) = &mut *self.pending.lock()
            && (pending.len() < MAX_INSTANCES || pending.contains_key(key))
        {
            pending.entry(key.clone()).or_default().add(unsent);
            self.filled.notify_one();
        }
    }

    pub(super) fn take(&self) -> Vec<(InstanceKey, Unsent)> {
        self.pending.lock().as_mut().map(std::mem::take).into_iter().flatten().collect()
    }
}
