//! Open handles on a repository, and what the rest of the server reads through them.
//!
//! A handle serves one thread at a time. It is slow to open, and holds the trees that it has parsed, which for a folder
//! of thousands of files is most of a load's work.

use std::{
    ops::Deref,
    path::PathBuf,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use git2::{ErrorCode, ObjectFormat, Repository};
use muster_proto::config::Commit;
use parking_lot::Mutex;

use crate::error::ReadError;

const MAX_IDLE: usize = 2;

pub(crate) type CommitId = git2::Oid;

pub(super) struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Repository>>,
}

impl Pool {
    pub(super) fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default() })
    }

    pub(super) fn get(self: &Arc<Self>) -> Result<Handle, git2::Error> {
        let idle = self.idle.lock().pop();
        let repository = idle.map_or_else(|| Repository::open(&self.path), Ok)?;
        Ok(Handle { repository: Some(repository), pool: Arc::clone(self) })
    }
}

/// A handle, which returns to its pool when it is dropped.
pub(crate) struct Handle {
    repository: Option<Repository>,
    pool: Arc<Pool>,
}

impl Handle {
    /// The commit whose id is, or starts with, `label`.
    pub(crate) fn commit_id(&self, label: &str) -> Result<Option<CommitId>, ReadError> {
        let longest = if self.object_format() == ObjectFormat::Sha1 { 40 } else { 64 };
        if !(4..=longest).contains(&label.len()) || !label.bytes().all(|it| it.is_ascii_hexdigit())
        {
            return Ok(None);
        }
        match self.find_commit_by_prefix(label) {
            Err(it) if matches!(it.code(), ErrorCode::NotFound | ErrorCode::Ambiguous) => Ok(None),
            commit => Ok(Some(commit?.id())),
        }
    }

    /// The commit behind a reference's target, which may be an annotated tag, even of a file.
    pub(crate) fn peel(&self, target: git2::Oid) -> Result<Option<CommitId>, ReadError> {
        let mut object = self.find_object(target, None)?;
        while let Some(tag) = object.as_tag() {
            object = tag.target()?;
        }
        Ok(object.as_commit().map(git2::Commit::id))
    }

    /// A commit, then its first parent, and so on.
    pub(crate) fn ancestry(
        &self,
        mut next: Option<CommitId>,
    ) -> impl Iterator<Item = Result<CommitId, ReadError>> {
        std::iter::from_fn(move || {
            let commit = self.find_commit(next.take()?).map_err(ReadError::from);
            Some(commit.inspect(|it| next = it.parent_ids().next()).map(|it| it.id()))
        })
    }

    pub(crate) fn summary(&self, commit: CommitId) -> Option<Commit> {
        let commit = self.find_commit(commit).ok()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // Anything outside the years 1970 to 9999 is a mistake, and cannot be shown as a date.
        let seconds = commit.time().seconds().clamp(0, 253_370_000_000).unsigned_abs();
        Some(Commit {
            id: commit.id().to_string(),
            author: text(commit.author().name_bytes()),
            time: Some((UNIX_EPOCH + Duration::from_secs(seconds)).into()),
            subject: text(commit.summary_bytes().unwrap_or_default()),
        })
    }

    /// The name and target of each reference.
    pub(crate) fn targets(&self) -> Option<Vec<(Vec<u8>, Option<CommitId>)>> {
        let references = self.references().ok()?.flatten();
        Some(references.map(|it| (it.name_bytes().to_vec(), it.target())).collect())
    }
}

impl Deref for Handle {
    type Target = Repository;

    fn deref(&self) -> &Repository {
        self.repository.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.extend(self.repository.take());
        }
    }
}
