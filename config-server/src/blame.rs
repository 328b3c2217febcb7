//! Finds the commit that brought a bad value, which is often older than the commit in which it was noticed.
//!
//! Everything here blocks. The loader does the same for files that do not load, on its way to the last good commit.

use std::sync::Arc;

use git2::Oid;
use muster_properties::canonical_key;

use crate::{
    environment::{Environment, Source},
    error::ReadError,
    history::changes,
    loader::{Layer, Loader, MAX_ANCESTORS},
    selector::Selector,
    store::{Checkout, Layout, Store},
    tree::{Footprint, Stamps},
};

/// One application's files in the commits of one label.
pub(crate) struct Blame<'a> {
    pub(crate) loader: &'a Loader,
    pub(crate) layout: &'a Arc<Layout>,
    pub(crate) checkout: &'a Checkout<'a>,
    pub(crate) selector: &'a Selector,
}

impl Blame<'_> {
    /// The commit since which the file of `source` has had its value for `key`. `None` for an uncommitted edit.
    pub(crate) fn value(&self, source: &Source, key: &str) -> Result<Option<Oid>, ReadError> {
        let value = |source: &Source| source.properties.get(key).map(|it| it.value.clone());
        self.oldest_where(|layer| {
            layer.sources.iter().any(|it| it.path() == source.path() && value(it) == value(source))
        })
    }

    /// The commit that last changed what a watcher rejected. That is what differs from the commit that it applied or,
    /// if its reason quotes some of those keys, just these.
    fn rejection(&self, applied: Option<Oid>, reason: &str) -> Result<Option<Oid>, ReadError> {
        let values = |layer| Environment::new(None, vec![vec![layer]]);
        let Some(commit) = self.checkout.commit else { return Ok(None) };
        let rejected = values(self.load(commit)?);
        let applied = applied.and_then(|commit| self.load(commit).ok()).map(values);
        let mut keys: Vec<_> =
            changes(applied.as_ref(), &rejected).into_iter().map(|(key, ..)| key).collect();
        let quoted: Vec<_> = reason.split('`').skip(1).step_by(2).map(canonical_key).collect();
        let is_quoted = |key: &&str| {
            let key = canonical_key(key);
            let mut rests = quoted.iter().filter_map(|prefix| key.strip_prefix(prefix.as_str()));
            rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if keys.iter().any(is_quoted) {
            keys.retain(is_quoted);
        }
        if keys.is_empty() {
            return Ok(None);
        }
        self.oldest_where(|layer| {
            let older = values(layer);
            changes(Some(&older), &rejected)
                .iter()
                .all(|(key, ..)| keys.binary_search(key).is_err())
        })
    }

    /// Walks back along first parents for as long as `holds`, passing over commits that do not load.
    fn oldest_where(&self, holds: impl Fn(Layer) -> bool) -> Result<Option<Oid>, ReadError> {
        let mut oldest: Option<(Oid, Footprint)> = None;
        for commit in self.checkout.ancestry().take(MAX_ANCESTORS) {
            let commit = commit?;
            if let Some((oldest, footprint)) = &mut oldest
                && self.checkout.loads_alike(footprint, [*oldest, commit])?
            {
                *oldest = commit;
                continue;
            }
            match self.load(commit) {
                Ok(mut layer) => {
                    let footprint = layer.footprint.take().unwrap_or_default();
                    if !holds(layer) {
                        break;
                    }
                    oldest = Some((commit, footprint));
                }
                Err(ReadError::Broken(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(oldest.map(|(commit, _)| commit))
    }

    fn load(&self, commit: Oid) -> Result<Layer, ReadError> {
        let stamps = &mut Stamps::begin();
        self.loader.at(self.layout, self.checkout, Some(commit), self.selector, stamps)
    }
}

/// The version `rejected`, with each of its commits replaced by the one that brought the rejected values.
pub(crate) fn rejection(
    loader: &Loader,
    stores: &[Arc<Store>],
    selector: &Selector,
    [applied, rejected]: [&str; 2],
    reason: &str,
) -> String {
    let culprit = |id: &str, applied: Option<&str>| {
        let store = stores.iter().find(|store| store.has_commit(id))?;
        let check_out = |label| store.check_out(label, &mut store.witness()).ok();
        let mut checkout = check_out(Some(id))?;
        // A search path may hold `{label}`.
        checkout.label = check_out(selector.labels().last()?)?.label;
        let blame = Blame { loader, layout: &store.layout, checkout: &checkout, selector };
        blame.rejection(applied.and_then(|id| id.parse().ok()), reason).ok()?
    };
    let mut applied = applied.split(',').filter(|id| !id.is_empty());
    let ids = rejected.split(',').map(|id| {
        culprit(id, applied.next()).map_or_else(|| id.to_owned(), |commit| commit.to_string())
    });
    ids.collect::<Vec<_>>().join(",")
}

/// The commit since which the file at `path` has been as it is in `commit`.
pub(crate) fn file(store: &Store, commit: &str, path: &str) -> Result<Option<Oid>, ReadError> {
    let mut witness = store.witness();
    let checkout = store.check_out(Some(commit), &mut witness)?;
    let mut oldest = None;
    for commit in checkout.ancestry().take(MAX_ANCESTORS) {
        let commit = commit?;
        let entry = checkout.tree(Some(commit), &mut witness.stamps)?.find(path);
        let id = entry.ok().flatten().map(|entry| entry.id);
        if oldest.is_some_and(|(_, newer)| newer != id) {
            break;
        }
        oldest = Some((commit, id));
    }
    Ok(oldest.map(|(commit, _)| commit))
}
