//! One label of a store, open for reading, and how an application's files are loaded from it.
//!
//! Despite the name, nothing is written anywhere. Everything here blocks.

use std::{path::Path, sync::Arc};

use muster_proto::config::Commit;

use super::{
    Store,
    submodules::{Unread, Visit},
};
use crate::{
    environment::{Environment, Layer, Origin},
    error::ReadError,
    git::{CommitId, CommitTree, Footprint, Handle, Named},
    selector::Selector,
    tree::{DiskTree, Folder, Stamps, Tree},
};

/// How far back a commit that loads, or one that brought a fault, is looked for.
pub(super) const MAX_ANCESTORS: usize = 10_000;

pub(crate) struct Checkout<'a> {
    pub(super) store: &'a Store,
    /// Where the newest files are, if not in a commit.
    pub(super) disk: Option<&'a Folder>,
    pub(super) repository: Option<Handle>,
    pub(crate) commit: Option<CommitId>,
    /// Whether older commits may stand in. A tag or commit id asks for exactly one.
    pub(super) is_branch: bool,
    /// What `{label}` stands for.
    pub(crate) label: String,
    /// The version of the files on disk.
    pub(super) version: Option<String>,
    pub(super) visit: Visit,
}

impl<'a> Checkout<'a> {
    pub(super) fn of_folder(
        store: &'a Store,
        folder: &'a Folder,
        label: &str,
        version: Option<String>,
    ) -> Self {
        let (disk, label) = (Some(folder), label.to_owned());
        Self {
            store,
            disk,
            repository: None,
            commit: None,
            is_branch: true,
            label,
            version,
            visit: Visit::default(),
        }
    }

    /// The commit of a branch or tag or, if there is none, the commit whose id is `label`.
    pub(super) fn of_commit(
        store: &'a Store,
        mut repository: Handle,
        named: Option<Named>,
        label: Option<&str>,
    ) -> Result<Self, ReadError> {
        let lacks = |what| ReadError::NotFound(format!("{} has no {what}", store.layout.location));
        let (commit, label) = match (&named, label) {
            (Some(named), _) => (repository.peel(named.target)?, named.short_name()),
            (None, Some(label)) => {
                if repository.commit_id(label)?.is_none() {
                    repository = store.kept(label).unwrap_or(repository);
                }
                (repository.commit_id(label)?, label)
            }
            (None, None) => return Err(lacks("default branch".to_owned())),
        };
        if commit.is_none() {
            return Err(lacks(format!("branch, tag or commit {label:?}")));
        }
        let (repository, label) = (Some(repository), label.to_owned());
        let is_branch = named.is_some_and(|named| named.is_branch());
        Ok(Self {
            store,
            disk: None,
            repository,
            commit,
            is_branch,
            label,
            version: None,
            visit: Visit::default(),
        })
    }

