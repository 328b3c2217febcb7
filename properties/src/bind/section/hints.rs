//! What binding finds out about the target type too late to act on.
//!
//! Serde asks for a map's key before it says what the value is, yet only the value's type tells whether `a.b` is one
//! key or two. So an attempt that guessed wrong records the right answer, and binding starts again. Hints are kept
//! by type or by variable, so the number of attempts does not grow with the files.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use super::Entry;

/// How much of a property's key makes one key of a map.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MapKeys {
    /// One step, for values that have keys of their own.
    #[default]
    Step,
    /// All up to an index, for lists.
    UpToIndex,
    /// All of it, for scalars.
    Whole,
}

#[derive(Default)]
pub(in crate::bind) struct Hints<'a> {
    map_keys: RefCell<HashMap<&'static str, MapKeys>>,
    /// Environment variables that fit nothing, such as Kubernetes's `SERVER_PORT_8080_TCP`.
    strays: RefCell<HashSet<&'a str>>,
    /// Optional types that hold something other than a list.
    not_lists: RefCell<HashSet<&'static str>>,
}

impl<'a> Hints<'a> {
    /// Grows with each new hint.
    pub(in crate::bind) fn count(&self) -> usize {
        let widths: usize = self.map_keys.borrow().values().map(|keys| *keys as usize).sum();
        widths + self.strays.borrow().len() + self.not_lists.borrow().len()
    }

    pub(in crate::bind) fn is_stray(&self, entry: &Entry<'a>) -> bool {
        entry.is_variable() && self.strays.borrow().contains(entry.key)
    }

    pub(super) fn mark_stray(&self, variable: &Entry<'a>) {
        self.strays.borrow_mut().insert(variable.key);
    }

    pub(super) fn map_keys(&self, map: &'static str) -> MapKeys {
        self.map_keys.borrow().get(map).copied().unwrap_or_default()
    }

    pub(super) fn widen_keys(&self, map: &'static str, keys: MapKeys) {
        if keys > self.map_keys(map) {
            self.map_keys.borrow_mut().insert(map, keys);
        }
    }

    pub(super) fn may_hold_list(&self, option: &'static str) -> bool {
        !self.not_lists.borrow().contains(option)
    }

    pub(super) fn mark_not_list(&self, option: &'static str) {
        self.not_lists.borrow_mut().insert(option);
    }
}
