//! The open watches, with the version that each was sent and whether it applied or rejected that, for operators to see.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use muster_proto::config::{Rejection, Watcher};
use parking_lot::Mutex;

use crate::{metrics::Metrics, selector::Selector};

pub(crate) const MAX_WATCHERS: usize = 100_000;
/// The longest text that is kept from a watcher.
const MAX_TEXT: usize = 1024;
const MAX_RESTART_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct Watchers {
    /// In the order in which they came.
    entries: Mutex<BTreeMap<u64, (Selector, Watcher)>>,
    metrics: Metrics,
}

impl Watchers {
    pub(crate) fn new(metrics: Metrics) -> Self {
        Self { entries: Mutex::default(), metrics }
    }

    /// Lists a watcher until the entry is dropped, unless there are too many. `applied` is the version that it came with.
    pub(crate) fn add(
        self: &Arc<Self>,
        selector: Selector,
        instance: &str,
        applied: Option<&str>,
    ) -> Option<WatcherEntry> {
        let watcher = Watcher {
            instance: truncate(instance),
            connected: Some(SystemTime::now().into()),
            applied_version: applied.map(truncate),
            ..Watcher::default()
        };
        let mut entries = self.entries.lock();
        if entries.len() >= MAX_WATCHERS {
            return None;
        }
        let id = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(id, (selector, watcher));
        self.metrics.watchers.inc();
        Some(WatcherEntry { watchers: Arc::clone(self), id })
    }

    pub(crate) fn rejections(&self) -> Vec<(Selector, Rejection)> {
        let entries = self.entries.lock();
        let rejections =
            entries.values().filter_map(|(selector, it)| Some((selector, it.rejection.clone()?)));
        rejections.map(|(selector, rejection)| (selector.clone(), rejection)).collect()
    }

    pub(crate) fn list(&self) -> Vec<(Selector, Watcher)> {
        self.entries.lock().values().cloned().collect()
    }
}

#[derive(Debug)]
pub(crate) struct WatcherEntry {
    watchers: Arc<Watchers>,
    id: u64,
}

impl WatcherEntry {
    pub(crate) fn renamed(&self, instance: &str) {
        self.update(|(_, it)| it.instance = truncate(instance));
    }

    pub(crate) fn offered(&self, version: String) {
        self.update(|(_, it)| it.offered_version = version);
    }

    pub(crate) fn applied(&self, version: &str, restart_keys: &[String]) {
        let kept = restart_keys.iter().take(MAX_RESTART_KEYS);
        let kept = kept.map(|key| key[..key.floor_char_boundary(MAX_KEY_BYTES)].to_owned());
        self.update(|(_, watcher)| {
            watcher.applied_version = Some(truncate(version));
            watcher.rejection = None;
            watcher.restart_keys = kept.collect();
        });
    }

    /// The version that the watcher runs on, and the one that it has already rejected for `reason`.
    pub(crate) fn versions(&self, reason: &str) -> (Option<String>, Option<String>) {
        let watcher = self.watchers.entries.lock()[&self.id].1.clone();
        let same = watcher.rejection.filter(|earlier| earlier.reason == truncate(reason));
        (watcher.applied_version, same.map(|earlier| earlier.version))
    }

    pub(crate) fn rejected(&self, version: &str, reason: &str) {
        let (version, reason) = (truncate(version), truncate(reason));
        self.update(|(selector, watcher)| {
            tracing::warn!(%selector, instance = watcher.instance, version, reason, "an instance rejected its configuration");
            watcher.rejection = Some(Rejection { version, reason });
        });
        // Last, so that whoever sees the count rise finds the rejection listed.
        self.watchers.metrics.rejections.inc();
    }

    fn update(&self, change: impl FnOnce(&mut (Selector, Watcher))) {
        self.watchers.entries.lock().entry(self.id).and_modify(change);
    }
}

impl Drop for WatcherEntry {
    fn drop(&mut self) {
        self.watchers.entries.lock().remove(&self.id);
        self.watchers.metrics.watchers.dec();
    }
}

pub(crate) fn truncate(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_past_the_limit_waits_for_another_to_leave() {
        let watchers = Arc::new(Watchers::new(Metrics::register(&mut Default::default())));
        let selector = Selector::new("shop".into(), "default".into(), None).unwrap();
        let add = || watchers.add(selector.clone(), "", None);
        let mut entries: Vec<_> = std::iter::from_fn(add).take(MAX_WATCHERS + 1).collect();
        assert_eq!(entries.len(), MAX_WATCHERS);
        entries.pop();
        assert!(add().is_some());
    }
}
