//! One service's instances, and the index of their aliases. An alias is another name that callers know an instance by,
//! such as Eureka's `vipAddress`, which is what Spring looks up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::entry::Entry;
use crate::model::{InstanceKey, Listing, ServiceName, StatusCounts, Tick};

/// The instances of one service.
#[derive(Debug, Default)]
pub struct Service {
    /// Boxed, or a service with one instance would pay for a whole node of the tree.
    pub(super) entries: BTreeMap<Arc<str>, Box<Entry>>,
    pub(super) counts: StatusCounts,
    pub(super) version: u64,
    /// No entry has a later change.
    pub(super) changed_at: Tick,
}

impl Service {
    /// The version of the view in which this service last changed.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn counts(&self) -> StatusCounts {
        self.counts
    }

    /// The listed instances, by id.
    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.entries.values().filter_map(|entry| entry.listing())
    }

    pub(crate) fn listing(&self, id: &str) -> Option<&Listing> {
        self.entries.get(id)?.listing()
    }

    pub(super) fn is_listed(&self) -> bool {
        self.counts.total() > 0
    }
}

/// The listed instances that have each alias.
#[derive(Debug, Default)]
pub(super) struct Aliases(BTreeMap<ServiceName, Alias>);

#[derive(Debug, Default)]
struct Alias {
    keys: BTreeSet<InstanceKey>,
    /// The version of the view in which one of them last came, went or changed.
    version: u64,
}

impl Aliases {
    /// Moves an instance that has changed from the aliases that it had to those that it has.
    pub(super) fn shift(
        &mut self,
        key: &InstanceKey,
        from: &[ServiceName],
        to: &[ServiceName],
        version: u64,
    ) {
        for name in from {
            let Some(alias) = self.0.get_mut(name) else { continue };
            alias.version = version;
            if alias.keys.remove(key) && alias.keys.is_empty() {
                self.0.remove(name);
            }
        }
        for name in to {
            let alias = self.0.entry(name.clone()).or_default();
            alias.version = version;
            alias.keys.insert(key.clone());
        }
    }

    pub(super) fn has(&self, alias: &ServiceName, key: &InstanceKey) -> bool {
        self.0.get(alias).is_some_and(|alias| alias.keys.contains(key))
    }

    pub(super) fn instances(&self, alias: &ServiceName) -> impl Iterator<Item = &InstanceKey> {
        self.0.get(alias).into_iter().flat_map(|alias| &alias.keys)
    }

    pub(super) fn version(&self, alias: &ServiceName) -> u64 {
        self.0.get(alias).map_or(0, |alias| alias.version)
    }
}
