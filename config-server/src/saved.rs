//! A JSON file in the data folder. It is replaced in one step, so that a crash never leaves half of it.

use std::{
    fs,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug)]
pub(crate) struct SavedFile {
    path: PathBuf,
    /// Why the last write failed, which has been logged.
    failure: Mutex<Option<String>>,
}

impl SavedFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, failure: Mutex::default() }
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// What it holds can be learnt again, so a file that is missing or damaged counts as empty.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self) -> T {
        let read = fs::read(&self.path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "cannot read {}, so what it held is learnt again", self.path.display());
            }
            T::default()
        })
    }

    /// Replaces the file in one step, and says whether that worked.
    pub(crate) async fn write(&self, value: impl Serialize + Send + 'static) -> bool {
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || replace(&path, &value)).await;
        let written = written.unwrap_or_else(|error| Err(error.into()));
        let failure =
            written.as_ref().err().map(|it| format!("cannot write {}: {it}", self.path.display()));
        if let (None, Some(failure)) =
            (mem::replace(&mut *self.failure.lock(), failure.clone()), failure)
        {
            tracing::warn!("{failure}");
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
