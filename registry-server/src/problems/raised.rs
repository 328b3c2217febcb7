//! What each server has raised. A report replaces the server's whole set, and a set that is not repeated lapses.

use std::{collections::HashMap, sync::Arc, time::Duration};

use muster_proto::{
    cluster::RaisedProblems,
    journal::{MAX_RAISED, MAX_REPORTED_ENTRIES, Problem, ReportRequest, Severity},
};
use tokio::time::Instant;
use tonic::Status;

use super::Problems;
use crate::{
    model::{Rejection, check_name, wire},
    records::{Record, Table, later, next_revision},
};

/// A server that has not reported for this long raises nothing.
const SILENCE: Duration = Duration::from_secs(30);
/// A report may be some seconds on its way, so only a larger difference is laid to the server's clock.
const CLOCK_TOLERANCE: u64 = 30_000;
const RETENTION: u64 = 60 * 60 * 1000;

impl Record for RaisedProblems {
    const KIND: &str = "raised";
    const CAPACITY: usize = 2000;
    const MAX_BYTES: usize = 1536 * 1024;
    /// The servers repeat them.
    const DURABLE: bool = false;

    fn merged(self, other: Self) -> Self {
        later(self, other, |record| record.revision)
    }

    fn expires_at(&self) -> Option<u64> {
        Some(self.revision.saturating_add(RETENTION))
    }

    fn gives_way(&self) -> bool {
        self.server.is_empty()
    }
}

impl Problems {
    /// Takes a report whose sender's grant has been checked.
    pub(super) async fn take_report(self: Arc<Self>, report: ReportRequest) -> Result<(), Status> {
        let ReportRequest { server, url, run, sent_at, problems, entries } = report;
        check_name("server", &server)?;
        if entries.len() > MAX_REPORTED_ENTRIES {
            let fault = format!("a report may carry at most {MAX_REPORTED_ENTRIES} entries");
            return Err(Rejection::Invalid(fault).into());
        }
        let now = self.records.now();
        // The registry's nodes compare their clocks more closely among themselves.
        let sent_at = sent_at.map(wire::read_time).filter(|_| server != env!("CARGO_PKG_NAME"));
        let skew = sent_at.and_then(|sent_at| clock_problem(&server, &url, sent_at, now));
        let mut problems: Vec<_> = problems.into_iter().chain(skew).map(Problem::trimmed).collect();
        for Problem { key, kind, .. } in &problems {
            check_name("a problem's key", key).and(check_name("a problem's kind", kind))?;
        }
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.severity));
        problems.truncate(MAX_RAISED);

        // The entries come first, so that a problem is shown with the change that was reported beside it.
        let has_entries = !entries.is_empty();
        self.log.record(entries, now);
        self.raised.update(&format!("{run:016x}"), |old| {
            let revision = next_revision(old.map_or(0, |old| old.revision), now);
            Some(RaisedProblems { revision, server, problems })
        })?;
        if has_entries {
            self.log.save().await;
        }
        Ok(())
    }
}

fn clock_problem(server: &str, url: &str, sent_at: u64, now: u64) -> Option<Problem> {
    let size = Some(sent_at.abs_diff(now)).filter(|size| *size > CLOCK_TOLERANCE)?;
    let size = humantime_serde::re::humantime::format_duration(Duration::from_secs(size / 1000));
    let direction = if sent_at > now { "ahead of" } else { "behind" };
    let cause = format!("The clock of {server} at {url} is {size} {direction} the registry's");
    Some(Problem::new(Severity::Warning, "clock_skew", url, cause).at_instance(url))
}

/// Since when this node has known each server's last report. Its own monotonic clock tells, since wall clocks may differ.
#[derive(Debug, Default)]
pub(super) struct Freshness(HashMap<String, (u64, Instant)>);

impl Freshness {
    /// Empties the sets of the servers that have fallen silent.
    pub(super) fn review(&mut self, table: &Table<RaisedProblems>, is_speaker: bool) {
        let standing =
            table.select(|run, it| (!it.server.is_empty()).then(|| (run.to_owned(), it.revision)));
        let since = |(run, revision): (String, u64)| {
            let known = self.0.get(&run).copied().filter(|(known, _)| *known == revision);
            (run, known.unwrap_or((revision, Instant::now())))
        };
        self.0 = standing.into_iter().map(since).collect();
        for (run, (revision, since)) in &self.0 {
            if is_speaker && since.elapsed() >= SILENCE {
                // Only just above the last report, so that any later one wins.
                let empty = RaisedProblems { revision: revision + 1, ..RaisedProblems::default() };
                _ = table.update(run, |_| Some(empty));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Records;

    #[tokio::test(start_paused = true)]
    async fn a_set_lapses_only_when_it_is_not_repeated() {
        let folder = tempfile::tempdir().unwrap();
        let table: Table<RaisedProblems> =
            Records::open(folder.path(), || 0).unwrap().table().unwrap();
        let report = |run: &str, revision| {
            let problems = vec![Problem::default()];
            let set = RaisedProblems { revision, server: "muster-test".into(), problems };
            table.update(run, |_| Some(set)).unwrap();
        };
        let mut freshness = Freshness::default();
        report("dead", 1);
        for (revision, standing) in [(1, 2), (2, 2), (3, 2), (4, 1), (5, 1)] {
            report("alive", revision);
            freshness.review(&table, true);
            assert_eq!(table.select(|_, set| set.problems.first().cloned()).len(), standing);
            tokio::time::advance(SILENCE / 3).await;
        }
    }
}
