//! Open handles on a repository.
//!
//! A handle serves one thread at a time. It is slow to open, and holds the trees that it has parsed, which for a folder
//! of thousands of files is most of a load's work.

use std::{fmt, ops::Deref, path::PathBuf, sync::Arc};

use git2::Repository;
use parking_lot::Mutex;

const MAX_IDLE: usize = 2;

pub(crate) struct Handles {
    path: PathBuf,
    idle: Mutex<Vec<Repository>>,
}

impl Handles {
    pub(crate) fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default() })
    }

    pub(crate) fn lease(self: &Arc<Self>) -> Result<Lease, git2::Error> {
        let idle = self.idle.lock().pop();
        let repository = idle.map_or_else(|| Repository::open(&self.path), Ok)?;
        Ok(Lease { repository: Some(repository), home: Arc::clone(self) })
    }
}

impl fmt::Debug for Handles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// A handle, which returns to the others when it is dropped.
pub(crate) struct Lease {
    repository: Option<Repository>,
    home: Arc<Handles>,
}

impl Deref for Lease {
    type Target = Repository;

    fn deref(&self) -> &Repository {
        self.repository.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut idle = self.home.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.extend(self.repository.take());
        }
    }
}
