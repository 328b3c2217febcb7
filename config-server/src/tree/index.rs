//! The folders that a wildcard matches, with the names that each holds.
//!
//! With a folder for each application, `*` matches thousands, and all but a few hold nothing that a request could load.
//! One index serves every request, so that a read looks only in those few. A change makes a new index, for which only the
//! folders that changed are listed again.

use std::sync::Arc;

use super::{ObjectId, Stamps, Tree, TreeError, search::matching_folders, stamps::Stamp};
use crate::cache::{self, Cache, Weigh};

/// The caches of one set of search paths.
#[derive(Debug)]
pub(crate) struct Indexes {
    /// By the tree and the pattern.
    pub(crate) indexes: Cache<(TreeId, String), Index>,
    listings: Cache<FolderVersion, Listing>,
}

impl Indexes {
    pub(super) fn new() -> Self {
        Self { indexes: cache::by_weight(64 << 20), listings: cache::by_weight(32 << 20) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TreeId {
    Git(ObjectId),
    Disk(std::path::PathBuf),
}

/// Two folders with the same version hold the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FolderVersion {
    Git(ObjectId),
    Disk(Stamp),
}

/// The names in a folder, in lower case, since some file systems ignore case.
#[derive(Debug)]
struct Listing(Vec<Arc<str>>);

impl Weigh for Listing {
    fn weight(&self) -> usize {
        128 + self.0.iter().map(|name| 48 + name.len()).sum::<usize>()
    }
}

#[derive(Debug)]
pub(crate) struct Index {
    /// Lowest precedence first.
    folders: Vec<String>,
    /// Each name with the number of its folder, sorted.
    names: Vec<(Arc<str>, usize)>,
    /// How many folders it took to find these.
    pub(super) visits: usize,
    /// What it was made from, if that is on disk.
    pub(super) stamps: Option<Arc<Stamps>>,
}

impl Weigh for Index {
    fn weight(&self) -> usize {
        let folders = self.folders.iter().map(|folder| 32 + folder.len());
        let names = self.names.iter().map(|(name, _)| 48 + name.len());
        256 + folders.chain(names).chain(self.stamps.iter().map(|it| it.weight())).sum::<usize>()
    }
}

impl Index {
    pub(crate) fn build(
        tree: &mut dyn Tree,
        pattern: &str,
        caches: &Indexes,
    ) -> Result<Self, TreeError> {
        let mut visits = 0;
        let folders = matching_folders(tree, pattern, &mut visits)?;
        let mut names = Vec::new();
        for (number, folder) in folders.iter().enumerate() {
            let version = tree.folder_version(folder)?;
            let mut list = || {
                let names = tree.names(folder)?.into_iter().map(|name| name.to_lowercase().into());
                Ok::<_, TreeError>(Arc::new(Listing(names.collect())))
            };
            let listing = match version {
                Some(version) => caches.listings.get_or_insert_with(&version, list)?,
                None => list()?,
            };
            names.extend(listing.0.iter().map(|name| (Arc::clone(name), number)));
        }
        names.sort_unstable();
        Ok(Self { folders, names, visits, stamps: None })
    }

    /// The folders in which a path that starts with one of `prefixes` may exist, lowest precedence first.
    pub(super) fn folders_with(&self, prefixes: &[String]) -> impl Iterator<Item = String> {
        let mut numbers = Vec::new();
        for prefix in prefixes {
            let start = prefix.split('/').next().unwrap_or_default().to_lowercase();
            let from = &self.names[self.names.partition_point(|(name, _)| **name < *start)..];
            let found = from.iter().take_while(|(name, _)| name.starts_with(&start));
            numbers.extend(found.map(|(_, number)| *number));
        }
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(|number| self.folders[number].clone())
    }
}
