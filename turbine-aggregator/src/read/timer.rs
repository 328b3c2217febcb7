//! One of Micrometer's timers, added up over its series on a Prometheus page.

use std::collections::BTreeMap;

use muster_proto::{
    histogram::BUCKETS,
    intervals::Cumulative,
    turbine::{BreakerState, Counts},
};

use super::prometheus::Sample;
use crate::reading::Group;

/// The samples of a timer, by what follows its name. Older Prometheus clients select by these, and newer ones by the first
/// and the last.
pub(super) const SUFFIXES: [&str; 5] = ["", "_bucket", "_count", "_sum", "_max"];

/// All the calls of one command since its application started.
#[derive(Debug, Default)]
pub(super) struct Timer {
    pub(super) group: Group,
    pub(super) state: BreakerState,
    pub(super) counts: Counts,
    seconds: f64,
    /// The microseconds of the longest call of the last minutes.
    pub(super) longest: u32,
    /// The calls that took at most so many microseconds.
    at_most: BTreeMap<u32, u64>,
}

impl Timer {
    pub(super) fn new(group: Group, state: BreakerState) -> Self {
        Self { group, state, ..Self::default() }
    }

    /// Adds a sample whose name has this `suffix`. `outcome` picks the count of its series. `None` if it is malformed.
    pub(super) fn add(
        &mut self,
        suffix: &str,
        sample: &Sample<'_>,
        outcome: impl FnOnce(&mut Counts) -> Option<&mut u64>,
    ) -> Option<()> {
        let micros = |seconds: f64| (seconds * 1e6).round() as u32;
        match suffix {
            "_count" => outcome(&mut self.counts).into_iter().for_each(|it| sample.add_to(it)),
            "_sum" if sample.value.is_finite() => self.seconds += sample.value,
            "_max" => self.longest = self.longest.max(micros(sample.value)),
            "_bucket" if self.at_most.len() < BUCKETS => {
                let bound = micros(sample.label("le")?.parse().ok()?);
                sample.add_to(self.at_most.entry(bound).or_default());
            }
            _ => {}
        }
        Some(())
    }

    /// Each bucket goes by its upper bound.
    pub(super) fn total(&self) -> Cumulative {
        let mut below = 0;
        let buckets = self.at_most.iter().map(|(&bound, &calls)| {
            (bound, calls.saturating_sub(std::mem::replace(&mut below, calls)))
        });
        Cumulative {
            counts: self.counts,
            buckets: buckets.filter(|(_, calls)| *calls > 0).collect(),
            sum_micros: (self.seconds * 1e6).round() as u64,
        }
    }
}
