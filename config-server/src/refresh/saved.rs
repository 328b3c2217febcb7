//! A JSON file in the data folder. It is replaced in one step, so that a crash never leaves half of it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug)]
pub(super) struct SavedFile {
    path: PathBuf,
    /// The last write failed, and that has been logged.
    failing: AtomicBool,
}

impl SavedFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, failing: AtomicBool::new(false) }
    }

    /// What it holds can be learnt again, so a file that is missing or damaged counts as empty.
    pub(super) fn read<T: DeserializeOwned + Default>(&self) -> T {
        let read = fs::read(&self.path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "cannot read {}, so what it held is learnt again", self.path.display());
            }
            T::default()
        })
    }

    /// Replaces the file in one step, and says whether that worked.
    pub(super) async fn write(&self, value: impl Serialize + Send + 'static) -> bool {
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || replace(&path, &value)).await;
        let written = written.unwrap_or_else(|error| Err(error.into()));
        if let (false, Err(error)) = (self.failing.swap(written.is_err(), Relaxed), &written) {
            tracing::warn!(%error, "cannot write {}", self.path.display());
        }
        written.is_ok()
    }
}

fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut next = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    next.write_all(&serde_json::to_vec(value)?)?;
    next.as_file().sync_all()?;
    next.persist(path)?;
    Ok(())
}
