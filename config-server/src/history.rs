//! How an application's values changed from commit to commit.
//!
//! Nothing here decrypts: old commits may need keys that are gone, and operators see secrets masked anyway.

use std::sync::Arc;

use muster_proto::config::Commit;

use crate::{
    environment::{Environment, PropertySource},
    error::{Fault, ReadError},
    git::{CommitId, Footprint},
    selector::Selector,
    store::Store,
};

/// How many commits one call looks at.
const MAX_COMMITS: usize = 10_000;

/// What a commit did: it changed the values or broke the files.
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
    pub(crate) revisions: Vec<(Option<Commit>, Effect)>,
    /// The commit to go on from.
    pub(crate) next: Option<CommitId>,
}

/// Walks back along first parents until it has `limit` revisions. Blocks.
pub(crate) fn history(
    store: &Store,
    overrides: Option<&PropertySource>,
    selector: &Selector,
    limit: usize,
) -> Result<History, ReadError> {
    let checkout = store.check_out(selector.label())?;
    let mut found = Vec::new();
    // The oldest commit so far that has the values last seen, and the broken ones older than it.
    let mut newer: Option<(CommitId, Arc<Environment>)> = None;
    let mut broken: Vec<(CommitId, Arc<Fault>)> = Vec::new();
    let mut next = None;
    // What the values of `newer` depend on.
    let mut footprint: Option<Footprint> = None;
    for (seen, commit) in checkout.ancestry().enumerate() {
        let commit = commit?;
        if seen == MAX_COMMITS || found.len() > limit {
            let unfinished = newer.take().filter(|_| seen > broken.len() + 1);
            next = Some(unfinished.map_or(commit, |(commit, _)| commit));
            break;
        }
        if let (Some((oldest, _)), Some(footprint)) = (&mut newer, &mut footprint)
            && broken.is_empty()
            && checkout.loads_alike(footprint, [*oldest, commit])?
        {
            *oldest = commit;
            continue;
        }
        match checkout.load(commit, selector) {
            Ok((layer, looked_at)) => {
                footprint = Some(looked_at);
                let older = Arc::new(Environment::new(overrides, vec![vec![layer]]));
                if let Some((commit, after)) = newer.take().filter(|it| !same_values(&it.1, &older))
                {
                    found.push((commit, Effect::Changed { before: Some(older.clone()), after }));
                }
                found.extend(broken.drain(..).map(|(id, fault)| (id, Effect::Broke(fault))));
                newer = Some((commit, older));
            }
            Err(ReadError::Broken(fault)) => {
                // Of a run of commits with one fault, only the oldest brought it.
                broken.pop_if(|(_, newer)| newer.is_like(&fault));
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
    let revisions = revisions.map(|(commit, effect)| (checkout.summary(commit), effect));
    Ok(History { revisions: revisions.collect(), next })
}

/// Most commits touch none of an application's files, which is quicker to see than equal digests.
fn same_values(a: &Environment, b: &Environment) -> bool {
    let documents = |environment: &Environment| -> Vec<_> {
        environment.sources.iter().map(|source| Arc::as_ptr(&source.properties)).collect()
    };
    documents(a) == documents(b) || a.digest() == b.digest()
}
