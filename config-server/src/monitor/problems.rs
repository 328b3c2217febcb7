//! What is wrong on this server, as the problems that it raises in the registry.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use muster_proto::{
    config::RefreshState,
    journal::{Problem, Severity},
};
use muster_server_kit::Journal;
use tokio::time::{Instant, sleep};

use super::{Monitor, commits::services};
use crate::{
    catalog::Catalog, error::Fault, refresh::Refresher, saved::SavedFile, watch::Watchers,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A source whose last copy is served is a problem only after this long, since hosts often fail a single request.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(10);
const NAMED_SERVICES: usize = 5;

pub(super) struct Problems {
    pub(super) monitor: Arc<Monitor>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) watchers: Arc<Watchers>,
    pub(super) refresher: Option<Arc<Refresher>>,
    /// This server's.
    pub(super) url: String,
}

impl Problems {
    pub(super) async fn keep_raising(self, journal: Journal) {
        let mut failing_since = HashMap::new();
        loop {
            let mut sources = self.sources();
            failing_since.retain(|key, _| sources.iter().any(|problem| problem.key == *key));
            sources.retain(|problem| {
                let since = failing_since.entry(problem.key.clone()).or_insert_with(Instant::now);
                problem.severity() == Severity::Critical || since.elapsed() >= TOLERATED_OUTAGE
            });
            let all = [self.broken(), self.rejected(), self.unrefreshed(), sources];
            journal.raise("config", all.into_iter().flatten().chain(self.disk()).collect());
            sleep(INTERVAL).await;
        }
    }

    /// One for each fault, however many applications it holds back.
    fn broken(&self) -> Vec<Problem> {
        let mut causes = BTreeMap::<Arc<Fault>, (BTreeSet<String>, bool)>::new();
        for (selector, known) in self.catalog.faults.list() {
            let (held_back, reads_fail) = causes.entry(known.fault).or_default();
            held_back.extend(services(&selector));
            *reads_fail |= known.served.is_none();
        }
        let problems = causes.into_iter().map(|(fault, (held_back, reads_fail))| {
            let (names, commit) = (listed(&held_back), fault.commit.as_deref());
            let (severity, effect) = match reads_fail {
                true => (Severity::Critical, "cannot be read"),
                false => (Severity::Warning, "stays at its last good commit"),
            };
            let shown = Fault { commit: commit.map(short), ..Fault::clone(&fault) };
            let cause = format!("The configuration of {names} {effect}, because of {shown}");
            let subject = format!("{}/{}", commit.unwrap_or("uncommitted"), fault.file);
            let mut problem = Problem::new(severity, "config_broken", subject, cause);
            problem = problem.with("file", &fault.file);
            problem = commit.into_iter().fold(problem, |it, commit| it.with("commit", commit));
            match (held_back.first(), held_back.len()) {
                (Some(only), 1) => problem.in_service(only),
                _ => problem.related_to(held_back),
            }
        });
        problems.collect()
    }

    fn rejected(&self) -> Vec<Problem> {
        let rejections = self.watchers.rejections().into_iter().flat_map(|(selector, it)| {
            // Of several names, the last is the application's own.
            Some(((services(&selector).last()?, it.version), it.reason))
        });
        let problems = tally(rejections).map(|((service, version), (count, reason))| {
            let what = match version.as_str() {
                "" => "a change of its configuration".to_owned(),
                version => format!("commit {}", short(version)),
            };
            let cause = format!("{} of {service} rejected {what}: {reason}", instances(count));
            Problem::new(
                Severity::Warning,
                "config_rejected",
                format!("{service}/{version}"),
                cause,
            )
            .in_service(service)
            .with("commit", version)
        });
        problems.collect()
    }

    fn unrefreshed(&self) -> Vec<Problem> {
        let has_failures = self.catalog.metrics.failed_instances.get() > 0;
        let Some(refresher) = self.refresher.as_ref().filter(|_| has_failures) else {
            return Vec::new();
        };
        let failed = refresher.status(|_| true).0.into_iter();
        let failed = failed.filter(|instance| instance.state() == RefreshState::Failed);
        let failed = failed.map(|it| (it.service, format!("{}: {}", it.id, it.failure)));
        let problems = tally(failed).map(|(service, (count, first))| {
            let cause =
                format!("{} of {service} could not be refreshed. {first}", instances(count));
            Problem::new(Severity::Warning, "refresh_failed", &service, cause).in_service(service)
        });
        problems.collect()
    }

    fn sources(&self) -> Vec<Problem> {
        let problem = |location: &str, cause: &str, reads_fail: bool| {
            let (severity, effect) = match reads_fail {
                true => (Severity::Critical, "so the reads that need it fail"),
                false => (Severity::Warning, "and serves its last copy"),
            };
            let cause = format!("The config server cannot read {location}, {effect}: {cause}");
            Problem::new(severity, "config_source_failing", location, cause)
                .at_instance(&self.url)
                .with("source", location)
        };
        let stores = self.catalog.open_stores().into_iter().filter_map(|store| {
            let (cause, reads_fail) = match store.mirror() {
                Some(mirror) if !mirror.is_failing() => return None,
                Some(mirror) => (mirror.health().1?, mirror.fetched().is_err()),
                None => (store.folder()?.metadata().err()?.to_string(), true),
            };
            Some(problem(&store.layout.location, &cause, reads_fail))
        });
        let others = self.catalog.sources.iter().flat_map(|source| source.status());
        let others = others.filter_map(|it| {
            Some(problem(&it.location, &it.trouble?, it.is_refusal || it.answered.is_none()))
        });
        stores.chain(others).collect()
    }

    fn disk(&self) -> Option<Problem> {
        let failure = self.monitor.followed.file.as_ref().and_then(SavedFile::failure)?;
        let cause = format!("The config server at {} {failure}", self.url);
        let problem = Problem::new(Severity::Warning, "config_disk_failing", &self.url, cause);
        Some(problem.at_instance(&self.url))
    }
}

/// For each key, how often it comes, and its first text.
fn tally<K: Ord>(
    items: impl Iterator<Item = (K, String)>,
) -> impl Iterator<Item = (K, (usize, String))> {
    let mut counts = BTreeMap::new();
    for (key, text) in items {
        counts.entry(key).or_insert((0, text)).0 += 1;
    }
    counts.into_iter()
}

fn instances(count: usize) -> String {
    format!("{count} instance{}", if count == 1 { "" } else { "s" })
}

fn listed(names: &BTreeSet<String>) -> String {
    let named = Vec::from_iter(names.iter().take(NAMED_SERVICES).map(String::as_str)).join(", ");
    match names.len().saturating_sub(NAMED_SERVICES) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// A version, with its commit ids as git abbreviates them.
fn short(version: &str) -> String {
    Vec::from_iter(version.split(',').map(|id| &id[..id.floor_char_boundary(7)])).join(", ")
}
