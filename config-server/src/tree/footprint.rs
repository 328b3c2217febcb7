//! What a load looked at in a commit, so that most other commits are known to give the same without loading them.
//!
//! Trees are compared as git stores them. libgit2's diff would first parse each, which for a folder of thousands of files
//! takes several times as long.

use std::collections::HashSet;

use git2::{Odb, Oid, Repository};

/// The real paths of the files, links and folders that were looked for.
#[derive(Debug, Default)]
pub(crate) struct Footprint(HashSet<String>);

impl Footprint {
    pub(super) fn note(&mut self, path: String) {
        self.0.insert(path);
    }

    /// Whether two commits surely give the same: they have the same names, and differ only outside this.
    pub(crate) fn is_same_in(
        &self,
        repository: &Repository,
        [one, other]: [Oid; 2],
    ) -> Result<bool, git2::Error> {
        let root = |commit| repository.find_commit(commit).map(|commit| commit.tree_id());
        self.is_same_under("", &repository.odb()?, [root(one)?, root(other)?])
    }

    fn is_same_under(
        &self,
        folder: &str,
        objects: &Odb<'_>,
        [one, other]: [Oid; 2],
    ) -> Result<bool, git2::Error> {
        let id_length = one.as_bytes().len();
        let (one, other) = (objects.read(one)?, objects.read(other)?);
        let (mut one, mut other) = (one.data(), other.data());
        if one.len() != other.len() {
            return Ok(false);
        }
        // An entry is `MODE NAME`, a zero byte and an id.
        while let Some(end) = one.iter().position(|&byte| byte == 0) {
            let length = (end + 1 + id_length).min(one.len());
            let (ours, theirs);
            (ours, one) = one.split_at(length);
            (theirs, other) = other.split_at(length);
            if ours == theirs {
                continue;
            }
            let head = String::from_utf8_lossy(&ours[..end]);
            let Some((mode, name)) =
                head.split_once(' ').filter(|_| ours[..=end] == theirs[..=end])
            else {
                return Ok(false);
            };
            let path = [folder, name].concat();
            if self.0.contains(&path) {
                let ids =
                    [Oid::from_bytes(&ours[end + 1..])?, Oid::from_bytes(&theirs[end + 1..])?];
                if mode != "40000" || !self.is_same_under(&format!("{path}/"), objects, ids)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
