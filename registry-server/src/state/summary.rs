//! What the view says about whole services, for the records of which ones are expected.

use std::collections::BTreeSet;

use super::{ChangeKind, Service, State};
use crate::model::ServiceName;

const MAX_VERSIONS: usize = 16;
const MAX_VERSION_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) enum Summary {
    /// It has instances, which name these versions.
    Listed { versions: BTreeSet<String> },
    /// Its last instance has just gone.
    Gone { lapsed: bool },
}

impl State {
    /// The services that have changed since the view had this version. With `all` the others come too, but without their
    /// versions, which take a look at every instance.
    pub(crate) fn summaries(&self, since: u64, all: bool) -> Vec<(ServiceName, Summary)> {
        let summary = |service: &Service| match (service.version > since, all) {
            (false, false) => None,
            (false, true) if service.is_listed() => {
                Some(Summary::Listed { versions: BTreeSet::new() })
            }
            _ => summary(service),
        };
        self.services
            .iter()
            .filter_map(|(name, it)| summary(it).map(|it| (name.clone(), it)))
            .collect()
    }

    pub(crate) fn preserved_leases(&self) -> usize {
        self.entry_counts.preserved
    }
}

fn summary(service: &Service) -> Option<Summary> {
    if service.is_listed() {
        let mut versions: BTreeSet<_> =
            service.listings().map(|listing| listing.version()).collect();
        versions.remove("");
        let cut =
            |version: &str| version[..version.floor_char_boundary(MAX_VERSION_BYTES)].to_owned();
        return Some(Summary::Listed {
            versions: versions.into_iter().take(MAX_VERSIONS).map(cut).collect(),
        });
    }
    let removed = service.entries.values().filter(|entry| entry.latest.is_some());
    let last = removed.max_by_key(|entry| entry.changed_at)?;
    Some(Summary::Gone { lapsed: last.change == ChangeKind::Lapsed })
}
