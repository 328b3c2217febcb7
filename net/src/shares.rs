//! Divides a limited resource, such as the process's file descriptors, among named parties, so that none can take it all.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

/// The most files that this process may have open, of which each connection takes one.
pub fn open_file_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

/// A number of slots that named parties share. A party gets a slot only while it has fewer than are free.
///
/// So one party alone can take half of the slots, and a second one half of the rest. Unlike a fixed limit for each,
/// this leaves room for the others without knowing how many parties there are.
///
/// ```
/// let shares = muster_net::Shares::new(8);
/// let (greedy, modest) = (shares.of("greedy"), shares.of("modest"));
/// let taken: Vec<_> = std::iter::from_fn(|| greedy.try_acquire()).collect();
/// assert_eq!(taken.len(), 4);
/// assert!(modest.try_acquire().is_some());
/// ```
#[derive(Clone, Debug)]
pub struct Shares(Arc<Pool>);

/// One party's access to [`Shares`].
#[derive(Clone, Debug)]
pub struct Share(Arc<Party>);

/// One slot of a [`Share`], taken until this is dropped.
#[derive(Debug)]
#[must_use = "the slot is freed when the permit is dropped"]
pub struct SharePermit(Arc<Party>);

#[derive(Debug)]
struct Pool {
    capacity: usize,
    taken: AtomicUsize,
    parties: Mutex<HashMap<Box<str>, Weak<Party>>>,
}

#[derive(Debug)]
struct Party {
    name: Box<str>,
    taken: AtomicUsize,
    pool: Arc<Pool>,
}

impl Shares {
    /// `capacity` is the number of slots in all.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Pool { capacity, taken: 0.into(), parties: Mutex::default() }))
    }

    /// The share of the party `name`. All handles with one name count together.
    pub fn of(&self, name: &str) -> Share {
        let mut parties = self.0.parties.lock();
        Share(parties.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let party =
                Arc::new(Party { name: name.into(), taken: 0.into(), pool: self.0.clone() });
            parties.insert(name.into(), Arc::downgrade(&party));
            party
        }))
    }
}

impl Share {
    /// Takes a slot, unless the party has its share.
    pub fn try_acquire(&self) -> Option<SharePermit> {
        let Party { taken, pool, .. } = &*self.0;
        let (own, all) = (taken.fetch_add(1, Relaxed), pool.taken.fetch_add(1, Relaxed));
        let permit = SharePermit(self.0.clone());
        (own + all < pool.capacity).then_some(permit)
    }
}

impl Drop for SharePermit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
        self.0.pool.taken.fetch_sub(1, Relaxed);
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        let mut parties = self.pool.parties.lock();
        // A new party may have taken the name meanwhile.
        if parties.get(&self.name).is_some_and(|party| party.strong_count() == 0) {
            parties.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_party_gets_half_of_what_is_left_and_leaves_nothing_behind() {
        let shares = Shares::new(64);
        let all_of =
            |name| -> Vec<_> { std::iter::from_fn(|| shares.of(name).try_acquire()).collect() };
        let taken = ["a", "b", "a", "c"].map(all_of);
        assert_eq!(taken.each_ref().map(Vec::len), [32, 16, 0, 8]);
        drop(taken);
        assert!(shares.0.parties.lock().is_empty());
        assert_eq!(all_of("c").len(), 32);
    }
}
