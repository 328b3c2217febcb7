//! Copies of the commits that are held or settled on. After a force push, no fresh clone would have them.
//!
//! Each is a bare repository of one commit with no history, so removing one is removing a folder. Everything here blocks.

use std::{collections::HashSet, fs, path::PathBuf};

use git2::{Repository, RepositoryInitOptions};

use super::{CommitId, Handle, clone::short_hash, repository::Pool};

#[derive(Debug)]
pub(crate) struct Kept {
    folder: PathBuf,
}

impl Kept {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Only the repository that a commit came from finds it, since grants may go by repository.
    fn path(&self, location: &str, id: &str) -> PathBuf {
        self.folder.join(format!("{}-{id}", short_hash(location)))
    }

    /// `id` may be any text, and must be a whole id to be found.
    pub(crate) fn open(&self, location: &str, id: &str) -> Option<Handle> {
        let is_id = matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        is_id.then(|| Pool::new(self.path(location, id)).get().ok())?
    }

    pub(crate) fn add(
        &self,
        location: &str,
        from: &Handle,
        commit: CommitId,
    ) -> anyhow::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let next = tempfile::tempdir_in(&self.folder)?;
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false).object_format(from.object_format());
        Repository::init_opts(next.path(), &options)?;
        // This tells git that its parents are missing on purpose.
        fs::write(next.path().join("shallow"), format!("{commit}\n"))?;
        let mut pack = from.packbuilder()?;
        pack.insert_commit(commit)?;
        pack.write(&next.path().join("objects/pack"), 0)?;
        let path = self.path(location, &commit.to_string());
        // One that is there could not be opened.
        _ = fs::remove_dir_all(&path);
        Ok(fs::rename(next.path(), path)?)
    }

    /// Removes all but the commits with these ids.
    pub(crate) fn retain(&self, ids: &HashSet<&str>) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name.to_string_lossy().split_once('-').is_none_or(|(_, id)| !ids.contains(id)) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}
