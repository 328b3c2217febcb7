//! A repository's submodules. Each is a store of its own, which is opened when a read first enters it, and fetched only
//! when it lacks the commit that the repository names.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use quick_cache::sync::Cache;
use tokio::runtime;

use super::{Checkout, Store};
use crate::{
    cache,
    error::ReadError,
    git::{self, CommitId, Handle, MAX_SUBMODULES, Remote},
    settings::GitSettings,
    source::Freshness,
    tree::{Layout, TreeError},
};

/// One that could never be cloned is given up after this long without a read, since its URL may have been corrected.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Submodules {
    superproject: Remote,
    settings: Arc<GitSettings>,
    /// By URI, each with the time of its last use.
    stores: Cache<String, (Arc<Store>, Arc<parking_lot::Mutex<Instant>>)>,
}

/// What one checkout has met in its submodules.
#[derive(Default)]
pub(super) struct Visit {
    /// A walk through history fetches each only once.
    fetched: RefCell<HashSet<String>>,
    /// A commit was missing, which may be pushed at any time.
    pub(super) is_incomplete: Cell<bool>,
}

/// A submodule has no clone. That says nothing of the repository's own.
#[derive(Debug, thiserror::Error)]
#[error("cannot read a submodule")]
pub(super) struct Uncloned(#[source] ReadError);

impl Submodules {
    pub(super) fn new(superproject: Remote, settings: Arc<GitSettings>) -> Self {
        Self { superproject, settings, stores: cache::by_count(2 * MAX_SUBMODULES) }
    }

    pub(super) fn stores(&self) -> Vec<Arc<Store>> {
        self.stores.retain(|_, (store, used_at)| {
            let has_clone = store.mirror().is_none_or(|mirror| mirror.fetched().is_ok());
            has_clone || used_at.lock().elapsed() < FORGOTTEN_AFTER
        });
        self.stores.iter().map(|(_, (store, _))| store).collect()
    }

    fn store(&self, remote: &Remote, parent: &Store) -> Result<Arc<Store>, ReadError> {
        let (store, used_at) = self.stores.get_or_insert_with(&remote.uri, || {
            let settings = Arc::new(self.settings.for_submodule(&self.superproject, remote));
            let layout = Layout {
                location: remote.uri.clone(),
                search_paths: parent.layout.search_paths.clone(),
                owner: parent.layout.owner.clone(),
                is_folder: false,
                skips_unknown_labels: false,
            };
            let store =
                Store::of_repository(remote.clone(), &settings, layout, true, &parent.context);
            store.map(|store| (store, Arc::new(Instant::now().into())))
        })?;
        *used_at.lock() = Instant::now();
        Ok(store)
    }
}

/// Takes every submodule for empty.
pub(super) struct Unread;

impl git::Submodules for Unread {
    fn superproject(&self) -> Option<&Remote> {
        None
    }

    fn open(&self, _: &Remote, _: CommitId) -> Result<Handle, TreeError> {
        unreachable!("there is no superproject")
    }
}

impl git::Submodules for Checkout<'_> {
    fn superproject(&self) -> Option<&Remote> {
        self.store.submodules.as_ref().map(|submodules| &submodules.superproject)
    }

    fn open(&self, remote: &Remote, commit: CommitId) -> Result<Handle, TreeError> {
        let uncloned = |error| ReadError::unavailable(Uncloned(error));
        let submodules = self.store.submodules.as_ref().expect("there is a superproject");
        let store = submodules.store(remote, self.store).map_err(uncloned)?;
        let with_commit = || store.repository().filter(|it| it.find_commit(commit).is_ok());
        if let Some(repository) = with_commit() {
            return Ok(repository);
        }
        let mut reason = "";
        if let Some(mirror) = store.mirror() {
            // One that fails is retried by itself, and must not hold up a thread for each read.
            if !mirror.is_failing() && self.visit.fetched.borrow_mut().insert(remote.uri.clone()) {
                _ = runtime::Handle::current().block_on(mirror.refresh(Freshness::Forced));
            }
            // With no clone at all, the last commit that loads could be years old.
            mirror.fetched().map_err(uncloned)?;
            reason = if mirror.is_failing() { ", and cannot be fetched" } else { "" };
        }
        with_commit().ok_or_else(|| {
            self.visit.is_incomplete.set(true);
            TreeError::Refused(format!(
                "the submodule {} lacks the commit {commit}{reason}",
                remote.uri
            ))
        })
    }
}
