//! A log-linear histogram of microseconds, laid out as a flat array so that each thread can keep
//! its own in atomics.

use std::time::Duration;

/// Each doubling is cut in 2^5 slots, so a slot's middle is within 1.6 % of its values.
const PRECISION: u32 = 5;
/// About 71 minutes. Longer calls are counted here.
const LONGEST: u64 = u32::MAX as u64;
pub(super) const SLOTS: usize = slot(LONGEST) + 1;

#[inline]
pub(super) const fn slot(micros: u64) -> usize {
    let micros = if micros > LONGEST { LONGEST } else { micros };
    let shift = (micros | 1 << PRECISION).ilog2() - PRECISION;
    (((shift as u64) << PRECISION) + (micros >> shift)) as usize
}

fn middle(slot: usize) -> Duration {
    let slot = slot as u64;
    let shift = (slot >> PRECISION).saturating_sub(1);
    let lowest = (slot - (shift << PRECISION)) << shift;
    Duration::from_micros(lowest + (1 << shift) / 2)
}

/// How long calls took, to within 1.6 %. Every breaker uses the same buckets, so histograms merge
/// by adding their counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    buckets: Vec<(Duration, u64)>,
    sum: Duration,
}

impl Latency {
    /// How many buckets there are.
    pub const BUCKETS: usize = SLOTS;

    /// The index of the bucket that holds a time, for merging histograms in an array.
    #[inline]
    pub const fn bucket_of(micros: u32) -> usize {
        slot(micros as u64)
    }

    pub(super) fn new(column: &[u64; SLOTS + 1]) -> Self {
        let used = column[..SLOTS].iter().enumerate().filter(|(_, count)| **count > 0);
        Self {
            buckets: used.map(|(slot, count)| (middle(slot), *count)).collect(),
            sum: Duration::from_micros(column[SLOTS]),
        }
    }

    /// The middle and count of each bucket that is not empty, shortest first.
    pub fn buckets(&self) -> &[(Duration, u64)] {
        &self.buckets
    }

    /// The number of calls.
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    /// The time that all calls took together.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The mean, or zero without calls.
    pub fn mean(&self) -> Duration {
        self.sum.div_f64(self.count().max(1) as f64)
    }

    /// The time within which `percent` of the calls ended, or zero without calls.
    pub fn percentile(&self, percent: f64) -> Duration {
        let rank = (self.count() as f64 * percent.min(100.0) / 100.0).ceil() as u64;
        let mut seen = 0;
        let reached = self.buckets.iter().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map_or(Duration::ZERO, |(time, _)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_near_the_middle_of_its_slot() {
        let mut rng = fastrand::Rng::with_seed(1);
        let spread = (0..20_000).map(|_| rng.u64(0..=LONGEST) >> rng.u32(0..32));
        for micros in (0..5_000).chain(spread).chain([LONGEST]) {
            let middle = middle(slot(micros)).as_micros() as u64;
            assert!(middle.abs_diff(micros) <= micros / 64, "{micros} is reported as {middle}");
        }
        assert_eq!(slot(u64::MAX), SLOTS - 1);
    }
}
