//! The files of one commit or folder. Paths are relative, with `/` between their parts.

mod commit;
mod disk;
mod footprint;
mod index;
mod saves;
mod search;
mod stamps;

use std::sync::Arc;

use git2::Oid;
use muster_properties::MAX_FILE_BYTES;

pub(crate) use self::{
    commit::CommitTree,
    disk::{DiskTree, Folder},
    footprint::Footprint,
    search::{Folders, SearchPaths, fixed_part},
    stamps::{FolderId, Stamps},
};
use self::{
    index::{FolderVersion, Index, Indexes},
    saves::Save,
};
use crate::error::ReadError;

/// Links are followed, but never out of the tree. `.git` does not exist.
pub(crate) trait Tree {
    fn find(&mut self, path: &str) -> Result<Option<Entry>, TreeError>;

    /// The content of what [`find`](Self::find) returned.
    fn read(&mut self, entry: Entry) -> Result<Vec<u8>, TreeError>;

    fn is_folder(&mut self, path: &str) -> Result<bool, TreeError>;

    /// The names in a folder that may be folders themselves, in any order.
    fn subfolders(&mut self, path: &str) -> Result<Vec<String>, TreeError>;

    /// Every name in a folder that exists, in any order.
    fn names(&mut self, path: &str) -> Result<Vec<String>, TreeError>;

    /// `None` if the folder's names could change unnoticed.
    fn folder_version(&mut self, path: &str) -> Result<Option<FolderVersion>, TreeError>;

    /// The folders that a pattern with wildcards matches.
    fn index(&mut self, pattern: &str, caches: &Indexes) -> Result<Arc<Index>, TreeError>;

    /// Takes what has been looked at so far, if this is a commit.
    fn footprint(&mut self) -> Option<Footprint> {
        None
    }
}

/// A file.
#[derive(Debug)]
pub(crate) struct Entry {
    /// Where it is once links are followed.
    pub(crate) real_path: String,
    pub(crate) id: ContentId,
    /// The content, if finding the id took reading it.
    content: Option<Arc<Save>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ContentId {
    Blob(Oid),
    Sha256([u8; 32]),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TreeError {
    /// The content is at fault, so asking again would give the same.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Storage(#[from] ReadError),
}

impl TreeError {
    fn leads_outside() -> Self {
        Self::Refused("it is a link that leads out of the served folder".into())
    }
}

impl From<git2::Error> for TreeError {
    fn from(error: git2::Error) -> Self {
        Self::Storage(error.into())
    }
}

fn check_size(bytes: u64) -> Result<(), TreeError> {
    if bytes > MAX_FILE_BYTES as u64 {
        return Err(TreeError::Refused(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

fn is_git_folder(name: &str) -> bool {
    name.eq_ignore_ascii_case(".git")
}
