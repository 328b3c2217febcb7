//! Which services are expected, and the problems that the registry's own view shows in them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use muster_proto::{
    cluster::ExpectedService,
    journal::{Entry, EntryKind, Problem, Severity},
};

use crate::{
    model::{ServiceName, Status},
    records::{Record, Table, later, next_revision},
    state::{State, Summary},
};

const DAY: u64 = 24 * 60 * 60 * 1000;
const RETENTION: u64 = 7 * DAY;

/// A service keeps losing instances if this many, and a tenth of those that it has, lapse within the window.
const MIN_LOSSES: usize = 3;
const LOSS_WINDOW: u64 = 10 * 60 * 1000;
const MAX_LOSSES_KEPT: usize = 1000;

/// A Spring application reports that it is down for some seconds before it deregisters, and a job that ends is no problem.
const DOWN_PATIENCE: u64 = 15_000;

pub(super) const SERVICE_DOWN: &str = "service_down";

impl Record for ExpectedService {
    const KIND: &str = "services";
    const CAPACITY: usize = 10_000;

    fn merged(self, other: Self) -> Self {
        later(self, other, |record| record.revision)
    }

    /// The record of a service that has instances is written again each day.
    fn expires_at(&self) -> Option<u64> {
        Some(self.revision.saturating_add(RETENTION))
    }

    fn gives_way(&self) -> bool {
        self.gone_at != 0
    }
}

pub(super) fn is_gone(record: &ExpectedService) -> bool {
    record.gone_at != 0 && !record.forgotten
}

/// What one node has seen of the services. Times are in milliseconds since the Unix epoch.
#[derive(Debug, Default)]
pub(super) struct Services {
    /// When instances of each lapsed, oldest first.
    losses: HashMap<ServiceName, VecDeque<u64>>,
    /// Since when each has had an instance that is down, and none that is up.
    down_since: HashMap<ServiceName, u64>,
}

impl Services {
    pub(super) fn note_loss(&mut self, service: &ServiceName, now: u64) {
        let losses = self.losses.entry(service.clone()).or_default();
        if losses.len() == MAX_LOSSES_KEPT {
            losses.pop_front();
        }
        losses.push_back(now);
    }

    pub(super) fn forget_old_losses(&mut self, now: u64) {
        self.losses.retain(|_, losses| {
            losses.retain(|time| now < time + LOSS_WINDOW);
            !losses.is_empty()
        });
    }

    /// `gone` has the services that are expected and have no instance, each with whether its last one lapsed.
    /// `open` has those that are a problem already.
    pub(super) fn problems(
        &mut self,
        state: &State,
        gone: &BTreeMap<String, bool>,
        open: &HashSet<String>,
        now: u64,
    ) -> Vec<Problem> {
        let down_before = std::mem::take(&mut self.down_since);
        let called = |name: &str| state.is_called(&name.into());
        let down = |name: &str, cause: String| {
            Problem::new(Severity::Critical, SERVICE_DOWN, name, cause).in_service(name)
        };
        let mut problems = Vec::new();
        for (name, lapsed) in gone.iter().filter(|(name, _)| state.service(name).is_none()) {
            if *lapsed {
                problems.push(down(
                    name,
                    format!("{name} has no instance: its last one stopped answering"),
                ));
            } else if called(name) {
                problems
                    .push(down(name, format!("{name} has no instance, and is still being called")));
            }
        }
        for (name, service) in state.services() {
            let counts = service.counts();
            if counts.of(Status::Up) > 0 || counts.of(Status::Starting) == counts.total() {
                continue;
            }
            let is_down = counts.of(Status::Down) > 0 && {
                let since = down_before.get(name).copied().unwrap_or(now);
                self.down_since.insert(name.clone(), since);
                since + DOWN_PATIENCE <= now || open.contains(name.as_str())
            };
            if is_down || called(name) {
                let statuses = Status::ALL.into_iter().filter(|status| counts.of(*status) > 0);
                let statuses: Vec<_> =
                    statuses.map(|it| format!("{} {}", counts.of(it), it.name())).collect();
                problems.push(down(
                    name,
                    format!("{name} has no instance that is up: {}", statuses.join(", ")),
                ));
            }
        }
        for (name, losses) in &self.losses {
            let (lost, left) = (losses.len(), state.service(name).map(|it| it.counts().total()));
            let is_expected = left.is_some() || gone.contains_key(name.as_str());
            if is_expected && lost >= MIN_LOSSES.max(left.unwrap_or(0) / 10).min(MAX_LOSSES_KEPT) {
                let cause = format!(
                    "{name} keeps losing instances: {lost} stopped answering within 10 minutes"
                );
                problems.push(
                    Problem::new(Severity::Warning, "instances_lost", name, cause).in_service(name),
                );
            }
        }
        problems
    }
}

/// Brings the records up to date with `summaries`, and returns the entries for the new versions among them.
pub(super) fn expect(
    table: &Table<ExpectedService>,
    summaries: Vec<(ServiceName, Summary)>,
    now: u64,
) -> Vec<Entry> {
    let (mut entries, mut is_full) = (Vec::new(), false);
    for (name, summary) in summaries {
        let updated = table.update(&name, |old| {
            // Each refusal costs a search for room.
            if is_full && old.is_none() {
                return None;
            }
            let next = next_record(old, &summary, now)?;
            entries.extend(old.and_then(|old| deploy(&name, &old.versions, &next.versions)));
            Some(next)
        });
        is_full |= updated.is_err();
    }
    entries
}

fn next_record(
    old: Option<&ExpectedService>,
    summary: &Summary,
    now: u64,
) -> Option<ExpectedService> {
    let mut next = old.cloned().unwrap_or_default();
    match summary {
        Summary::Listed { versions } => {
            (next.gone_at, next.lapsed, next.forgotten) = (0, false, false);
            if !versions.is_empty() {
                next.versions = versions.iter().cloned().collect();
            }
        }
        Summary::Gone { .. } if next.gone_at != 0 => return None,
        Summary::Gone { lapsed } => (next.gone_at, next.lapsed) = (now, *lapsed),
    }
    (old != Some(&next) || next.revision + DAY <= now)
        .then(|| ExpectedService { revision: next_revision(next.revision, now), ..next })
}

fn deploy(service: &ServiceName, before: &[String], after: &[String]) -> Option<Entry> {
    let new: Vec<_> = after.iter().filter(|it| !before.contains(it)).map(String::as_str).collect();
    let (new, before) = (Some(new.join(", ")).filter(|new| !new.is_empty())?, before.join(", "));
    let from = if before.is_empty() { String::new() } else { format!(", after {before}") };
    let entry =
        Entry::new(EntryKind::Deploy, format!("{service} began to run version {new}{from}"));
    Some(entry.in_services([service]).with("version", new))
}
