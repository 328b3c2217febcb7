//! A repository without an origin, which is read in place. Everything here blocks.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;

use crate::{
    git::{DefaultLabel, Handles, Lease, Named},
    tree::{Folder, Stamps},
};

#[derive(Debug)]
pub(super) struct Local {
    pub(super) folder: Folder,
    pub(super) default: DefaultLabel,
    opened: Mutex<Option<Arc<Opened>>>,
}

/// Handles that are good for as long as the stamps hold: the repository may be repacked, or swapped for another.
#[derive(Debug)]
struct Opened {
    stamps: Stamps,
    handles: Arc<Handles>,
}

/// What a label stands for.
pub(super) struct Located {
    pub(super) named: Option<Named>,
    /// Whether its newest files are those on disk.
    pub(super) in_work_tree: bool,
}

impl Local {
    pub(super) fn new(folder: Folder, default: DefaultLabel) -> Self {
        Self { folder, default, opened: Mutex::default() }
    }

    pub(super) fn open(&self) -> Result<Lease, git2::Error> {
        let kept = self.opened.lock().clone();
        if let Some(Opened { stamps, handles }) = kept.as_deref()
            && stamps.still_hold()
        {
            return handles.lease();
        }
        let mut stamps = Stamps::begin();
        stamps.note(&self.folder.root);
        let handles = Handles::new(self.folder.root.clone());
        let repository = handles.lease()?;
        stamps.note(&repository.commondir().join("objects/pack"));
        stamps.note(&repository.commondir().join("packed-refs"));
        *self.opened.lock() = Some(Arc::new(Opened { stamps, handles }));
        Ok(repository)
    }

    /// Looks `label` up, and records in `stamps` each file that the outcome depends on.
    pub(super) fn locate(
        &self,
        repository: &Lease,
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
        Ok(Located { named, in_work_tree: checked_out && !repository.is_bare() })
    }
}
