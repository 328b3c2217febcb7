//! Finds the commits that changed each application's values, and records them in the journal with their authors.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::SystemTime,
};

use aws_lc_rs::digest::{SHA256, digest};
use indexmap::IndexMap;
use muster_proto::{
    ServiceName,
    config::Commit,
    journal::{Entry, EntryKind},
};
use muster_server_kit::Journal;

use crate::{
    catalog::Catalog,
    environment::{EDITED, Environment, Origin},
    error::ReadError,
    git::CommitId,
    selector::Selector,
    source::Freshness,
    store::Store,
};

/// When a branch moves by more commits than this, or is forced elsewhere, its new head stands for them all.
const MAX_COMMITS: usize = 100;

/// What one look at the followed selectors has found. A commit that changes many applications is one entry.
#[derive(Default)]
pub(super) struct Changes {
    began: Option<SystemTime>,
    /// By id, oldest first, with the services that each changed.
    commits: IndexMap<String, (Commit, BTreeSet<String>)>,
    /// The services whose values changed with no commit: in a folder, or in a store.
    edited: BTreeSet<String>,
    /// The broken commits that have been recorded, and still hold a service back.
    broken: HashSet<(String, String)>,
}

impl Changes {
    /// Entries are dated from here, so that they come before the problems that they cause.
    pub(super) fn begin(&mut self) {
        self.began = Some(SystemTime::now());
    }

    /// Notes how `selector` came from the version `before` to `environment`.
    pub(super) async fn note(
        &mut self,
        catalog: &Catalog,
        selector: &Selector,
        before: &str,
        environment: &Environment,
        values_differ: bool,
    ) {
        let versioned = environment.origins.iter().flatten().filter(|it| it.version.is_some());
        let moves = versioned.zip(before.split(',').map(|it| it.trim_end_matches(EDITED)));
        let moves = moves.filter(|(origin, from)| origin.version.as_deref() != Some(from));
        let moves = moves.filter_map(|(origin, from)| Some((origin.clone(), from.parse().ok()?)));
        let (moves, asked): (Vec<(Origin, CommitId)>, _) = (moves.collect(), selector.clone());
        let found = match moves.is_empty() {
            true => Vec::new(),
            false => {
                read_commits(catalog, selector, move |store| {
                    let own = moves.iter().filter(|(origin, _)| {
                        origin.layout.as_ref().is_some_and(|it| Arc::ptr_eq(it, &store.layout))
                    });
                    own.flat_map(|(to, from)| changing(store, &asked, *from, to))
                        .flatten()
                        .collect()
                })
                .await
            }
        };
        if found.is_empty() && values_differ {
            self.edited.extend(services(selector));
        }
        self.add(selector, found);
    }

    /// Notes the commits that hold applications back. Those never become a version, until they are mended.
    pub(super) async fn note_faults(&mut self, catalog: &Catalog) {
        let earlier = std::mem::take(&mut self.broken);
        for (selector, known) in catalog.faults.list() {
            let Some(id) = known.fault.commit.clone() else { continue };
            let key = (id.clone(), selector.application().to_owned());
            if !earlier.contains(&key) {
                let summary = move |store: &Store| {
                    Vec::from_iter(store.repository().and_then(|it| it.summary(id.parse().ok()?)))
                };
                self.add(&selector, read_commits(catalog, &selector, summary).await);
            }
            self.broken.insert(key);
        }
    }

    pub(super) fn record(&mut self, journal: &Journal) {
        let time = self.began.map(Into::into);
        for (id, (commit, services)) in self.commits.drain(..) {
            // Each server records it for the applications that read there, and equal lists make one entry.
            let list = Vec::from_iter(services.iter().map(String::as_str)).join(",");
            let list = hex::encode(&digest(&SHA256, list.as_bytes()).as_ref()[..8]);
            let entry = Entry { time, ..Entry::new(EntryKind::Commit, commit.subject) };
            let entry = entry.with_id(format!("commit/{id}/{list}")).in_services(services);
            journal.record(entry.done_by(commit.author).with("commit", id));
        }
        if !self.edited.is_empty() {
            let entry = Entry::new(EntryKind::Commit, "The configuration changed, with no commit");
            journal.record(Entry { time, ..entry }.in_services(std::mem::take(&mut self.edited)));
        }
    }

    fn add(&mut self, selector: &Selector, commits: Vec<Commit>) {
        for commit in commits {
            let entry = self.commits.entry(commit.id.clone()).or_insert((commit, BTreeSet::new()));
            entry.1.extend(services(selector));
        }
    }
}

pub(super) fn services(selector: &Selector) -> impl Iterator<Item = String> {
    selector.applications().map(|name| ServiceName::new(name).as_str().to_owned())
}

/// What `read` finds in the stores of `selector`. A store that cannot be read is a problem of its own.
async fn read_commits(
    catalog: &Catalog,
    selector: &Selector,
    read: impl Fn(&Store) -> Vec<Commit> + Send + Sync + 'static,
) -> Vec<Commit> {
    let stores = catalog.stores(selector, Freshness::Polled).await.unwrap_or_default();
    let read_all = move |stores: &[Arc<Store>]| Ok(stores.iter().flat_map(|it| read(it)).collect());
    catalog.offload(&stores, read_all).await.unwrap_or_default()
}

/// The commits after `from`, up to that of `to`, which changed or broke the selector's values. Oldest first. Blocks.
fn changing(
    store: &Store,
    selector: &Selector,
    from: CommitId,
    to: &Origin,
) -> Result<Vec<Commit>, ReadError> {
    let mut checkout = store.check_out(to.version.as_deref())?;
    // A search path may hold `{label}`.
    checkout.label.clone_from(&to.label);
    let mut line = Vec::new();
    for commit in checkout.ancestry().take(MAX_COMMITS + 1) {
        line.push(commit?);
        if line.last() == Some(&from) {
            break;
        }
    }
    if line.last() != Some(&from) {
        line.truncate(1);
        line.push(from);
    }
    let load = |commit| match checkout.load(commit, selector) {
        Ok((layer, footprint)) => {
            (Some(*Environment::new(None, vec![vec![layer]]).digest()), Some(footprint))
        }
        Err(_) => (None, None),
    };
    let (mut found, (mut values, mut footprint)) = (Vec::new(), load(line[0]));
    for (&newer, &older) in line.iter().zip(&line[1..]) {
        let is_alike = |footprint| checkout.loads_alike(footprint, [newer, older]).unwrap_or(false);
        if footprint.as_mut().is_some_and(is_alike) {
            continue;
        }
        let newer_values = values;
        (values, footprint) = load(older);
        if values != newer_values {
            found.extend(checkout.summary(newer));
        }
    }
    found.reverse();
    Ok(found)
}
