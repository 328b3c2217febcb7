//! A data folder that can run out of space.

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use crate::namespaces::mount_tmpfs;

/// A small file system of its own.
pub(crate) struct Disk(PathBuf);

impl Disk {
    pub(crate) fn mount(name: &str) -> Result<Self> {
        let folder = env::temp_dir().join(name);
        fs::create_dir(&folder)?;
        mount_tmpfs(&folder, "32m")?;
        Ok(Self(folder))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Takes all the space that is left.
    pub(crate) fn fill(&self) -> Result<()> {
        match io::copy(&mut io::repeat(0), &mut File::create(self.ballast())?) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            other => bail!("{} did not fill up: {other:?}", self.0.display()),
        }
    }

    pub(crate) fn free(&self) -> Result<()> {
        Ok(fs::remove_file(self.ballast())?)
    }

    fn ballast(&self) -> PathBuf {
        self.0.join("ballast")
    }
}
