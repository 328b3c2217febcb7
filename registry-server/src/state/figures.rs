//! The counts that metrics, health details and the status page show.

use std::time::Duration;

use super::entry::Entry;
use crate::model::StatusCounts;

#[derive(Debug)]
pub(crate) struct Figures {
    pub(crate) serving: bool,
    pub(crate) services: usize,
    pub(crate) instances: StatusCounts,
    pub(crate) suspect: usize,
    /// The leases that this node holds itself.
    pub(crate) leases: usize,
    pub(crate) watchers: usize,
    /// How many leases self-preservation is keeping.
    pub(crate) preserved: usize,
    /// For how much longer, if it is keeping any.
    pub(crate) preservation_left: Option<Duration>,
}

/// The figures that are kept as entries change, so that a scrape need not look at each under the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct EntryCounts {
    pub(super) suspect: usize,
    pub(super) leases: usize,
    pub(super) preserved: usize,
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
