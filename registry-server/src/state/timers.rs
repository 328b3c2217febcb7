//! A queue of deadlines, so that the driver can sleep until the next one and nothing scans for expired entries.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::model::Tick;

/// Timers are never taken back. Their owner looks at the subject when one fires, and sets another if it was early, so a
/// renewal need not touch them at all.
#[derive(Debug)]
pub(super) struct Timers<K>(BinaryHeap<Reverse<(Tick, K)>>);

impl<K: Ord> Default for Timers<K> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

impl<K: Ord> Timers<K> {
    /// Sets a timer for `due`, unless the one already `set` for the subject comes no later.
    pub(super) fn set(&mut self, set: &mut Tick, due: Tick, key: impl FnOnce() -> K) {
        if due < *set {
            *set = due;
            self.0.push(Reverse((due, key())));
        }
    }

    pub(super) fn next(&self) -> Tick {
        self.0.peek().map_or(Tick::NEVER, |Reverse((due, _))| *due)
    }

    pub(super) fn pop_due(&mut self, now: Tick) -> Option<(Tick, K)> {
        if self.next() > now {
            return None;
        }
        self.0.pop().map(|Reverse(timer)| timer)
    }
}
