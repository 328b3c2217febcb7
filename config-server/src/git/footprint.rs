//! What a load looked at in a commit, so that most other commits are known to give the same without loading them.
//!
//! Trees are compared as git stores them. libgit2's diff would first parse each, which for a folder of thousands of files
//! takes several times as long.

use std::{
    collections::{HashMap, HashSet},
    iter::{successors, zip},
    ops::Range,
};

use git2::{Odb, Oid, Repository};

/// The modes of a tree's entries.
const FOLDER: &str = "40000";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";

#[derive(Debug, Default)]
pub(crate) struct Footprint {
    /// The real paths of the files, links and folders that were looked for.
    paths: HashSet<String>,
    /// A wildcard was matched, so a name in any folder, and any link, may matter.
    every_folder: bool,
    /// Each folder as it was last compared. A walk through history asks for it again with the next commit.
    listings: HashMap<String, Listing>,
}

impl Footprint {
    pub(super) fn note(&mut self, path: String) {
        self.paths.insert(path);
    }

    pub(super) fn note_every_folder(&mut self) {
        self.every_folder = true;
    }

    /// Whether two commits surely give the same: they have the same names, and differ only outside this.
    pub(crate) fn is_same_in(
        &mut self,
        repository: &Repository,
        [one, other]: [Oid; 2],
    ) -> Result<bool, git2::Error> {
        let root = |commit| repository.find_commit(commit).map(|commit| commit.tree_id());
        self.is_same_under("", &repository.odb()?, [root(one)?, root(other)?])
    }

    fn is_same_under(
        &mut self,
        folder: &str,
        objects: &Odb<'_>,
        [one, other]: [Oid; 2],
    ) -> Result<bool, git2::Error> {
        let mut listing = match self.listings.remove(folder) {
            Some(listing) if listing.id == one => listing,
            _ => Listing::read(objects, one)?,
        };
        let theirs = objects.read(other)?;
        if listing.bytes.len() != theirs.len() {
            return Ok(false);
        }
        let mut compared = 0;
        while let Some(entry) = listing.next_difference(theirs.data(), compared) {
            compared = entry.end;
            let (ours, theirs) = (&mut listing.bytes[entry.clone()], &theirs.data()[entry]);
            let id_start = ours.len().saturating_sub(one.as_bytes().len());
            let head = String::from_utf8_lossy(&ours[..id_start]);
            let named = head.strip_suffix('\0').and_then(|head| head.split_once(' '));
            let Some((mode, name)) = named.filter(|_| ours[..id_start] == theirs[..id_start])
            else {
                return Ok(false);
            };
            let path = [folder, name].concat();
            if self.paths.contains(&path)
                || (self.every_folder && [FOLDER, LINK, SUBMODULE].contains(&mode))
            {
                let ids =
                    [Oid::from_bytes(&ours[id_start..])?, Oid::from_bytes(&theirs[id_start..])?];
                if mode != FOLDER || !self.is_same_under(&format!("{path}/"), objects, ids)? {
                    return Ok(false);
                }
            }
            ours.copy_from_slice(theirs);
        }
        self.listings.insert(folder.to_owned(), Listing { id: other, ..listing });
        Ok(true)
    }
}

/// A tree's entries, each of which is `MODE NAME`, a zero byte and an id.
#[derive(Debug)]
struct Listing {
    id: Oid,
    bytes: Vec<u8>,
    /// Where each entry starts, and then where the last ends.
    bounds: Vec<usize>,
}

impl Listing {
    fn read(objects: &Odb<'_>, id: Oid) -> Result<Self, git2::Error> {
        let bytes = objects.read(id)?.data().to_vec();
        let next = |&start: &usize| {
            let zero = bytes[start..].iter().position(|&byte| byte == 0)?;
            Some(start + zero + 1 + id.as_bytes().len()).filter(|&end| end < bytes.len())
        };
        let bounds = successors(Some(0), next).chain([bytes.len()]).collect();
        Ok(Self { id, bytes, bounds })
    }

    /// The first entry from the byte `from` on that `other`, which is as long, does not have in the same place.
    fn next_difference(&self, other: &[u8], from: usize) -> Option<Range<usize>> {
        const BLOCK: usize = 256;
        let (ours, theirs) = (&self.bytes[from..], &other[from..]);
        let same =
            BLOCK * zip(ours.chunks(BLOCK), theirs.chunks(BLOCK)).position(|(a, b)| a != b)?;
        let at = from + same + zip(&ours[same..], &theirs[same..]).position(|(a, b)| a != b)?;
        let next = self.bounds.partition_point(|&bound| bound <= at);
        Some(self.bounds[next - 1]..self.bounds[next])
    }
}

#[cfg(test)]
mod tests {
    use git2::{FileMode, Signature};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Enough for several blocks.
    const FILES: usize = 30;

    /// The first files are at the root, and the rest in `sub`. One whose content is 0 is absent.
    fn commit(repository: &Repository, contents: &[u8]) -> Result<Oid, git2::Error> {
        let (mut root, mut sub) = (repository.treebuilder(None)?, repository.treebuilder(None)?);
        for (file, content) in contents.iter().enumerate().filter(|(_, content)| **content > 0) {
            let folder = if file < FILES { &mut root } else { &mut sub };
            folder.insert(
                file.to_string(),
                repository.blob(&[*content])?,
                FileMode::Blob.into(),
            )?;
        }
        root.insert("sub", sub.write()?, FileMode::Tree.into())?;
        let (tree, author) = (repository.find_tree(root.write()?)?, Signature::now("a", "a@b")?);
        repository.commit(None, &author, &author, "", &tree, &[])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn commits_are_alike_unless_a_name_or_a_noted_file_changes(
            noted in vec(0..2 * FILES, 8),
            edits in vec(vec((0..2 * FILES, 0..10_u8), 0..3), 12),
        ) {
            let folder = tempfile::tempdir()?;
            let repository = Repository::init_bare(&folder)?;
            let mut footprint = Footprint::default();
            footprint.note("sub".into());
            for file in &noted {
                footprint.note(format!("{}{file}", if *file < FILES { "" } else { "sub/" }));
            }
            let mut contents = [1; 2 * FILES];
            let mut last = commit(&repository, &contents)?;
            for edits in edits {
                let before = contents;
                edits.into_iter().for_each(|(file, content)| contents[file] = content);
                let alike = zip(before, contents).enumerate().all(|(file, (old, new))| {
                    old == new || (old > 0 && new > 0 && !noted.contains(&file))
                });
                let next = commit(&repository, &contents)?;
                prop_assert_eq!(footprint.is_same_in(&repository, [last, next])?, alike);
                last = next;
            }
        }
    }
}
