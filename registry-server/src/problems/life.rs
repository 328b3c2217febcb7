//! The life of one problem: it opens, ends, and closes once it has stayed away. These rules have no I/O and no clock.
//!
//! The list shows a problem exactly while it is raised. The journal and the alerts wait for it to close, and wait longer
//! each time that it comes back, so a problem that flaps is told once.

use muster_proto::{
    cluster::{SentAlert, TrackedProblem},
    journal::{Entry, EntryKind, Problem},
};

use crate::{
    journal::CALLER,
    model::wire::{read_time, write_time},
    records::{Record, later, next_revision},
};

const HOUR: u64 = 60 * 60 * 1000;
/// How long a record outlasts its last write, and so how long an alert is tried for.
const RETENTION: u64 = 24 * HOUR;
/// A problem that comes back this soon after its end is the same problem.
const RELAPSE: u64 = 10 * 60 * 1000;
const MAX_SETTLE_FACTOR: u32 = 10;

/// The most problems that are open at once.
pub(super) const MAX_OPEN: usize = 1000;

impl Record for TrackedProblem {
    const KIND: &str = "problems";
    const CAPACITY: usize = 3 * MAX_OPEN;

    /// What was sent is kept from both, so that an alert from either side of a partition gets its end.
    fn merged(mut self, mut other: Self) -> Self {
        let mut sent = std::mem::take(&mut self.sent);
        for (webhook, theirs) in std::mem::take(&mut other.sent) {
            let ours = sent.entry(webhook).or_default();
            let rank = |it: &SentAlert| (it.opened_at, it.closed, it.severity);
            *ours = std::cmp::max_by_key(*ours, theirs, rank);
        }
        Self { sent, ..later(self, other, |record| record.revision) }
    }

    fn expires_at(&self) -> Option<u64> {
        Some(self.revision.saturating_add(RETENTION))
    }

    fn gives_way(&self) -> bool {
        self.closed
    }
}

/// What the settings say about problems' lives.
#[derive(Debug)]
pub(crate) struct Policy {
    /// How long a problem must stay away to close, in milliseconds, for each time that it has begun.
    pub(crate) settle: u64,
    /// The ids of the webhooks, each of which is owed an alert when a problem opens.
    pub(crate) webhooks: Vec<u64>,
}

impl Policy {
    /// The record's next version, if it needs one. `raised` is the problem as it is seen at `now`, if it is.
    pub(super) fn step(
        &self,
        old: Option<&TrackedProblem>,
        raised: Option<&Problem>,
        now: u64,
    ) -> Option<TrackedProblem> {
        let mut next = old.cloned().unwrap_or_default();
        match raised {
            Some(raised) => self.raise(&mut next, raised, now),
            None => {
                let problem = next.problem.as_mut()?;
                // An end that a wrong clock put in the future must not keep it from closing.
                let end =
                    problem.ended_at.map(read_time).filter(|end| *end < now + HOUR).unwrap_or(now);
                problem.ended_at = write_time(end);
                let wait = self.settle * u64::from(problem.occurrences.min(MAX_SETTLE_FACTOR));
                next.closed |= end + wait <= now;
            }
        }
        let is_ageing = !next.closed && next.revision + HOUR <= now;
        (old != Some(&next) || is_ageing)
            .then(|| TrackedProblem { revision: next_revision(next.revision, now), ..next })
    }

    fn raise(&self, record: &mut TrackedProblem, raised: &Problem, now: u64) {
        let is_recent = |it: &Problem| it.ended_at.is_none_or(|end| now < read_time(end) + RELAPSE);
        let same = record.problem.take().filter(|it| !record.closed || is_recent(it));
        // The other side of a partition may have told a webhook that it was over.
        let was_called_off =
            record.sent.values().any(|it| it.closed && it.opened_at >= record.opened_at);
        if same.is_none() || record.closed || was_called_off {
            (record.closed, record.opened_at) = (false, next_revision(record.opened_at, now));
        }
        let started_at = write_time(raised.started_at.map_or(now, |it| read_time(it).min(now)));
        let same = same.unwrap_or(Problem { started_at, occurrences: 1, ..Problem::default() });
        record.problem = Some(Problem {
            started_at: same.started_at,
            occurrences: same.occurrences.saturating_add(same.ended_at.is_some().into()),
            changes: same.changes,
            ..raised.clone()
        });
        for webhook in &self.webhooks {
            record.sent.entry(*webhook).or_default();
        }
    }
}

