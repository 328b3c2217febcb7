//! What Spring applications have read. The registry knows their names, but not their profiles and labels.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{environment::Environment, selector::Selector};

const MAX_SELECTORS: usize = 10_000;
/// An application reads its configuration before it registers, and may take this long in between.
const TIME_TO_REGISTER: Duration = Duration::from_secs(600);

/// Kept on disk, since an application reads again only when it is told to.
#[derive(Debug)]
pub(crate) struct Readers {
    file: PathBuf,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    readers: BTreeMap<Selector, Reader>,
    unsaved: bool,
    /// The last save failed, and that has been logged.
    failing: bool,
    /// The last new selector found no room, and that has been logged.
    full: bool,
}

#[derive(Debug)]
struct Reader {
    /// The oldest values that an instance may be running on. `None` until they are first loaded.
    digest: Option<[u8; 32]>,
    /// When it was last read, or its application last seen in the registry.
    wanted_at: Instant,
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
        let saved =
            fs::read(&file).and_then(|bytes| Ok(serde_json::from_slice::<Vec<Saved>>(&bytes)?));
        let saved = saved.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "cannot read {}, so applications' profiles are unknown until they read again", file.display());
            }
            Vec::new()
        });
        let readers =
            saved.into_iter().filter_map(|Saved { application, profiles, label, digest }| {
                Some((
                    Selector::new(application, profiles, label).ok()?,
                    Reader { digest, wanted_at: Instant::now() },
                ))
            });
        Self { file, state: Mutex::new(State { readers: readers.collect(), ..State::default() }) }
    }

    /// Records a read. It moves no digest: one instance's reading the new values leaves the others on the old.
    pub(crate) fn note(&self, selector: &Selector, environment: &Environment) {
        self.state.lock().want(selector, || Some(*environment.digest()));
    }

    /// Follows the default profile of each service that has read nothing here, and forgets applications that are gone.
    pub(super) fn align_with(&self, services: &HashSet<String>) {
        let state = &mut *self.state.lock();
        let mut unknown = services.clone();
        let before = state.readers.len();
        state.readers.retain(|selector, reader| {
            for service in selector
                .applications()
                .map(str::to_lowercase)
                .filter(|name| services.contains(name))
            {
                unknown.remove(&service);
                reader.wanted_at = Instant::now();
            }
            reader.wanted_at.elapsed() < TIME_TO_REGISTER
        });
        state.unsaved |= state.readers.len() != before;
        for selector in
            unknown.into_iter().flat_map(|service| Selector::new(service, "default".into(), None))
        {
            state.want(&selector, || None);
        }
    }

    pub(super) fn selectors(&self) -> Vec<Selector> {
        self.state.lock().readers.keys().cloned().collect()
    }

    /// Records a selector's current values, and says whether they are a change.
    pub(super) fn advance(&self, selector: &Selector, environment: &Environment) -> bool {
        let state = &mut *self.state.lock();
        let Some(reader) = state.readers.get_mut(selector) else { return false };
        let before = reader.digest.replace(*environment.digest());
        state.unsaved |= before != reader.digest;
        before.is_some() && before != reader.digest
    }

    /// Writes what has changed. After a failure, the next call tries again.
    pub(crate) async fn save(&self) {
        let Some(saved) = self.state.lock().take_unsaved() else { return };
        let file = self.file.clone();
        let Ok(written) = tokio::task::spawn_blocking(move || write(&file, &saved)).await else {
            return;
        };
        let state = &mut *self.state.lock();
        state.unsaved |= written.is_err();
        let was_failing = std::mem::replace(&mut state.failing, written.is_err());
        if let (Err(error), false) = (written, was_failing) {
            tracing::warn!(%error, "cannot write {}", self.file.display());
        }
    }
}

impl State {
    fn want(&mut self, selector: &Selector, digest: impl FnOnce() -> Option<[u8; 32]>) {
        if let Some(reader) = self.readers.get_mut(selector) {
            reader.wanted_at = Instant::now();
        } else if self.readers.len() < MAX_SELECTORS {
            self.readers
                .insert(selector.clone(), Reader { digest: digest(), wanted_at: Instant::now() });
            self.unsaved = true;
            self.full = false;
        } else if !std::mem::replace(&mut self.full, true) {
            tracing::warn!(%selector, "{MAX_SELECTORS} reads are followed, so this one and further ones get no refresh");
        }
    }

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

fn write(file: &Path, saved: &[Saved]) -> io::Result<()> {
    let mut next = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    next.write_all(&serde_json::to_vec(saved)?)?;
    next.as_file().sync_all()?;
    next.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_save_that_failed_is_made_up_for() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("data");
        let readers = Readers::restore(folder.join("readers.json"));
        readers.align_with(&HashSet::from(["shop".to_owned()]));
        readers.save().await;
        fs::create_dir(&folder).unwrap();
        readers.save().await;
        let restored = Readers::restore(folder.join("readers.json")).selectors();
        assert_eq!(Vec::from_iter(restored.iter().map(Selector::application)), ["shop"]);
    }
}
