//! How the repositories are doing, for health, the status page and operators. Nothing here waits for a remote.

use std::time::SystemTime;

use futures_util::FutureExt;
use maud::{Markup, html};
use muster_proto::config::Repository;
use muster_server_kit::{Caller, Grant};
use serde_json::{Value, json};

use crate::{
    access::Access, catalog::Catalog, error::ReadError, faults::KnownFault, selector::Selector,
    source::Freshness, store::Store,
};

#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) repositories: Vec<Repository>,
    pub(crate) faults: Vec<(Selector, KnownFault)>,
}

impl Status {
    /// What `caller` may know. Reads one commit of each repository.
    pub(crate) fn of(catalog: &Catalog, caller: &Caller) -> Self {
        let may_read =
            |names: &String| names.split(',').all(|name| caller.may(Grant::ReadConfig, name));
        let visible = catalog.open_stores().into_iter().filter(|store| {
            let owner = store.layout.owner.as_ref();
            owner.map_or(caller.require_any(Grant::ReadConfig).is_ok(), may_read)
        });
        let mut faults = catalog.faults.list();
        faults.retain(|(selector, _)| Access::check_selector(caller, selector).is_ok());
        let mut repositories = Vec::from_iter(visible.map(|store| repository(&store)));
        if caller.require_any(Grant::ReadConfig).is_ok() {
            repositories.extend(other_sources(catalog));
        }
        Self { repositories, faults }
    }

    pub(crate) fn health_details(&self) -> Value {
        let repositories = self.repositories.iter().map(|repository| {
            let commit = repository.head.as_ref();
            json!({
                "location": repository.location,
                "branch": commit.and(Some(&repository.branch)),
                "commit": commit.map(|commit| &commit.id),
                "commitAgeSeconds": commit.and_then(|commit| age(commit.time)),
                "fetchAgeSeconds": age(repository.fetched),
                "error": Some(&repository.error).filter(|error| !error.is_empty()),
            })
        });
        let faults = self.faults.iter().map(|(selector, KnownFault { fault, served })| {
            json!({ "application": selector.to_string(), "fault": fault, "serving": served })
        });
        json!({ "repositories": Vec::from_iter(repositories), "faults": Vec::from_iter(faults) })
    }

    pub(crate) fn page(&self) -> Markup {
        html! {
            h2 { "Sources" }
            table {
                tr { th { "Location" } th { "Head" } th { "Fetched" } }
                @for repository in &self.repositories {
                    tr {
                        td { (repository.location) }
                        td {
                            @if let Some(commit) = &repository.head {
                                (repository.branch) " at " code { (commit.id[..10]) } ": " (commit.subject)
                            }
                        }
                        td {
                            @if let Some(age) = age(repository.fetched) { (age) " s ago " }
                            @if !repository.error.is_empty() { strong { (repository.error) } }
                        }
                    }
                }
            }
            @if !self.faults.is_empty() {
                h2 { "Faults" }
                table {
                    tr { th { "Application" } th { "Fault" } th { "Serving" } }
                    @for (selector, KnownFault { fault, served }) in &self.faults {
                        tr { td { (selector) } td { (fault) } td { code { (served.as_deref().unwrap_or("nothing")) } } }
                    }
                }
            }
        }
    }
}

/// Starts the fetches that are due, as a watcher would, so that the next status has current heads.
pub(crate) fn poll_remotes(catalog: &Catalog) {
    let stores = catalog.open_stores();
    let mirrors = stores.iter().filter_map(|store| store.mirror());
    // A misspelt application's repository is looked for only when that application is asked for.
    for mirror in mirrors.filter(|it| !matches!(it.fetched(), Err(ReadError::NotFound(_)))) {
        _ = mirror.refresh(Freshness::Polled).now_or_never();
    }
}

/// The sources that are neither repositories nor folders. Each of them answers for every application.
pub(crate) fn other_sources(catalog: &Catalog) -> Vec<Repository> {
    let stores = catalog.sources.iter().flat_map(|source| source.status());
    let described = stores.map(|store| Repository {
        location: store.location,
        fetched: store.answered.map(Into::into),
        error: store.trouble.unwrap_or_default(),
        ..Repository::default()
    });
    described.collect()
}

/// Blocks.
pub(crate) fn repository(store: &Store) -> Repository {
    let (fetched, error) = store.mirror().map(|mirror| mirror.health()).unwrap_or_default();
    let checkout = store.check_out(None);
    let head = checkout.iter().find_map(|it| Some((it.label.clone(), it.summary(it.commit?)?)));
    let (branch, head) = head.unzip();
    Repository {
        location: store.layout.location.clone(),
        branch: branch.unwrap_or_default(),
        head,
        fetched: fetched.map(Into::into),
        error: error.or_else(|| Some(checkout.err()?.with_causes())).unwrap_or_default(),
    }
}

/// In seconds.
fn age(time: Option<impl TryInto<SystemTime>>) -> Option<u64> {
    Some(time?.try_into().ok()?.elapsed().unwrap_or_default().as_secs())
}