/// The journal's entry for a step, if it opened or closed the problem.
pub(super) fn entry(old: Option<&TrackedProblem>, new: &TrackedProblem) -> Option<Entry> {
    let problem = new.problem.as_ref()?;
    let (state, word, time) = match old.map(|old| (old.opened_at, old.closed)) {
        Some(before) if before == (new.opened_at, new.closed) => return None,
        _ if new.closed => ("closed", "Ended", problem.ended_at),
        _ => ("open", "Began", write_time(new.opened_at)),
    };
    let mut entry =
        Entry { time, ..Entry::new(EntryKind::Problem, format!("{word}: {}", problem.cause)) }
            .with_id(format!("problem/{state}/{}/{}", new.opened_at, problem.key))
            .in_services([&problem.service])
            .at_instance(&problem.instance)
            .with("key", &problem.key)
            .with("severity", problem.severity().name())
            .with("state", state);
    entry.attributes.extend(problem.attributes.get(CALLER).map(|it| (CALLER.into(), it.clone())));
    Some(entry)
}

#[cfg(test)]
mod tests {
    use muster_proto::journal::Severity;

    use super::*;

    const START: u64 = 1000 * HOUR;

    /// Steps once a second, and gives the last record and the second of each opening and closing.
    fn live(seconds: u64, is_raised: impl Fn(u64) -> bool) -> (Problem, Vec<(u64, bool)>) {
        let policy = Policy { settle: 30_000, webhooks: vec![7] };
        let problem = Problem::new(Severity::Critical, "test", "a", "it is broken");
        let (mut record, mut told) = (None, Vec::new());
        for second in 0..seconds {
            let raised = is_raised(second).then_some(&problem);
            if let Some(next) = policy.step(record.as_ref(), raised, START + second * 1000) {
                told.extend(entry(record.as_ref(), &next).map(|_| (second, next.closed)));
                assert_eq!(next.problem.as_ref().unwrap().ended_at.is_none(), raised.is_some());
                record = Some(next);
            }
        }
        (record.unwrap().problem.unwrap(), told)
    }

    #[test]
    fn a_problem_closes_once_it_has_stayed_away() {
        let (problem, told) = live(100, |second| second < 10);
        assert_eq!(told, [(0, false), (40, true)]);
        assert_eq!(
            (problem.started_at, problem.ended_at),
            (write_time(START), write_time(START + 10_000))
        );
    }

    #[test]
    fn a_problem_that_flaps_is_one_problem() {
        let (problem, told) = live(1000, |second| second < 600 && second % 20 < 5);
        assert_eq!((problem.occurrences, problem.started_at), (30, write_time(START)));
        assert_eq!(told, [(0, false), (885, true)]);
        // A slower flap is told until the wait has outgrown it.
        let (_, told) = live(3000, |second| second % 80 == 0);
        assert_eq!(told, [(0, false), (31, true), (80, false), (141, true), (160, false)]);
    }

    #[test]
    fn a_problem_that_comes_back_much_later_is_a_new_one() {
        let (problem, _) = live(701, |second| second % 700 == 0);
        assert_eq!((problem.occurrences, problem.started_at), (1, write_time(START + 700_000)));
    }

    #[test]
    fn an_open_problem_never_expires_and_reopens_if_a_webhook_was_told_otherwise() {
        let policy = Policy { settle: 0, webhooks: vec![7] };
        let problem = Problem::new(Severity::Warning, "test", "a", "it is broken");
        let open = policy.step(None, Some(&problem), START).unwrap();
        assert_eq!(policy.step(Some(&open), Some(&problem), START + 1), None);
        let later = policy.step(Some(&open), Some(&problem), START + HOUR).unwrap();
        assert!(later.expires_at() > open.expires_at());

        let mut other_side = policy.step(Some(&open), None, START + 5).unwrap();
        other_side.sent.insert(7, SentAlert { opened_at: START, closed: true, severity: 1 });
        let healed = later.clone().merged(other_side.clone());
        assert_eq!(healed, other_side.merged(later));
        assert!(
            policy.step(Some(&healed), Some(&problem), START + HOUR).unwrap().opened_at > START
        );
    }
}