    /// The files of a commit or, for `None`, those on disk.
    pub(crate) fn tree<'t>(
        &'t self,
        commit: Option<CommitId>,
        stamps: &'t mut Stamps,
    ) -> Result<Box<dyn Tree + 't>, ReadError> {
        match commit {
            Some(commit) => Ok(Box::new(self.commit_tree(commit)?)),
            None => Ok(Box::new(DiskTree::new(self.disk.ok_or_else(moved)?, stamps)?)),
        }
    }

    pub(super) fn commit_tree(&self, commit: CommitId) -> Result<CommitTree<'_>, ReadError> {
        Ok(CommitTree::new(self.repository.as_deref().ok_or_else(moved)?, commit, self)?)
    }

    /// The label's commit, then its first parent, and so on.
    pub(crate) fn ancestry(&self) -> impl Iterator<Item = Result<CommitId, ReadError>> {
        self.repository.iter().flat_map(|repository| repository.ancestry(self.commit))
    }

    /// Whether the load that left `footprint` in one of two commits surely gives the same in the other.
    pub(crate) fn loads_alike(
        &self,
        footprint: &mut Footprint,
        commits: [CommitId; 2],
    ) -> Result<bool, ReadError> {
        Ok(footprint.is_same_in(self.repository.as_deref().ok_or_else(moved)?, commits)?)
    }

    pub(crate) fn summary(&self, commit: CommitId) -> Option<Commit> {
        self.repository.as_ref()?.summary(commit)
    }

    /// Loads exactly the files of `commit`.
    pub(crate) fn load(
        &self,
        commit: CommitId,
        selector: &Selector,
    ) -> Result<(Layer, Footprint), ReadError> {
        let mut tree = self.commit_tree(commit)?;
        Ok((self.load_tree(&mut tree, Some(commit), selector)?, tree.footprint))
    }

    /// Loads the newest files or, if they are at fault and the label is a branch, the last good ones.
    ///
    /// A fault names the oldest commit that has had it since the files last loaded.
    pub(super) fn load_last_good(
        &self,
        selector: &Selector,
        stamps: &mut Stamps,
    ) -> Result<Layer, ReadError> {
        let newest = self.commit.filter(|_| self.disk.is_none());
        let mut fault = match self.load_tree(&mut *self.tree(newest, stamps)?, newest, selector) {
            Ok(mut layer) => {
                layer.origin.is_edited = self.is_edited(&layer, selector);
                return Ok(layer);
            }
            Err(ReadError::Broken(fault)) => Arc::unwrap_or_clone(fault),
            Err(error) => return Err(error),
        };
        for commit in self.ancestry().take(MAX_ANCESTORS) {
            let commit = commit?;
            let mut tree = self.commit_tree(commit)?;
            // Before the file was added, its application ran on the shared files alone, if at all.
            if matches!(tree.find(&fault.file), Ok(None)) {
                break;
            }
            match self.load_tree(&mut tree, Some(commit), selector) {
                Ok(mut layer) if self.is_branch => {
                    layer.origin.fault = Some(Arc::new(fault));
                    return Ok(layer);
                }
                Ok(_) => break,
                Err(ReadError::Broken(older)) if older.is_like(&fault) => {
                    fault.commit.clone_from(&older.commit);
                }
                Err(ReadError::Broken(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Err(fault.into())
    }

    /// Whether `layer` is from a work tree, and has other values than the commit that is checked out.
    ///
    /// Submodules are left out, since to look into their commits could take a clone that nothing else needs.
    fn is_edited(&self, layer: &Layer, selector: &Selector) -> bool {
        let (Some(disk), Some(repository), Some(commit)) =
            (self.disk, &self.repository, self.commit)
        else {
            return false;
        };
        let mut own = layer.clone();
        own.sources.retain(|source| {
            let mut folders = Path::new(source.path()).ancestors().skip(1);
            !folders.any(|it| it != Path::new("") && disk.root.join(it).join(".git").exists())
        });
        let digest = |layer| *Environment::new(None, vec![vec![layer]]).digest();
        let tree = CommitTree::new(repository, commit, &Unread).map_err(ReadError::from);
        match tree.and_then(|mut tree| self.load_tree(&mut tree, Some(commit), selector)) {
            Ok(committed) => digest(committed) != digest(own),
            // It may only lack an import from a submodule.
            Err(_) => own.sources.len() == layer.sources.len(),
        }
    }

    fn load_tree(
        &self,
        tree: &mut dyn Tree,
        commit: Option<CommitId>,
        selector: &Selector,
    ) -> Result<Layer, ReadError> {
        let Store { layout, context, .. } = self.store;
        let (commit, label) = (commit.map(|commit| commit.to_string()), self.label.clone());
        let sources = context.loader.load(tree, layout, selector, &label, commit.as_deref())?;
        let version = commit.clone().or_else(|| self.version.clone());
        let layout = Some(Arc::clone(layout));
        Ok(Layer {
            origin: Origin { layout, label, commit, version, ..Origin::default() },
            sources,
        })
    }
}

fn moved() -> ReadError {
    ReadError::unavailable("another branch was checked out during the read")
}
