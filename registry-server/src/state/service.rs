//! One service's instances.

use std::{collections::BTreeMap, sync::Arc};

use super::entry::Entry;
use crate::model::{Listing, StatusCounts, Tick};

/// The instances of one service.
#[derive(Debug, Default)]
pub(crate) struct Service {
    /// Boxed, or a service with one instance would pay for a whole node of the tree.
    pub(super) entries: BTreeMap<Arc<str>, Box<Entry>>,
    pub(super) counts: StatusCounts,
    pub(super) version: u64,
    /// No entry has a later change.
    pub(super) changed_at: Tick,
}

impl Service {
    /// The version of the view in which this service last changed.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn counts(&self) -> StatusCounts {
        self.counts
    }

    /// The listed instances, by id.
    pub(crate) fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.entries.values().filter_map(|entry| entry.listing())
    }

    pub(crate) fn listing(&self, id: &str) -> Option<&Listing> {
        self.entries.get(id)?.listing()
    }

    pub(super) fn is_listed(&self) -> bool {
        self.counts.total() > 0
    }
}
