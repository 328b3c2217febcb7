//! How an application's values changed from commit to commit.
//!
//! Nothing here decrypts: old commits may need keys that are gone, and operators see secrets masked anyway.

use std::{collections::BTreeSet, sync::Arc};

use git2::Oid;

use crate::{
    catalog::Catalog,
    environment::{Environment, Winner},
    error::{Fault, ReadError},
    selector::Selector,
    store::{CommitSummary, Store},
    tree::Footprint,
};

/// How many commits one call looks at.
const MAX_COMMITS: usize = 10_000;

/// A key whose winning value differs, with what it was and what it is.
pub(crate) type Change<'a> = (&'a str, Option<Winner<'a>>, Option<Winner<'a>>);

/// Sorted by key.
pub(crate) fn changes<'a>(
    before: Option<&'a Environment>,
    after: &'a Environment,
) -> Vec<Change<'a>> {
    let (before, after) = (before.map(Environment::winners).unwrap_or_default(), after.winners());
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).copied().collect();
    let value = |winner: &Option<Winner<'a>>| winner.map(|winner| &winner.property.value);
    let all = keys.into_iter().map(|key| (key, before.get(key).copied(), after.get(key).copied()));
    all.filter(|(_, before, after)| value(before) != value(after)).collect()
}

/// A commit that changed the values or broke the files.
#[derive(Debug)]
pub(crate) struct Revision {
    pub(crate) commit: Option<CommitSummary>,
    pub(crate) effect: Effect,
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// `before` is the newest earlier commit's that loads.
    Changed {
        before: Option<Arc<Environment>>,
        after: Arc<Environment>,
    },
    Broke(Arc<Fault>),
}

#[derive(Debug, Default)]
pub(crate) struct History {
    /// Newest first.
    pub(crate) revisions: Vec<Revision>,
    /// The commit to go on from.
    pub(crate) next: Option<Oid>,
}

/// The environment at a label, with `{cipher}` values as they are. Blocks.
pub(crate) fn undecrypted(
    catalog: &Catalog,
    stores: &[Arc<Store>],
    selector: &Selector,
) -> Result<Environment, ReadError> {
    let layers = stores.iter().map(|store| {
        catalog.note_damage(store, catalog.layers(store, selector, &mut store.witness(), false))
    });
    Ok(Environment::new(catalog.overrides.as_ref(), layers.collect::<Result<_, _>>()?))
}

/// Walks back along first parents until it has `limit` revisions. Blocks.
pub(crate) fn history(
    catalog: &Catalog,
    store: &Store,
    selector: &Selector,
    limit: usize,
) -> Result<History, ReadError> {
    catalog.note_damage(store, walk(catalog, store, selector, limit))
}

fn walk(
    catalog: &Catalog,
    store: &Store,
    selector: &Selector,
    limit: usize,
) -> Result<History, ReadError> {
    let mut witness = store.witness();
    let checkout = store.check_out(selector.label(), &mut witness)?;
    let mut found = Vec::new();
    // The oldest commit so far that has the values last seen, and the broken ones older than it.
    let mut newer: Option<(Oid, Arc<Environment>)> = None;
    let mut broken: Vec<(Oid, Arc<Fault>)> = Vec::new();
    let mut next = None;
    // What the values of `newer` depend on.
    let mut footprint: Option<Footprint> = None;
    for (seen, commit) in checkout.ancestry().enumerate() {
        let commit = commit?;
        if seen == MAX_COMMITS || found.len() > limit {
            next = Some(
                newer
                    .take()
                    .filter(|_| seen > broken.len() + 1)
                    .map_or(commit, |(commit, _)| commit),
            );
            break;
        }
        if let (Some((oldest, _)), Some(footprint)) = (&mut newer, &mut footprint)
            && broken.is_empty()
            && checkout.loads_alike(footprint, [*oldest, commit])?
        {
            *oldest = commit;
            continue;
        }
        match catalog.loader.at(
            &store.layout,
            &checkout,
            Some(commit),
            selector,
            &mut witness.stamps,
        ) {
            Ok(mut layer) => {
                footprint = layer.footprint.take();
                let older =
                    Arc::new(Environment::new(catalog.overrides.as_ref(), vec![vec![layer]]));
                if let Some((commit, after)) =
                    newer.take().filter(|(_, newer)| !same_values(newer, &older))
                {
                    found.push((
                        commit,
                        Effect::Changed { before: Some(Arc::clone(&older)), after },
                    ));
                }
                found
                    .extend(broken.drain(..).map(|(commit, fault)| (commit, Effect::Broke(fault))));
                newer = Some((commit, older));
            }
            Err(ReadError::Broken(fault)) => {
                // Of a run of commits with one fault, only the oldest brought it.
                broken.pop_if(|(_, newer)| {
                    (&newer.file, &newer.message) == (&fault.file, &fault.message)
                });
                broken.push((commit, fault));
            }
            Err(error) => return Err(error),
        }
    }
    if next.is_none() {
        let first = newer.filter(|(_, first)| !first.winners().is_empty());
        found
            .extend(first.map(|(commit, after)| (commit, Effect::Changed { before: None, after })));
        found.extend(broken.into_iter().map(|(commit, fault)| (commit, Effect::Broke(fault))));
    }
    let next = found.get(limit).map(|(commit, _)| *commit).or(next);
    let revisions = found.into_iter().take(limit);
    let revisions =
        revisions.map(|(commit, effect)| Revision { commit: checkout.summary(commit), effect });
    Ok(History { revisions: revisions.collect(), next })
}

/// Most commits touch none of an application's files, which is quicker to see than equal digests.
fn same_values(a: &Environment, b: &Environment) -> bool {
    let documents = |environment: &Environment| -> Vec<_> {
        environment.sources.iter().map(|source| Arc::as_ptr(&source.properties)).collect()
    };
    documents(a) == documents(b) || a.digest() == b.digest()
}
