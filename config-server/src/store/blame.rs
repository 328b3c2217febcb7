//! Finds the commit that brought a bad value, which is often older than the commit in which it was noticed.
//!
//! Everything here blocks. A checkout does the same for files that do not load, on its way to the last good commit.

use std::sync::Arc;

use muster_properties::canonical_key;

use super::{Checkout, Store, checkout::MAX_ANCESTORS};
use crate::{
    environment::{Environment, Layer, PropertySource},
    error::ReadError,
    git::{CommitId, Footprint},
    selector::Selector,
    tree::Tree,
};

/// The commit since which the file of `source` has had its value for `key`. `None` for an uncommitted edit.
pub(super) fn value(
    checkout: &Checkout<'_>,
    selector: &Selector,
    source: &PropertySource,
    key: &str,
) -> Result<Option<String>, ReadError> {
    let value = |source: &PropertySource| source.properties.get(key).map(|it| it.value.clone());
    oldest_where(checkout, selector, |layer| {
        layer.sources.iter().any(|it| it.path() == source.path() && value(it) == value(source))
    })
}

/// The version `rejected`, with each of its commits replaced by the one that brought the rejected values.
pub(crate) fn rejection(
    stores: &[Arc<Store>],
    selector: &Selector,
    [applied, rejected]: [&str; 2],
    reason: &str,
) -> String {
    let culprit = |id: &str, applied: Option<&str>| {
        let store = stores.iter().find(|store| store.has_commit(id))?;
        let mut checkout = store.check_out(Some(id)).ok()?;
        // A search path may hold `{label}`.
        checkout.label = store.check_out(selector.labels().last()?).ok()?.label;
        last_change(&checkout, selector, applied.and_then(|id| id.parse().ok()), reason)
    };
    let mut applied = applied.split(',').filter(|id| !id.is_empty());
    let ids = rejected.split(',').map(|id| culprit(id, applied.next()).unwrap_or(id.to_owned()));
    ids.collect::<Vec<_>>().join(",")
}

/// The commit that last changed what a watcher rejected. That is what differs from the commit that it applied or, if its
/// reason quotes some of those keys, just these.
fn last_change(
    checkout: &Checkout<'_>,
    selector: &Selector,
    applied: Option<CommitId>,
    reason: &str,
) -> Option<String> {
    let values = |layer| Environment::new(None, vec![vec![layer]]);
    let load = |commit: Option<CommitId>| Some(values(checkout.load(commit?, selector).ok()?.0));
    let (rejected, applied) = (load(checkout.commit)?, load(applied));
    let mut keys = Vec::from_iter(rejected.changes_since(applied.as_ref()).iter().map(|it| it.0));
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
        return None;
    }
    let has_same_values = |layer| {
        let older = values(layer);
        rejected.changes_since(Some(&older)).iter().all(|it| keys.binary_search(&it.0).is_err())
    };
    oldest_where(checkout, selector, has_same_values).ok()?
}

/// Walks back along first parents for as long as `matches`, passing over commits that do not load.
fn oldest_where(
    checkout: &Checkout<'_>,
    selector: &Selector,
    matches: impl Fn(Layer) -> bool,
) -> Result<Option<String>, ReadError> {
    let mut oldest: Option<(CommitId, Footprint)> = None;
    for commit in checkout.ancestry().take(MAX_ANCESTORS) {
        let commit = commit?;
        if let Some((oldest, footprint)) = &mut oldest
            && checkout.loads_alike(footprint, [*oldest, commit])?
        {
            *oldest = commit;
            continue;
        }
        let (layer, footprint) = match checkout.load(commit, selector) {
            Err(ReadError::Broken(_)) => continue,
            loaded => loaded?,
        };
        if !matches(layer) {
            break;
        }
        oldest = Some((commit, footprint));
    }
    Ok(oldest.map(|(commit, _)| commit.to_string()))
}

/// The commit since which the file at `path` has been as it is in `commit`.
pub(crate) fn file(store: &Store, commit: &str, path: &str) -> Option<String> {
    let checkout = store.check_out(Some(commit)).ok()?;
    let mut oldest = None;
    for commit in checkout.ancestry().take(MAX_ANCESTORS) {
        let commit = commit.ok()?;
        let id = checkout.commit_tree(commit).ok()?.find(path).ok().flatten().map(|entry| entry.id);
        if oldest.is_some_and(|(_, newer)| newer != id) {
            break;
        }
        oldest = Some((commit, id));
    }
    oldest.map(|(commit, _)| commit.to_string())
}
