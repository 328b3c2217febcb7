//! What readers see of a clone. Each fetch that brings a change makes a new value, so no reader sees half a fetch.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use git2::{Oid, Repository};

use super::{DefaultLabel, Handle, Named, labels::is_branch, repository::Pool};

/// The remote's branches and tags as of one fetch, and the objects behind them.
pub(crate) struct Fetched {
    pub(super) refs: Refs,
    objects: Arc<Pool>,
}

impl Fetched {
    pub(super) fn new(clone: PathBuf, refs: Refs) -> Self {
        Self { refs, objects: Pool::new(clone) }
    }

    /// The branch or tag that a request's label stands for.
    pub(crate) fn find(&self, default: &DefaultLabel, label: Option<&str>) -> Option<Named> {
        default.find(label, self.refs.head.as_deref(), |name| self.refs.targets.get(name).copied())
    }

    pub(crate) fn open(&self) -> Result<Handle, git2::Error> {
        self.objects.get()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Refs {
    pub(super) targets: HashMap<String, Oid>,
    pub(super) head: Option<String>,
}

impl Refs {
    /// A default branch that is not among `targets` counts as none.
    pub(super) fn new(targets: HashMap<String, Oid>, head: Option<String>) -> Self {
        Self { head: head.filter(|head| targets.contains_key(head)), targets }
    }

    pub(super) fn has_branches(&self) -> bool {
        self.targets.keys().any(|name| is_branch(name))
    }

    /// Passes over names that are not UTF-8.
    pub(super) fn read(repository: &Repository) -> Result<Self, git2::Error> {
        let mut targets = HashMap::new();
        for reference in repository.references()? {
            let reference = reference?;
            if let (Ok(name), Some(target)) = (reference.name(), reference.target()) {
                targets.insert(name.to_owned(), target);
            }
        }
        let head = repository.find_reference("HEAD")?;
        Ok(Self::new(targets, head.symbolic_target().ok().flatten().map(str::to_owned)))
    }

    pub(super) fn write(&self, repository: &Repository, before: &Self) -> Result<(), git2::Error> {
        let moved = || {
            self.targets.iter().filter(|(name, target)| before.targets.get(*name) != Some(target))
        };
        // Nothing is changed unless the remote has sent all that it listed.
        let objects = repository.odb()?;
        moved().try_for_each(|(_, target)| objects.read_header(*target).map(drop))?;
        // Deletions go first, as the branch `a` stands in the way of a new `a/b`.
        for name in before.targets.keys().filter(|name| !self.targets.contains_key(*name)) {
            repository.find_reference(name)?.delete()?;
        }
        for (name, target) in moved() {
            repository.reference(name, *target, true, "fetch")?;
        }
        let head = self.head.as_deref().unwrap_or("refs/heads/main");
        repository.reference_symbolic("HEAD", head, true, "fetch").map(drop)
    }
}
