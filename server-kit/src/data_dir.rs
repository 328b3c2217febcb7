use std::{
    fs::{DirBuilder, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

/// A folder that only this server uses, for as long as this value lives.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    _lock: File,
}

/// Where Muster keeps data unless told otherwise: `muster` in the user's data folder.
pub fn default_data_root() -> anyhow::Result<PathBuf> {
    Ok(dirs::data_local_dir()
        .context("this user has no home folder; give --data-dir")?
        .join("muster"))
}

impl DataDir {
    pub(crate) fn claim(path: PathBuf) -> anyhow::Result<Self> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        let lock =
            folder.recursive(true).create(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(|| {
            format!(
                "cannot write to the data folder {}; give another with --data-dir",
                path.display()
            )
        })?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "another server is using the data folder {}; give each its own --data-dir",
                path.display()
            ),
            Err(TryLockError::Error(error)) => Err(error)
                .with_context(|| format!("cannot lock the data folder {}", path.display())),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
