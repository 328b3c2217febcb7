//! The counts that metrics, health details and the status page show.

use std::time::Duration;

use super::{ChangeKind, entry::Entry};
use crate::model::StatusCounts;

#[derive(Debug)]
pub(crate) struct Figures {
    pub(crate) serving: bool,
    pub(crate) services: usize,
    pub(crate) instances: StatusCounts,
    pub(crate) entries: EntryCounts,
    /// How many changes of each kind the view has had.
    pub(crate) changes: [u64; ChangeKind::ALL.len()],
    pub(crate) watchers: usize,
    /// For how much longer self-preservation lasts, if it is keeping any lease.
    pub(crate) preservation_left: Option<Duration>,
}

/// The figures that are kept as entries change, so that a scrape need not look at each under the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EntryCounts {
    pub(crate) suspect: usize,
    /// The leases that this node holds itself.
    pub(crate) leases: usize,
    /// How many leases self-preservation is keeping.
    pub(crate) preserved: usize,
}

impl EntryCounts {
    pub(super) fn of(entry: &Entry) -> Self {
        Self {
            suspect: entry.listing().is_some_and(|listing| listing.suspect).into(),
            leases: entry.lease.is_some().into(),
            preserved: entry.lease.as_ref().is_some_and(|lease| lease.preserved).into(),
        }
    }

    /// Replaces one entry's part.
    pub(super) fn shift(&mut self, from: Self, to: Self) {
        self.suspect = self.suspect + to.suspect - from.suspect;
        self.leases = self.leases + to.leases - from.leases;
        self.preserved = self.preserved + to.preserved - from.preserved;
    }
}
