//! A place that holds configuration files: a remote repository, a local one or a plain folder.

mod backend;
mod checkout;
mod local;
mod open;

use std::{path::Path, sync::Arc, time::Instant};

use git2::{Oid, Repository};

use self::local::{Local, Located};
pub(crate) use self::{
    backend::Backend,
    checkout::{Checkout, CommitSummary},
    open::StoreContext,
};
use crate::{
    error::ReadError,
    git::{DefaultLabel, Freshness, Lease, Mirror, Named, Snapshot, find_commit},
    tree::{Folder, SearchPaths, Stamps},
};

#[derive(Debug)]
pub(crate) struct Store {
    /// Differs for each store that this process has opened.
    pub(crate) id: u64,
    pub(crate) layout: Arc<Layout>,
    kind: Kind,
}

/// What can be said of a store without reading it.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The URI without credentials, or `file:` and the folder.
    pub(crate) location: String,
    pub(crate) search_paths: SearchPaths,
    /// The applications whose names are in the URI, and which therefore own every file.
    pub(crate) owner: Option<String>,
    /// Whether it is a plain folder, whose labels name subfolders.
    pub(crate) is_folder: bool,
    pub(crate) skips_unknown_labels: bool,
}

#[derive(Debug)]
enum Kind {
    Mirror { mirror: Mirror, default: DefaultLabel },
    Local(Local),
    Folder { folder: Folder, default_label: String, version: Option<String> },
}

/// What an answer from one store was made from. While this holds, so does the answer.
#[derive(Debug)]
pub(crate) struct Witness {
    store: u64,
    /// What each label stood for in a mirror. `None` is a commit id, or nothing.
    labels: Vec<(Option<String>, Option<Named>)>,
    pub(crate) stamps: Stamps,
    /// Whether anything was read that can change: a branch or a folder.
    pub(crate) saw_branch: bool,
}

impl Store {
    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        match &self.kind {
            Kind::Mirror { mirror, .. } => Some(mirror),
            Kind::Local(_) | Kind::Folder { .. } => None,
        }
    }

    /// The folder of a store that is read in place.
    pub(crate) fn folder(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Mirror { .. } => None,
            Kind::Local(Local { folder, .. }) | Kind::Folder { folder, .. } => Some(&folder.root),
        }
    }

    /// Fails if the store is read in place and its folder has gone, as when a mount is lost.
    pub(crate) fn check_folder(&self) -> Result<(), ReadError> {
        let Some(folder) = self.folder() else { return Ok(()) };
        folder.metadata().map(drop).map_err(|error| ReadError::unreadable(folder, &error))
    }

    pub(crate) async fn refresh(&self, freshness: Freshness) -> Result<(), ReadError> {
        match self.mirror() {
            Some(mirror) => mirror.refresh(freshness).await,
            None => Ok(()),
        }
    }

    /// A witness that has seen nothing yet.
    pub(crate) fn witness(&self) -> Witness {
        Witness { store: self.id, labels: Vec::new(), stamps: Stamps::begin(), saw_branch: false }
    }

    /// Whether reading again would give the same. Costs a hash look-up per label, or a `stat` per file.
    pub(crate) fn confirms(&self, witness: &Witness, as_of: Instant) -> bool {
        witness.store == self.id
            && match &self.kind {
                Kind::Mirror { mirror, default } => mirror.snapshot().is_ok_and(|snapshot| {
                    let mut labels = witness.labels.iter();
                    labels.all(|(label, named)| {
                        find_in(&snapshot, default, label.as_deref()) == *named
                    })
                }),
                Kind::Local(_) | Kind::Folder { .. } => witness.stamps.hold(as_of),
            }
    }

    /// Finds what a label stands for. Blocks.
    pub(crate) fn check_out(
        &self,
        label: Option<&str>,
        witness: &mut Witness,
    ) -> Result<Checkout<'_>, ReadError> {
        self.check_folder()?;
        match &self.kind {
            Kind::Mirror { mirror, default } => {
                let snapshot = mirror.snapshot()?;
                let named = find_in(&snapshot, default, label);
                witness.labels.push((label.map(str::to_owned), named.clone()));
                self.at(snapshot.open()?, named, default.or(label))
            }
            Kind::Local(local) => self.check_out_local(local, label, &mut witness.stamps),
            Kind::Folder { folder, default_label, version } => {
                Ok(Checkout::of_folder(folder, label.unwrap_or(default_label), version.clone()))
            }
        }
    }

    fn check_out_local<'a>(
        &self,
        local: &'a Local,
        label: Option<&str>,
        stamps: &mut Stamps,
    ) -> Result<Checkout<'a>, ReadError> {
        let repository = local.open()?;
        let Located { named, in_work_tree } = local.locate(&repository, label, stamps)?;
        if !in_work_tree {
            return self.at(repository, named, local.default.or(label));
        }
        let (commit, label) = match &named {
            Some(named) => (Some(named.target), named.short_name()),
            None => (repository.refname_to_id("HEAD").ok(), "HEAD"),
        };
        Ok(Checkout::of_work_tree(&local.folder, repository, commit, label))
    }

    fn at(
        &self,
        repository: Lease,
        named: Option<Named>,
        label: Option<&str>,
    ) -> Result<Checkout<'static>, ReadError> {
        let location = &self.layout.location;
        let unknown = |label| {
            ReadError::NotFound(format!("{location} has no branch, tag or commit {label:?}"))
        };
        match (named, label) {
            (Some(named), _) => {
                let commit =
                    peel(&repository, named.target)?.ok_or_else(|| unknown(named.short_name()))?;
                Ok(Checkout::of_commit(repository, commit, named.short_name(), named.is_branch()))
            }
            (None, Some(label)) => {
                let commit = find_commit(&repository, label)?.ok_or_else(|| unknown(label))?;
                Ok(Checkout::of_commit(repository, commit, label, false))
            }
            (None, None) => Err(ReadError::NotFound(format!("{location} has no default branch"))),
        }
    }

    /// Whether the commit has been fetched. Blocks.
    pub(crate) fn has_commit(&self, id: &str) -> bool {
        let repository = match &self.kind {
            Kind::Mirror { mirror, .. } => {
                mirror.snapshot().ok().and_then(|snapshot| snapshot.open().ok())
            }
            Kind::Local(local) => local.open().ok(),
            Kind::Folder { .. } => None,
        };
        repository.is_some_and(|repository| matches!(find_commit(&repository, id), Ok(Some(_))))
    }
}

fn find_in(snapshot: &Snapshot, default: &DefaultLabel, label: Option<&str>) -> Option<Named> {
    default.find(label, snapshot.head(), |reference| snapshot.target(reference))
}

/// The commit behind a reference's target, which may be an annotated tag, even of a file.
fn peel(repository: &Repository, target: Oid) -> Result<Option<Oid>, git2::Error> {
    let mut object = repository.find_object(target, None)?;
    while let Some(tag) = object.as_tag() {
        object = tag.target()?;
    }
    Ok(object.as_commit().map(git2::Commit::id))
}
