//! The names that callers know an instance by, besides its service's. Spring finds instances by Eureka's `vipAddress`.

use std::collections::{BTreeMap, BTreeSet};

use super::State;
use crate::model::{InstanceKey, Listing, ServiceName};

/// The listed instances that have each alias.
#[derive(Debug, Default)]
pub(super) struct Aliases(BTreeMap<ServiceName, BTreeSet<InstanceKey>>);

impl Aliases {
    /// Moves an instance from the aliases that it had to those that it has.
    pub(super) fn shift(&mut self, key: &InstanceKey, from: &[ServiceName], to: &[ServiceName]) {
        for alias in from {
            if self.0.get_mut(alias).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(alias);
            }
        }
        for alias in to {
            self.0.entry(alias.clone()).or_default().insert(key.clone());
        }
    }

    pub(super) fn has(&self, alias: &ServiceName, key: &InstanceKey) -> bool {
        self.0.get(alias).is_some_and(|keys| keys.contains(key))
    }

    pub(super) fn is_used(&self, alias: &ServiceName) -> bool {
        self.0.contains_key(alias)
    }
}

impl State {
    /// The instances of other services that have this alias, among the services that `may_discover` allows.
    pub(crate) fn aliased(
        &self,
        alias: &ServiceName,
        may_discover: impl Fn(&str) -> bool,
    ) -> Vec<Listing> {
        let keys = self.aliases.0.get(alias).into_iter().flatten();
        keys.filter(|key| may_discover(&key.service))
            .filter_map(|key| Some(self.listing(key)?.aliased(&key.service)))
            .collect()
    }
}
