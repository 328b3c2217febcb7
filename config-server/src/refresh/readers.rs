//! What Spring applications have read. The registry knows their names, but not their profiles and labels.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use muster_proto::ServiceName;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{environment::Environment, saved::SavedFile, selector::Selector};

const MAX_SELECTORS: usize = 10_000;
/// An application reads its configuration before it registers, and may take this long in between.
const TIME_TO_REGISTER: Duration = Duration::from_secs(600);

/// Kept on disk, since an application reads again only when it is told to.
#[derive(Debug)]
pub(crate) struct Readers {
    file: SavedFile,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    readers: BTreeMap<Selector, Reader>,
    unsaved: bool,
    /// When a read last found no room.
    overflowed_at: Option<Instant>,
}

#[derive(Debug)]
struct Reader {
    /// The oldest values that an instance may be running on. `None` until they are first loaded.
    digest: Option<[u8; 32]>,
    /// Someone has read other values since, which may have been taken back again.
    diverged: bool,
    /// The current version. Empty until it is loaded, and for a plain folder.
    version: String,
    /// When it was last read, or else restored.
    read_at: Instant,
    /// When values were last read that have changed since.
    outdated_read_at: Option<Instant>,
    /// When its application was last seen in the registry.
    listed_at: Instant,
}

impl Reader {
    fn new(digest: Option<[u8; 32]>, version: String) -> Self {
        let now = Instant::now();
        Self {
            digest,
            diverged: false,
            version,
            read_at: now,
            outdated_read_at: None,
            listed_at: now,
        }
    }
}

/// What the reads of one service say about its instances. A read does not name the instance that made it.
#[derive(Clone, Debug, Default)]
pub(super) struct Reads {
    /// Whether it has been read from this server at all.
    pub(super) any: bool,
    /// Its last read, if that was recent and every recent read is followed.
    pub(super) recent: Option<Instant>,
    /// An instance that registers now may have read values that have changed since.
    pub(super) outdated: bool,
    /// The current versions of what was read last: one, unless instances read different labels.
    pub(super) versions: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Saved {
    application: String,
    profiles: String,
    label: Option<String>,
    digest: Option<[u8; 32]>,
}

impl Readers {
    pub(super) fn restore(file: PathBuf) -> Self {
        let file = SavedFile::new(file);
        let readers = file.read::<Vec<Saved>>().into_iter().filter_map(|saved| {
            let selector = Selector::new(saved.application, saved.profiles, saved.label).ok()?;
            Some((selector, Reader::new(saved.digest, String::new())))
        });
        Self { state: Mutex::new(State { readers: readers.collect(), ..State::default() }), file }
    }

    /// Records a read. The digest stays, since the other instances still have the old values.
    pub(crate) fn note(&self, selector: &Selector, environment: &Environment) {
        let (digest, state) = (Some(*environment.digest()), &mut *self.state.lock());
        if let Some(reader) = state.readers.get_mut(selector) {
            reader.read_at = Instant::now();
            reader.diverged |= reader.digest.is_some() && reader.digest != digest;
        } else if state.readers.len() < MAX_SELECTORS {
            state.readers.insert(selector.clone(), Reader::new(digest, environment.version()));
            state.unsaved = true;
        } else if !state.overflowed_at.replace(Instant::now()).is_some_and(is_recent) {
            tracing::warn!(%selector, "{MAX_SELECTORS} reads are followed, so instances that start now are refreshed at every change");
        }
    }

    pub(super) fn of(&self, service: &str) -> Reads {
        let state = self.state.lock();
        let own = state.readers.iter().filter(|(selector, _)| {
            selector.applications().any(|name| ServiceName::new(name).as_str() == service)
        });
        let own: Vec<_> = own.map(|(_, reader)| reader).collect();
        let Some(last) = own.iter().map(|reader| reader.read_at).max() else {
            return Reads::default();
        };
        let latest = own.iter().filter(|reader| last - reader.read_at < TIME_TO_REGISTER);
        let versions = latest.map(|reader| &reader.version).filter(|version| !version.is_empty());
        Reads {
            any: true,
            recent: (is_recent(last) && !state.overflowed_at.is_some_and(is_recent))
                .then_some(last),
            outdated: own.iter().filter_map(|reader| reader.outdated_read_at).any(is_recent),
            versions: BTreeSet::from_iter(versions).into_iter().cloned().collect(),
        }
    }

    /// Forgets the applications that have neither read nor been registered for a while.
    pub(super) fn forget_gone(&self, is_listed: impl Fn(&str) -> bool) {
        let state = &mut *self.state.lock();
        let before = state.readers.len();
        state.readers.retain(|selector, reader| {
            if selector.applications().any(|name| is_listed(&ServiceName::new(name))) {
                reader.listed_at = Instant::now();
            }
            is_recent(reader.listed_at.max(reader.read_at))
        });
        state.unsaved |= state.readers.len() != before;
    }

    pub(super) fn selectors(&self) -> Vec<Selector> {
        self.state.lock().readers.keys().cloned().collect()
    }

    /// Records a selector's current values, and says whether an instance may be running on others.
    pub(super) fn advance(&self, selector: &Selector, digest: [u8; 32], version: String) -> bool {
        let state = &mut *self.state.lock();
        let Some(reader) = state.readers.get_mut(selector) else { return false };
        let before = reader.digest.replace(digest);
        reader.version = version;
        state.unsaved |= before != reader.digest;
        let changed =
            std::mem::take(&mut reader.diverged) || (before.is_some() && before != reader.digest);
        if changed {
            reader.outdated_read_at = Some(reader.read_at);
        }
        changed
    }

    /// Writes what has changed. After a failure, the next call tries again.
    pub(super) async fn save(&self) {
        let Some(saved) = self.state.lock().take_unsaved() else { return };
        if !self.file.write(saved).await {
            self.state.lock().unsaved = true;
        }
    }
}

fn is_recent(time: Instant) -> bool {
    time.elapsed() < TIME_TO_REGISTER
}

impl State {
    fn take_unsaved(&mut self) -> Option<Vec<Saved>> {
        let saved = self.readers.iter().map(|(selector, reader)| Saved {
            application: selector.application().to_owned(),
            profiles: selector.profile_list().to_owned(),
            label: selector.label().map(str::to_owned),
            digest: reader.digest,
        });
        std::mem::take(&mut self.unsaved).then(|| saved.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shop(profile: &str) -> Selector {
        Selector::new("Shop".into(), profile.into(), None).unwrap()
    }

    #[tokio::test]
    async fn a_save_that_failed_is_made_up_for() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("data");
        let readers = Readers::restore(folder.join("readers.json"));
        readers.note(&shop("prod"), &Environment::new(None, Vec::new()));
        readers.save().await;
        std::fs::create_dir(&folder).unwrap();
        readers.save().await;
        assert_eq!(Readers::restore(folder.join("readers.json")).selectors(), [shop("prod")]);
    }

    #[tokio::test]
    async fn once_a_read_finds_no_room_no_instance_counts_as_followed() {
        let root = tempfile::tempdir().unwrap();
        let readers = Readers::restore(root.path().join("readers.json"));
        let environment = Environment::new(None, Vec::new());
        (0..MAX_SELECTORS).for_each(|at| readers.note(&shop(&at.to_string()), &environment));
        assert!(readers.of("shop").recent.is_some());
        readers.note(&shop("prod"), &environment);
        assert!(readers.of("shop").recent.is_none());
    }
}
