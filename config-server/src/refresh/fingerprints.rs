//! Notices that anything at all has changed in a source, for instances whose profiles and label are unknown.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{catalog::Catalog, selector::Selector, source::Freshness, store::Store};

/// The most files and folders of one source that are looked at.
const MAX_ENTRIES: usize = 100_000;

/// A hash of each source's branches, tags and files, by its location.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Fingerprints(BTreeMap<String, u64>);

impl Fingerprints {
    /// Looks again at the open sources and at those of `services`, and says whether one has changed since the last look.
    pub(super) async fn update(&mut self, catalog: &Catalog, services: Vec<String>) -> bool {
        for selector in
            services.into_iter().flat_map(|it| Selector::new(it, "default".into(), None))
        {
            // A repository that is named after the application is opened by its first read.
            _ = catalog.stores(&selector, Freshness::Polled).await;
        }
        let stores = catalog.open_stores();
        futures_util::future::join_all(stores.iter().map(|it| it.refresh(Freshness::Polled))).await;
        let taken = catalog.offload(&stores, |stores| {
            let of =
                |store: &Arc<Store>| Some((store.layout.location.clone(), fingerprint(store)?));
            Ok(Vec::from_iter(stores.iter().filter_map(of)))
        });
        let mut changed = false;
        for (location, now) in taken.await.unwrap_or_default().into_iter().chain(of_ledger(catalog))
        {
            changed |= self.0.insert(location, now).is_some_and(|before| before != now);
        }
        changed
    }
}

/// `None` while the source cannot be read. The parts' hashes are added up, so that their order does not count.
fn fingerprint(store: &Store) -> Option<u64> {
    if let Some(folder) = store.folder() {
        return of_folder(folder);
    }
    Some(store.repository()?.targets()?.into_iter().map(hash).fold(0, u64::wrapping_add))
}

/// What is served also changes with a hold, and at the end of a rollout.
fn of_ledger(catalog: &Catalog) -> Option<(String, u64)> {
    let (holds, tracks) = (catalog.ledger.holds(), catalog.ledger.tracks());
    let ended = tracks.iter().filter_map(|track| track.rollout.as_ref()?.ended);
    let parts = holds.iter().filter_map(|hold| hold.since).chain(ended).map(hash);
    catalog.ledger.has_read().then(|| ("rollouts".into(), parts.fold(0, u64::wrapping_add)))
}

fn of_folder(root: &Path) -> Option<u64> {
    let (mut folders, mut sum, mut seen) = (vec![root.to_owned()], 0_u64, 0);
    root.metadata().ok()?;
    while let Some(folder) = folders.pop() {
        let is_git = folder.ends_with(".git");
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            seen += 1;
            if seen > MAX_ENTRIES {
                return Some(sum);
            }
            // Of git's own files, only these say what a label stands for.
            if is_git
                && !matches!(entry.file_name().to_str(), Some("refs" | "packed-refs" | "HEAD"))
            {
                continue;
            }
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if let Ok(file) = path.metadata() {
                sum = sum.wrapping_add(hash((path, file.ino(), file.ctime(), file.ctime_nsec())));
            }
        }
    }
    Some(sum)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
