//! One instance's latest figures, its state and its problem, if it has one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_proto::turbine::{BreakerState, Problem, ProblemKind, Skipped, SourceKind, SourceState};
use tokio::time::Instant;

use crate::reading::{
    Batch, MAX_COMMANDS, MAX_NAME_BYTES, MemorySize, Pool, Reading, is_name, problem,
};

/// How long a fault in a stream is shown after it last happened.
const PROBLEM_SHOWN_FOR: Duration = Duration::from_secs(15);
/// What an instance takes besides its names and figures.
const BYTES_PER_SOURCE: usize = 1024;
/// What a name takes in a map besides its text.
const BYTES_PER_NAME: usize = 96;
const SERVED: &str = "served";

#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    pub(crate) id: Arc<str>,
    pub(crate) cluster: Arc<str>,
    pub(crate) kind: SourceKind,
    pub(crate) state: SourceState,
    /// By our clock. What an instance's own clock says is never read, so skew hides nobody.
    pub(crate) heard: Option<Instant>,
    pub(crate) commands: LatestByName<Reading>,
    pub(crate) pools: LatestByName<Pool>,
    /// Under one name, so that it expires as a command does.
    pub(super) served: LatestByName<Reading>,
    pub(crate) skipped: Vec<Skipped>,
    pub(super) problem: Option<(Problem, Instant)>,
}

impl Source {
    pub(super) fn new(id: Arc<str>, cluster: Arc<str>) -> Self {
        Self { id, cluster, state: SourceState::NoMetrics, ..Self::default() }
    }

    pub(crate) fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref().map(|(problem, _)| problem)
    }

    /// The calls that it answered.
    pub(crate) fn served(&self) -> Option<&Reading> {
        self.served.get(SERVED)
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let skipped = self.skipped.iter().map(|it| {
            size_of::<Skipped>() + it.service.len() + it.instance_id.len() + it.reason.len()
        });
        let names = self.id.len() + self.cluster.len();
        let figures = self.commands.bytes + self.served.bytes + self.pools.bytes;
        BYTES_PER_SOURCE + names + figures + skipped.sum::<usize>()
    }

    /// Whether its figures are in the totals.
    pub(crate) fn is_counted(&self) -> bool {
        matches!(self.state, SourceState::Live | SourceState::Stale)
    }

    /// Starts afresh with a new stream. A fault in the last stream stays shown, since this one may well repeat it.
    pub(super) fn restart(&mut self, kind: SourceKind) {
        let problem = self.problem.take().filter(|(problem, _)| {
            matches!(problem.kind(), ProblemKind::Malformed | ProblemKind::OverLimit)
        });
        *self = Self { kind, problem, ..Self::new(self.id.clone(), self.cluster.clone()) };
    }

    /// Returns whether anything that a reader sees has changed.
    pub(super) fn apply(&mut self, batch: Batch, now: Instant) -> bool {
        let Batch { commands, pools, skipped, served, mut problem, .. } = batch;
        // Hystrix pings from one thread and writes records from another, so pings do not keep figures current.
        let only_a_ping = self.kind == SourceKind::Hystrix && commands.is_empty();
        let mut changed = false;
        if !only_a_ping || self.commands.values.is_empty() {
            self.heard = Some(now);
            changed = std::mem::replace(&mut self.state, SourceState::Live) != SourceState::Live;
        }
        let is_breaker = |(_, it): &(_, Reading)| it.state != BreakerState::Unspecified;
        if self.kind == SourceKind::Micrometer && commands.iter().any(is_breaker) {
            self.kind = SourceKind::Resilience4j;
        }
        changed |= self.commands.update(commands, now, &mut problem);
        changed |= self.pools.update(pools, now, &mut problem);
        changed |= self.served.update(served.map(|it| (SERVED.into(), it)), now, &mut problem);
        if let Some(skipped) = skipped {
            self.skipped = skipped;
            changed = true;
        }
        if let Some(problem) = problem {
            changed |= self.raise(problem, now);
        } else {
            changed |= self.problem.take_if(|(_, at)| now - *at >= PROBLEM_SHOWN_FOR).is_some();
        }
        changed
    }

    /// Returns whether the problem is new.
    pub(super) fn raise(&mut self, problem: Problem, now: Instant) -> bool {
        let new = self.problem() != Some(&problem);
        self.problem = Some((problem, now));
        new
    }
}

/// The latest value of each name, and when it came.
///
/// A value that expires keeps its place, so that one stream can bring no more than [`MAX_COMMANDS`] names in all.
/// Values are boxed because the nodes of the map are about half empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct LatestByName<T> {
    values: BTreeMap<Arc<str>, Option<Box<(T, Instant)>>>,
    bytes: usize,
}

impl<T: PartialEq + MemorySize> LatestByName<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &T)> {
        self.values.iter().filter_map(|(name, slot)| Some((name, &slot.as_ref()?.0)))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        Some(&self.values.get(name)?.as_ref()?.0)
    }

    fn update(
        &mut self,
        all: impl IntoIterator<Item = (String, T)>,
        now: Instant,
        fault: &mut Option<Problem>,
    ) -> bool {
        let mut changed = false;
        for (name, value) in all {
            if let Some(slot) = self.values.get_mut(&*name) {
                changed |= slot.as_ref().is_none_or(|earlier| earlier.0 != value);
                self.bytes += value.bytes();
                match slot {
                    Some(earlier) => {
                        self.bytes -= earlier.0.bytes();
                        **earlier = (value, now);
                    }
                    None => *slot = Some(Box::new((value, now))),
                }
            } else if !is_name(&name) {
                let message = format!(
                    "a name is empty, holds a control character or is over {MAX_NAME_BYTES} bytes, and is left out"
                );
                *fault = Some(problem(ProblemKind::Malformed, message));
            } else if self.values.len() >= MAX_COMMANDS {
                *fault = Some(too_many_commands());
            } else {
                self.bytes += BYTES_PER_NAME + name.len() + value.bytes();
                self.values.insert(name.into(), Some(Box::new((value, now))));
                changed = true;
            }
        }
        changed
    }

    pub(super) fn has_older(&self, age: Duration, now: Instant) -> bool {
        self.values.values().flatten().any(|slot| now - slot.1 >= age)
    }

    pub(super) fn expire(&mut self, age: Duration, now: Instant) {
        let expired =
            self.values.values_mut().filter_map(|slot| slot.take_if(|it| now - it.1 >= age));
        self.bytes -= expired.map(|slot| slot.0.bytes()).sum::<usize>();
    }
}

pub(crate) fn too_many_commands() -> Problem {
    let message = format!(
        "it has over {MAX_COMMANDS} commands, and the rest are left out; keep ids and URLs out of their names"
    );
    problem(ProblemKind::OverLimit, message)
}
