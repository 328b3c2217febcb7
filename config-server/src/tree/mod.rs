//! The files of one commit or folder, behind one trait, so that both are searched and loaded by the same code.
//!
//! Paths are relative, with `/` between their parts.

mod disk;
mod index;
mod saves;
mod search;
mod stamps;

use std::sync::Arc;

use muster_properties::MAX_FILE_BYTES;

use self::saves::Save;
pub(crate) use self::{
    disk::{DiskTree, Folder},
    index::{FolderVersion, Index, Indexes, TreeId},
    search::{Folders, Layout, SearchPaths, fixed_part},
    stamps::{FolderId, Stamps},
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
}

/// A file.
#[derive(Debug)]
pub(crate) struct Entry {
    /// Where it is once links are followed.
    pub(crate) real_path: String,
    pub(crate) id: ContentId,
    /// The content, if finding the id took reading it.
    pub(crate) content: Option<Arc<Save>>,
}

/// The id of a git object, padded with zeros if it is a SHA-1.
pub(crate) type ObjectId = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ContentId {
    Blob(ObjectId),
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
    pub(crate) fn leads_outside() -> Self {
        Self::Refused("it is a link that leads out of the served folder".into())
    }
}

pub(crate) fn check_size(bytes: u64) -> Result<(), TreeError> {
    if bytes > MAX_FILE_BYTES as u64 {
        return Err(TreeError::Refused(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

pub(crate) fn is_git_folder(name: &str) -> bool {
    name.eq_ignore_ascii_case(".git")
}
