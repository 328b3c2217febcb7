//! One label of a store, open for reading. Despite the name, nothing is written anywhere.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use git2::Oid;

use crate::{
    error::ReadError,
    git::Lease,
    tree::{CommitTree, DiskTree, Folder, Footprint, Stamps, Tree},
};

pub(crate) struct Checkout<'a> {
    /// Where the newest files are, if not in a commit.
    disk: Option<&'a Folder>,
    repository: Option<Lease>,
    pub(crate) commit: Option<Oid>,
    /// Whether older commits may stand in. A tag or commit id asks for exactly one.
    pub(crate) is_branch: bool,
    /// What `{label}` stands for.
    pub(crate) label: String,
    pub(crate) version: Option<String>,
}

/// What people want to know of a commit.
#[derive(Clone, Debug)]
pub(crate) struct CommitSummary {
    pub(crate) id: String,
    pub(crate) author: String,
    pub(crate) time: SystemTime,
    pub(crate) subject: String,
}

impl<'a> Checkout<'a> {
    pub(crate) fn of_folder(folder: &'a Folder, label: &str, version: Option<String>) -> Self {
        Self {
            disk: Some(folder),
            repository: None,
            commit: None,
            is_branch: true,
            label: label.into(),
            version,
        }
    }

    pub(super) fn of_work_tree(
        folder: &'a Folder,
        repository: Lease,
        commit: Option<Oid>,
        label: &str,
    ) -> Self {
        let version = commit.map(|commit| commit.to_string());
        Self { repository: Some(repository), commit, ..Self::of_folder(folder, label, version) }
    }

    pub(super) fn of_commit(repository: Lease, commit: Oid, label: &str, is_branch: bool) -> Self {
        let (repository, version) = (Some(repository), Some(commit.to_string()));
        Self {
            disk: None,
            repository,
            commit: Some(commit),
            is_branch,
            label: label.into(),
            version,
        }
    }

    /// The commit that holds the newest files, or `None` if they are on disk.
    pub(crate) fn newest(&self) -> Option<Oid> {
        self.commit.filter(|_| self.disk.is_none())
    }

    /// The files of a commit or, for `None`, those on disk.
    pub(crate) fn tree<'t>(
        &'t self,
        commit: Option<Oid>,
        stamps: &'t mut Stamps,
    ) -> Result<Box<dyn Tree + 't>, ReadError> {
        match (commit, &self.repository, self.disk) {
            (Some(commit), Some(repository), _) => {
                Ok(Box::new(CommitTree::new(repository, commit)?))
            }
            (None, _, Some(folder)) => Ok(Box::new(DiskTree::new(folder, stamps)?)),
            _ => {
                Err(ReadError::Unavailable("another branch was checked out during the read".into()))
            }
        }
    }

    /// The label's commit, then its first parent, and so on.
    pub(crate) fn ancestry(&self) -> impl Iterator<Item = Result<Oid, git2::Error>> {
        let mut next = self.commit;
        std::iter::from_fn(move || {
            let commit = self.repository.as_ref()?.find_commit(next.take()?);
            Some(commit.map(|commit| {
                next = commit.parent_ids().next();
                commit.id()
            }))
        })
    }

    /// Whether the load that left `footprint` in one of two commits surely gives the same in the other.
    pub(crate) fn loads_alike(
        &self,
        footprint: &mut Footprint,
        commits: [Oid; 2],
    ) -> Result<bool, git2::Error> {
        self.repository.as_ref().map_or(Ok(false), |lease| footprint.is_same_in(lease, commits))
    }

    pub(crate) fn summary(&self, commit: Oid) -> Option<CommitSummary> {
        let commit = self.repository.as_ref()?.find_commit(commit).ok()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // Anything outside the years 1970 to 9999 is a mistake, and cannot be shown as a date.
        let seconds = commit.time().seconds().clamp(0, 253_370_000_000).unsigned_abs();
        Some(CommitSummary {
            id: commit.id().to_string(),
            author: text(commit.author().name_bytes()),
            time: UNIX_EPOCH + Duration::from_secs(seconds),
            subject: text(commit.summary_bytes().unwrap_or_default()),
        })
    }
}
