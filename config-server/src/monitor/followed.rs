//! The selectors that are followed. They are kept on disk, since a Spring application does not read again when this
//! server restarts, and its broken commit would go unnoticed.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    cache, environment::Environment, faults::Faults, saved::SavedFile, selector::Selector,
};

/// Past this many, those that are read least are forgotten.
pub(super) const MAX_SELECTORS: usize = 10_000;
/// A restart forgets the selectors that nobody has read for this many days.
const KEPT_DAYS: u64 = 30;
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// The file is written this often even if nothing has changed, which shows whether the disk still works.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);

/// What a selector had when it was first read, or last looked at.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Seen {
    pub(super) version: String,
    /// `None` after a restart. It is never saved, since it could confirm a guess at a secret.
    pub(super) digest: Option<[u8; 32]>,
    /// A later digest, whose event waits for the registry.
    pub(super) unannounced: Option<[u8; 32]>,
}

impl Seen {
    pub(super) fn of(environment: &Environment) -> Self {
        let digest = Some(*environment.digest());
        Self { version: environment.version(), digest, unannounced: None }
    }
}

struct Entry {
    seen: Mutex<Seen>,
    /// In days since 1970.
    read_on: AtomicU64,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Saved {
    application: String,
    profiles: String,
    label: Option<String>,
    version: String,
    read_on: u64,
}

pub(super) struct Followed {
    entries: Cache<Selector, Arc<Entry>>,
    pub(super) file: Option<SavedFile>,
}

impl Followed {
    pub(super) fn restore(data_dir: Option<&Path>) -> Self {
        let file = data_dir.map(|folder| SavedFile::new(folder.join("followed-v1.json")));
        let saved: Vec<Saved> = file.as_ref().map(SavedFile::read).unwrap_or_default();
        let followed = Self { entries: cache::by_count(MAX_SELECTORS), file };
        for Saved { application, profiles, label, version, read_on } in saved {
            if today().saturating_sub(read_on) <= KEPT_DAYS
                && let Ok(selector) = Selector::new(application, profiles, label)
            {
                followed.add(selector, Seen { version, ..Seen::default() }, read_on);
            }
        }
        followed
    }

    /// Returns whether the selector is new.
    pub(super) fn note_read(&self, selector: &Selector, environment: &Environment) -> bool {
        let Some(entry) = self.entries.get(selector) else {
            self.add(selector.clone(), Seen::of(environment), today());
            return true;
        };
        entry.read_on.store(today(), Relaxed);
        false
    }

    pub(super) fn selectors(&self) -> Vec<Selector> {
        self.entries.iter().map(|(selector, _)| selector).collect()
    }

    pub(super) fn get(&self, selector: &Selector) -> Option<Seen> {
        Some(self.entries.peek(selector)?.seen.lock().clone())
    }

    pub(super) fn set(&self, selector: &Selector, seen: Seen) {
        if let Some(entry) = self.entries.peek(selector) {
            *entry.seen.lock() = seen;
        }
    }

    pub(super) fn forget(&self, selector: &Selector) {
        self.entries.remove(selector);
    }

    pub(super) async fn keep_saved(&self, faults: &Faults) {
        let Some(file) = &self.file else { return };
        let (mut written, mut written_at) = (Vec::new(), Instant::now());
        loop {
            sleep(SAVE_INTERVAL).await;
            let list = self.to_saved(faults);
            let is_due = list != written || written_at.elapsed() >= PROBE_INTERVAL;
            if is_due && file.write(list.clone()).await {
                (written, written_at) = (list, Instant::now());
            }
        }
    }

    pub(super) async fn save(&self, faults: &Faults) {
        if let Some(file) = &self.file {
            file.write(self.to_saved(faults)).await;
        }
    }

    fn add(&self, selector: Selector, seen: Seen, read_on: u64) {
        self.entries
            .insert(selector, Arc::new(Entry { seen: seen.into(), read_on: read_on.into() }));
    }

    /// With those whose every read has failed, which are not followed yet.
    fn to_saved(&self, faults: &Faults) -> Vec<Saved> {
        let saved = |selector: Selector, version, read_on| Saved {
            application: selector.application().to_owned(),
            profiles: selector.profile_list().to_owned(),
            label: selector.label().map(str::to_owned),
            version,
            read_on,
        };
        let followed = self.entries.iter().map(|(selector, entry)| {
            let version = entry.seen.lock().version.clone();
            saved(selector, version, entry.read_on.load(Relaxed))
        });
        let failed = faults.list().into_iter().filter(|(it, _)| !self.entries.contains_key(it));
        followed
            .chain(failed.map(|(selector, _)| saved(selector, String::new(), today())))
            .collect()
    }
}

fn today() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_restart_forgets_only_what_nobody_has_read_for_a_month() {
        let folder = tempfile::tempdir().unwrap();
        let selector = |name: &str| Selector::new(name.into(), "eu".into(), None).unwrap();
        let followed = Followed::restore(Some(folder.path()));
        followed.add(selector("kept"), Seen::default(), today() - KEPT_DAYS + 1);
        followed.add(selector("gone"), Seen::default(), today() - KEPT_DAYS - 1);
        followed.save(&Faults::new(Default::default())).await;
        assert_eq!(Followed::restore(Some(folder.path())).selectors(), [selector("kept")]);
    }
}
