//! The view in numbers.

use std::time::Duration;

use super::{State, entry::Entry};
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
pub(super) struct Census {
    suspect: usize,
    leases: usize,
    preserved: usize,
}

impl Census {
    pub(super) fn of(entry: &Entry) -> Self {
        Self {
            suspect: entry.listing().is_some_and(|listing| listing.suspect).into(),
            leases: entry.hold.is_some().into(),
            preserved: entry.hold.as_ref().is_some_and(|hold| hold.preserved).into(),
        }
    }

    /// Replaces one entry's part.
    pub(super) fn shift(&mut self, from: Self, to: Self) {
        self.suspect = self.suspect + to.suspect - from.suspect;
        self.leases = self.leases + to.leases - from.leases;
        self.preserved = self.preserved + to.preserved - from.preserved;
    }
}

impl State {
    pub(crate) fn figures(&self) -> Figures {
        let Census { suspect, leases, preserved } = self.census;
        Figures {
            serving: self.is_serving(),
            services: self.services().count(),
            instances: self.counts,
            suspect,
            leases,
            watchers: self.watchers.len(),
            preserved,
            preservation_left: (preserved > 0)
                .then(|| self.preservation.until.since(self.now.tick)),
        }
    }

    /// How many instances this node knows anything of, listed or not. Background work is paced by it.
    pub(crate) fn size(&self) -> u32 {
        self.entries.try_into().unwrap_or(u32::MAX)
    }
}
