//! How the repositories are doing, for health, the status page and operators. Nothing here fetches.

use std::time::SystemTime;

use maud::{Markup, html};
use muster_server_kit::{Caller, Grant};
use serde_json::{Value, json};

use crate::{
    access::Access,
    catalog::Catalog,
    faults::Standing,
    selector::Selector,
    store::{CommitSummary, Store},
};

#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) repositories: Vec<RepositoryStatus>,
    pub(crate) faults: Vec<(Selector, Standing)>,
}

#[derive(Debug)]
pub(crate) struct RepositoryStatus {
    pub(crate) location: String,
    /// The default branch and its head.
    pub(crate) head: Option<(String, CommitSummary)>,
    pub(crate) fetched: Option<SystemTime>,
    pub(crate) error: Option<String>,
}

impl Status {
    /// What `caller` may know. Reads one commit of each repository.
    pub(crate) fn of(catalog: &Catalog, caller: &Caller) -> Self {
        let may_read =
            |names: &String| names.split(',').all(|name| caller.may(Grant::ReadConfig, name));
        let stores = catalog.backends.iter().flat_map(|backend| backend.stores());
        let visible = stores.filter(|store| {
            store
                .layout
                .owner
                .as_ref()
                .map_or(caller.require_any(Grant::ReadConfig).is_ok(), may_read)
        });
        let mut faults = catalog.faults.list();
        faults.retain(|(selector, _)| Access::check_selector(caller, selector).is_ok());
        Self { repositories: visible.map(|store| RepositoryStatus::of(&store)).collect(), faults }
    }

    pub(crate) fn health_details(&self) -> Value {
        let repositories = self.repositories.iter().map(|repository| {
            let (branch, commit) =
                repository.head.as_ref().map(|(branch, commit)| (branch, commit)).unzip();
            json!({
                "location": repository.location,
                "branch": branch,
                "commit": commit.map(|commit| &commit.id),
                "commitAgeSeconds": commit.map(|commit| age(commit.time)),
                "fetchAgeSeconds": repository.fetched.map(age),
                "error": repository.error,
            })
        });
        let faults = self.faults.iter().map(|(selector, Standing { fault, served })| {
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
                            @if let Some((branch, commit)) = &repository.head {
                                (branch) " at " code { (commit.id[..10]) } ": " (commit.subject)
                            }
                        }
                        td {
                            @if let Some(time) = repository.fetched { (age(time)) " s ago " }
                            @if let Some(error) = &repository.error { strong { (error) } }
                        }
                    }
                }
            }
            @if !self.faults.is_empty() {
                h2 { "Faults" }
                table {
                    tr { th { "Application" } th { "Fault" } th { "Serving" } }
                    @for (selector, Standing { fault, served }) in &self.faults {
                        tr { td { (selector) } td { (fault) } td { code { (served.as_deref().unwrap_or("nothing")) } } }
                    }
                }
            }
        }
    }
}

impl RepositoryStatus {
    fn of(store: &Store) -> Self {
        let (fetched, error) = store.mirror().map(|mirror| mirror.health()).unwrap_or_default();
        let checkout = store.check_out(None, &mut store.witness());
        let head = checkout.as_ref().ok().and_then(|checkout| {
            Some((checkout.label.clone(), checkout.summary(checkout.commit?)?))
        });
        let error = error.or_else(|| checkout.err().map(|error| error.to_string()));
        Self { location: store.layout.location.clone(), head, fetched, error }
    }
}

fn age(time: SystemTime) -> u64 {
    time.elapsed().unwrap_or_default().as_secs()
}
