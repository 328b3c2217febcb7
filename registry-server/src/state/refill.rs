//! The time after a start in which instances that the node has forgotten may still come back.
//!
//! A node cannot tell its first start from one that follows the loss of its data, and a first start must not wait. So it
//! lists at once, and only a caller that shows that it has a list from before is left with that list for a while.

use std::time::Duration;

use super::{Origin, State, entry::Entry};
use crate::model::{InstanceKey, Tick};

#[derive(Debug, Default)]
pub(super) struct Refill {
    until: Tick,
    /// Something has shown that this is no first start.
    has_forgotten: bool,
}

impl State {
    /// How much longer instances that are alive may be missing from the view.
    pub(crate) fn refill_left(&self) -> Option<Duration> {
        (self.now.tick < self.refill.until).then(|| self.refill.until.since(self.now.tick))
    }

    /// Whether the node is refilling, and knows that there was a fleet before it.
    pub(crate) fn has_forgotten(&self) -> bool {
        self.refill.has_forgotten && self.refill_left().is_some()
    }

    /// Begins the refill, unless a peer, an Eureka server or the snapshot has given the node any instance.
    pub(super) fn refill_if_blank(&mut self) {
        let is_inherited = |entry: &Entry| {
            entry.listing().is_some()
                && entry.lease.as_ref().is_none_or(|it| it.restored || it.origin != Origin::Direct)
        };
        if !self.entries().any(|(.., entry)| is_inherited(entry)) {
            self.begin_refill();
        }
    }

    /// Begins the refill for an instance of the snapshot that is too old to restore. It may well be alive.
    pub(super) fn note_unrestored(&mut self) {
        self.begin_refill();
        self.refill.has_forgotten = true;
    }

    /// Notes that an instance believes that it was registered.
    pub(super) fn note_return(&mut self, key: &InstanceKey) {
        self.refill.has_forgotten |= self.entry(key).is_none();
    }

    fn begin_refill(&mut self) {
        self.refill.until = self.now.tick + self.rules.leases.refill;
    }
}
