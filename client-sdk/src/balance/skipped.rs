//! Says which instances a balancer is not calling and why, for operators and for the error when none is left.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Candidate;
use crate::{
    discovery::{Instance, Problem, Status},
    status::answerable,
};

/// An instance that gets no calls, or hardly any.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// Which one.
    pub instance: Arc<Instance>,
    /// Why.
    pub reason: Reason,
}

/// Why an instance is [`Skipped`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// The registry lists it with this status.
    #[error("not up ({0:?})")]
    NotUp(Status),
    /// Its weight is 0.
    #[error("of weight 0")]
    ZeroWeight,
    /// Its version or metadata are not the subset's.
    #[error("outside the subset")]
    OutsideSubset,
    /// It is on the side of a canary split that gets 0 %.
    #[error("on the idle side of the canary split")]
    CanarySplit,
    /// Calls are staying in the caller's zone.
    #[error("in another zone")]
    OtherZone,
    /// It was ejected because no connection could be made.
    #[error("ejected as unreachable")]
    Unreachable {
        /// When it will be tried again.
        until: Instant,
    },
    /// It was ejected because its calls failed.
    #[error("ejected after {failures} failures in a row")]
    Failing {
        /// How many in a row.
        failures: u32,
        /// When it will be tried again.
        until: Instant,
    },
    /// It is so much slower than its siblings that it is chosen only now and then, or when they are busy.
    #[error("slow: {latency:.0?} where {typical:.0?} is typical")]
    Slow {
        /// How long it takes to answer.
        latency: Duration,
        /// The median of its siblings.
        typical: Duration,
    },
}

pub(super) fn slow(candidates: &[Candidate]) -> impl Iterator<Item = Skipped> {
    let mut timed: Vec<_> =
        candidates.iter().filter_map(|candidate| Some((candidate.latency()?, candidate))).collect();
    timed.sort_by_key(|&(latency, _)| latency);
    let typical = timed.get(timed.len().saturating_sub(1) / 2).map_or(Duration::ZERO, |it| it.0);
    let limit = (typical + Duration::from_millis(1)) * 3;
    timed.into_iter().filter(move |&(latency, _)| latency > limit).map(move |(latency, it)| {
        Skipped { instance: it.instance().clone(), reason: Reason::Slow { latency, typical } }
    })
}

/// A balancer has no instance to choose.
#[derive(Clone, Debug)]
pub struct NoInstance {
    service: Arc<str>,
    problem: Option<Problem>,
    /// How many instances are left out for each reason.
    left_out: BTreeMap<String, usize>,
}

answerable!(NoInstance => Unavailable, "no instance can be called");

impl NoInstance {
    pub(super) fn new(service: &Arc<str>, problem: Option<&Problem>, skipped: &[Skipped]) -> Self {
        let mut left_out = BTreeMap::new();
        for skipped in skipped {
            *left_out.entry(skipped.reason.to_string()).or_default() += 1;
        }
        Self { service: service.clone(), problem: problem.cloned(), left_out }
    }

    /// Why the instances are unknown, unless the registry did answer.
    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

impl fmt::Display for NoInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no instance of {} can be called: ", self.service)?;
        let left_out: Vec<_> =
            self.left_out.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        match &self.problem {
            Some(problem) => problem.fmt(f),
            None if left_out.is_empty() => f.write_str("none is registered"),
            None => f.write_str(&left_out.join(", ")),
        }
    }
}

impl std::error::Error for NoInstance {}
