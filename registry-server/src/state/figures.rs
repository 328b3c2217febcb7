//! The view in numbers.

use std::time::Duration;

use super::State;
use crate::model::StatusCounts;

#[derive(Debug, Default)]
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

impl State {
    /// Looks at every entry, so it is for pages and scrapes and not for each request.
    pub(crate) fn figures(&self) -> Figures {
        let mut figures = Figures {
            serving: self.is_serving(),
            services: self.services().count(),
            instances: self.counts,
            watchers: self.watchers.len(),
            ..Figures::default()
        };
        for (.., entry) in self.entries() {
            figures.suspect += usize::from(entry.listing().is_some_and(|listing| listing.suspect));
            figures.leases += usize::from(entry.hold.is_some());
            figures.preserved +=
                usize::from(entry.hold.as_ref().is_some_and(|hold| hold.preserved));
        }
        figures.preservation_left =
            (figures.preserved > 0).then(|| self.preservation.until.since(self.now.tick));
        figures
    }

    /// How many instances this node knows anything of, listed or not. Background work is paced by it.
    pub(crate) fn size(&self) -> u32 {
        self.entries.try_into().unwrap_or(u32::MAX)
    }
}
