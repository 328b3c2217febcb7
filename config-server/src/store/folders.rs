//! File system notifications for the folders that watchers' files come from.
//!
//! They only make a change arrive sooner. Where they fail, as on NFS, the poll finds it.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tree::{FolderId, Stamps};

pub(super) struct FolderWatch {
    changed: Arc<Notify>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Started with the first folder, so that a server of remote repositories has none.
    watcher: Option<RecommendedWatcher>,
    watched: HashMap<PathBuf, FolderId>,
}

impl FolderWatch {
    pub(super) fn new(changed: Arc<Notify>) -> Self {
        Self { changed, state: Mutex::default() }
    }

    /// Watches every folder that the stamps depend on, and says whether any was not watched before.
    pub(super) fn cover(&self, stamps: &Stamps) -> bool {
        stamps.shared().fold(self.cover_own(stamps), |more, shared| more | self.cover_own(&shared))
    }

    fn cover_own(&self, stamps: &Stamps) -> bool {
        let mut more = false;
        for (folder, id) in stamps.folders() {
            let state = &mut *self.state.lock();
            // A folder that was replaced has the same path and another identity.
            if state.watched.get(folder) == Some(id) {
                continue;
            }
            state.watched.insert(folder.clone(), *id);
            more = true;
            let watcher = state.watcher.take().map_or_else(|| self.start(), Ok);
            let watcher = watcher.map(|watcher| state.watcher.insert(watcher));
            if let Err(error) =
                watcher.and_then(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive))
            {
                tracing::warn!(%error, "cannot watch {}, so its changes wait for the poll", folder.display());
            }
        }
        more
    }

    fn start(&self) -> notify::Result<RecommendedWatcher> {
        let changed = Arc::clone(&self.changed);
        // Of accesses only a writer's close, or each read would set off another.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = notify::Config::default().with_event_kinds(kinds);
        RecommendedWatcher::new(move |_| changed.notify_one(), config)
    }
}
