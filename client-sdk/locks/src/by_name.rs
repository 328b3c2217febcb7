//! State that exists for a name only while something uses it, so that old names take no memory.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use parking_lot::Mutex;

/// A shared handle `T` for each name in use, with the number of its users.
#[derive(Clone, Default)]
pub(crate) struct ByName<T>(Arc<Mutex<HashMap<Arc<str>, Used<T>>>>);

#[derive(Default)]
struct Used<T> {
    value: T,
    users: usize,
}

impl<T: Clone + Default> ByName<T> {
    pub(crate) fn entry(&self, name: &Arc<str>) -> Entry<T> {
        let mut names = self.0.lock();
        let used = names.entry(name.clone()).or_default();
        used.users += 1;
        Entry { names: self.clone(), name: name.clone(), value: used.value.clone() }
    }

    pub(crate) fn peek<R>(&self, name: &str, look: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.lock().get(name).map(|used| look(&used.value))
    }
}

/// A name's value, which is kept for as long as one of these is.
pub(crate) struct Entry<T> {
    names: ByName<T>,
    name: Arc<str>,
    value: T,
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        let mut names = self.names.0.lock();
        let used = names.get_mut(&self.name).expect("a name stays while it has users");
        used.users -= 1;
        if used.users == 0 {
            names.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_goes_with_its_last_user() {
        let names = ByName::<Arc<()>>::default();
        let [first, second] = ["a", "a"].map(|name| names.entry(&name.into()));
        assert!(Arc::ptr_eq(&first, &second));
        drop(first);
        assert!(names.peek("a", |_| ()).is_some());
        drop(second);
        assert!(names.0.lock().is_empty());
    }
}
