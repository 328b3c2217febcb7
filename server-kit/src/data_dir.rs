//! A server's data folder. It is locked while the server runs, since two servers would corrupt each other's files.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    path::PathBuf,
};

use anyhow::Context;

/// A folder that only this server uses, for as long as this value lives.
#[derive(Debug)]
pub(crate) struct DataDir {
    pub(crate) path: PathBuf,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DataDirError {
    #[error("cannot write to the data folder {0}; give another with --data-dir")]
    Unwritable(PathBuf, #[source] io::Error),
    #[error("another server is using the data folder {0}; give each its own --data-dir")]
    InUse(PathBuf),
    #[error("cannot lock the data folder {0}")]
    Lock(PathBuf, #[source] io::Error),
}

/// Where Muster keeps data unless told otherwise: `muster` in the user's data folder.
pub fn default_data_root() -> anyhow::Result<PathBuf> {
    Ok(dirs::data_local_dir()
        .context("this user has no home folder; give --data-dir")?
        .join("muster"))
}

impl DataDir {
    pub(crate) fn claim(path: PathBuf) -> Result<Self, DataDirError> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        let lock =
            folder.recursive(true).create(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.map_err(|error| DataDirError::Unwritable(path.clone(), error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(DataDirError::InUse(path)),
            Err(TryLockError::Error(error)) => Err(DataDirError::Lock(path, error)),
        }
    }
}
