//! A bounded map that forgets what has not been used lately, so that cached lists cost no memory once nobody asks.

use std::collections::HashMap;
use std::hash::Hash;

/// Holds two generations of entries. Using an entry moves it to the younger one.
#[derive(Debug)]
pub(super) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    generation_size: usize,
}

impl<K: Eq + Hash + Clone, V: Default> Recent<K, V> {
    /// A map that keeps at least the `generation_size` keys used last, and at most twice as many.
    pub(super) fn new(generation_size: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), generation_size }
    }

    /// Calls `visit` with the key's value, which starts as the default.
    pub(super) fn with<T>(&mut self, key: &K, visit: impl FnOnce(&mut V) -> T) -> T {
        if let Some(value) = self.young.get_mut(key) {
            return visit(value);
        }
        let value = self.old.remove(key).unwrap_or_default();
        if self.young.len() >= self.generation_size {
            self.age();
        }
        visit(self.young.entry(key.clone()).or_insert(value))
    }

    /// Forgets the entries that have not been used since the last call.
    pub(super) fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_used_and_stays_bounded() {
        let mut recent = Recent::<u32, u32>::new(4);
        for key in 1..100 {
            recent.with(&0, |uses| *uses += 1);
            recent.with(&key, |uses| *uses += 1);
            assert!(recent.young.len() + recent.old.len() <= 8);
        }
        assert_eq!(recent.with(&0, |uses| *uses), 99);
        recent.age();
        recent.age();
        assert_eq!(recent.with(&0, |uses| *uses), 0);
    }
}
