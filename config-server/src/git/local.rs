//! Repositories on this machine. One without an origin is read in place, with its uncommitted edits.
//!
//! Everything here blocks.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use git2::{ErrorCode, Repository};
use parking_lot::Mutex;

use super::{CommitId, DefaultLabel, Handle, Named, Remote, repository::Pool};
use crate::{
    error::ReadError,
    settings::GitSettings,
    tree::{Folder, Stamps},
};

pub(crate) enum OnDisk {
    /// It has an origin, which is mirrored in its place.
    CheckoutOf(Remote),
    Standalone(Local),
}

impl OnDisk {
    /// `filled_in` says that the path came from a request, and so may well name no repository.
    pub(crate) fn open(
        root: &Path,
        settings: &GitSettings,
        hidden: &Arc<[PathBuf]>,
        filled_in: bool,
    ) -> Result<Self, ReadError> {
        let repository = Repository::open(root).map_err(|error| {
            let message = format!("{} is not a git repository", root.display());
            match error.code() {
                ErrorCode::NotFound if filled_in => ReadError::NotFound(message),
                ErrorCode::NotFound => ReadError::unavailable(message),
                _ => error.into(),
            }
        })?;
        if let Some(origin) = origin(&repository, root) {
            return Ok(Self::CheckoutOf(origin));
        }
        let root = repository.workdir().filter(|_| root.ends_with(".git")).unwrap_or(root);
        Ok(Self::Standalone(Local {
            folder: Folder::whole(root.to_owned(), Arc::clone(hidden)),
            default: DefaultLabel::new(settings, !repository.is_bare()),
            opened: Mutex::default(),
        }))
    }
}

/// The remote that a checkout follows. A bare repository is pushed to, so it follows none.
fn origin(repository: &Repository, root: &Path) -> Option<Remote> {
    let origin = repository.find_remote("origin").ok().filter(|_| !repository.is_bare())?;
    let remote = Remote::parse(origin.url().ok()?).ok()?;
    Some(match remote.local_path() {
        Some(path) if path.is_relative() => remote.at(&root.join(path).to_string_lossy()),
        _ => remote,
    })
}

pub(crate) struct Local {
    pub(crate) folder: Folder,
    pub(crate) default: DefaultLabel,
    opened: Mutex<Option<Arc<Opened>>>,
}

/// Handles that are valid while the stamps are unchanged: the repository may be repacked, or swapped for another.
struct Opened {
    stamps: Stamps,
    handles: Arc<Pool>,
}

/// What a label stands for.
pub(crate) enum Located {
    /// It is checked out, so its newest files are those on disk.
    WorkTree {
        commit: Option<CommitId>,
        label: String,
    },
    Elsewhere(Option<Named>),
}

impl Local {
    pub(crate) fn open(&self) -> Result<Handle, git2::Error> {
        let kept = self.opened.lock().clone();
        if let Some(Opened { stamps, handles }) = kept.as_deref()
            && stamps.are_unchanged(Instant::now())
        {
            return handles.get();
        }
        let mut stamps = Stamps::begin();
        stamps.note(&self.folder.root);
        let handles = Pool::new(self.folder.root.clone());
        let repository = handles.get()?;
        stamps.note(&repository.commondir().join("objects/pack"));
        stamps.note(&repository.commondir().join("packed-refs"));
        *self.opened.lock() = Some(Arc::new(Opened { stamps, handles }));
        Ok(repository)
    }

    /// Looks `label` up, and records in `stamps` each file that the outcome depends on.
    pub(crate) fn locate(
        &self,
        repository: &Handle,
        label: Option<&str>,
        stamps: &mut Stamps,
    ) -> Result<Located, git2::Error> {
        // libgit2 resolves links, but a stamp must see a link that is swapped.
        let root = &self.folder.root;
        let real_root = root.canonicalize().unwrap_or_default();
        let as_given = |path: &Path| root.join(path.strip_prefix(&real_root).unwrap_or(path));
        let common = as_given(repository.commondir());
        // Moving from one of these formats to the other rewrites `HEAD`.
        let table = common.join("reftable/tables.list");
        let packed = if table.exists() { table } else { common.join("packed-refs") };
        stamps.note(&as_given(repository.path()).join("HEAD"));
        let head = repository.find_reference("HEAD")?.symbolic_target()?.map(str::to_owned);
        let named = self.default.find(label, head.as_deref(), |reference| {
            if !stamps.note(&common.join(reference)) {
                stamps.note(&packed);
            }
            repository.refname_to_id(reference).ok()
        });
        let checked_out = match &named {
            Some(named) => head.as_ref() == Some(&named.reference),
            // No commit yet, or a detached `HEAD` with no usual branch beside it.
            None => self.default.or(label).is_none_or(|label| label == "HEAD"),
        };
        if !checked_out || repository.is_bare() {
            return Ok(Located::Elsewhere(named));
        }
        let label = named.as_ref().map_or("HEAD", Named::short_name).to_owned();
        let commit = named.map(|it| it.target).or_else(|| repository.refname_to_id("HEAD").ok());
        Ok(Located::WorkTree { commit, label })
    }
}
