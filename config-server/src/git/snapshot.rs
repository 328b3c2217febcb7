//! What readers see of a clone.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use git2::{Oid, RemoteHead, Repository};

use super::{Handles, Lease, labels::is_served};

/// The remote's branches and tags as of one fetch, and the objects behind them.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(super) refs: Refs,
    objects: Arc<Handles>,
}

impl Snapshot {
    pub(super) fn new(clone: PathBuf, refs: Refs) -> Self {
        Self { refs, objects: Handles::new(clone) }
    }

    pub(crate) fn target(&self, reference: &str) -> Option<Oid> {
        self.refs.targets.get(reference).copied()
    }

    /// The full name of the remote's default branch.
    pub(crate) fn head(&self) -> Option<&str> {
        self.refs.head.as_deref()
    }

    pub(crate) fn open(&self) -> Result<Lease, git2::Error> {
        self.objects.lease()
    }
}

#[derive(Debug, Default)]
pub(super) struct Refs {
    pub(super) targets: HashMap<String, Oid>,
    pub(super) head: Option<String>,
}

impl Refs {
    pub(super) fn advertised(heads: &[RemoteHead<'_>]) -> Self {
        let targets = served(heads).map(|head| (head.name().to_owned(), head.oid())).collect();
        Self { targets, head: default_branch(heads).map(str::to_owned) }
    }

    /// Nearly every fetch ends here, so this allocates nothing.
    pub(super) fn matches(&self, heads: &[RemoteHead<'_>]) -> bool {
        served(heads).count() == self.targets.len()
            && served(heads).all(|head| self.targets.get(head.name()) == Some(&head.oid()))
            && default_branch(heads) == self.head.as_deref()
    }

    pub(super) fn read(repository: &Repository) -> Result<Self, git2::Error> {
        let mut targets = HashMap::new();
        for reference in repository.references()? {
            let reference = reference?;
            if let (Ok(name), Some(target)) = (reference.name(), reference.target()) {
                targets.insert(name.to_owned(), target);
            }
        }
        let head = repository.find_reference("HEAD")?.symbolic_target()?.map(str::to_owned);
        Ok(Self { head: head.filter(|head| targets.contains_key(head)), targets })
    }

    pub(super) fn write(&self, repository: &Repository, before: &Self) -> Result<(), git2::Error> {
        // Deletions go first, as the branch `a` stands in the way of a new `a/b`.
        for name in before.targets.keys().filter(|name| !self.targets.contains_key(*name)) {
            repository.find_reference(name)?.delete()?;
        }
        for (name, target) in &self.targets {
            if before.targets.get(name) != Some(target) {
                repository.reference(name, *target, true, "fetch")?;
            }
        }
        let head = self.head.as_deref().unwrap_or("refs/heads/main");
        repository.reference_symbolic("HEAD", head, true, "fetch").map(drop)
    }
}

fn served<'a, 'b>(heads: &'a [RemoteHead<'b>]) -> impl Iterator<Item = &'a RemoteHead<'b>> {
    heads.iter().filter(|head| is_served(head.name()))
}

fn default_branch<'a>(heads: &'a [RemoteHead<'_>]) -> Option<&'a str> {
    heads.first().filter(|head| head.name() == "HEAD")?.symref_target()
}
