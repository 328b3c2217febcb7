//! How running totals become the intervals and rolling windows of the aggregator's contract. The SDK does this for its
//! reports, and the aggregator for the pages that it polls.

use std::{collections::VecDeque, time::Duration};

use crate::turbine::{Counts, Histogram, Interval};

/// The time that the present figures of a set of calls cover.
pub const WINDOW: Duration = Duration::from_secs(10);
/// Shorter intervals are joined, so that a window of any length holds about this many at most.
const MAX_INTERVALS: u32 = 25;

impl Counts {
    /// Applies `combine` to each pair of counts.
    #[must_use]
    pub fn zip(&self, other: &Self, mut combine: impl FnMut(u64, u64) -> u64) -> Self {
        Self {
            success: combine(self.success, other.success),
            failure: combine(self.failure, other.failure),
            timeout: combine(self.timeout, other.timeout),
            rejected: combine(self.rejected, other.rejected),
            short_circuited: combine(self.short_circuited, other.short_circuited),
            ignored: combine(self.ignored, other.ignored),
            fallback_success: combine(self.fallback_success, other.fallback_success),
            fallback_failure: combine(self.fallback_failure, other.fallback_failure),
        }
    }

    /// The sum of both.
    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

/// All calls since counting began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cumulative {
    /// The calls by how they ended.
    pub counts: Counts,
    /// The microseconds that stand for each bucket, in order, and its calls. Empty if only their sum is known.
    pub buckets: Vec<(u32, u64)>,
    /// The time that the calls took together.
    pub sum_micros: u64,
}

impl Cumulative {
    /// What was added in the `length` of time since `earlier`. `None` if a count has fallen, as after a restart.
    pub fn since(&self, earlier: &Self, length: Duration) -> Option<Interval> {
        let mut has_fallen = false;
        let counts = self.counts.zip(&earlier.counts, |now, then| {
            has_fallen |= now < then;
            now.saturating_sub(then)
        });
        let gained = self.buckets.iter().filter_map(|&(micros, calls)| {
            let before = earlier.buckets.binary_search_by_key(&micros, |(micros, _)| *micros);
            let gained = calls.saturating_sub(before.map_or(0, |index| earlier.buckets[index].1));
            (gained > 0).then(|| (micros, u32::try_from(gained).unwrap_or(u32::MAX)))
        });
        let (micros, calls) = gained.unzip();
        let sum_micros = self.sum_micros.saturating_sub(earlier.sum_micros);
        (!has_fallen).then(|| Interval {
            length_ms: millis(length),
            counts: Some(counts),
            latency: Some(Histogram { micros, counts: calls, sum_micros }),
        })
    }
}

/// Rounded, so that rates have no bias, and never zero.
fn millis(length: Duration) -> u32 {
    ((length.as_secs_f64() * 1e3).round() as u32).max(1)
}

impl Interval {
    /// Whether no call ended in it.
    pub fn is_idle(&self) -> bool {
        self.counts.unwrap_or_default() == Counts::default()
    }

    fn append(&mut self, later: &Self) {
        self.length_ms = self.length_ms.saturating_add(later.length_ms);
        self.counts = Some(self.counts.unwrap_or_default().plus(&later.counts.unwrap_or_default()));
        let (sum, Some(more)) = (self.latency.get_or_insert_default(), &later.latency) else {
            return;
        };
        sum.sum_micros = sum.sum_micros.saturating_add(more.sum_micros);
        for (&micros, &calls) in more.micros.iter().zip(&more.counts) {
            match sum.micros.binary_search(&micros) {
                Ok(index) => sum.counts[index] = sum.counts[index].saturating_add(calls),
                Err(index) => {
                    sum.micros.insert(index, micros);
                    sum.counts.insert(index, calls);
                }
            }
        }
    }
}

/// The latest intervals, oldest first. Their sum says exactly how long it is, so a steady rate reads as steady.
#[derive(Debug, Default)]
pub struct Rolling(VecDeque<Interval>);

impl Rolling {
    /// For calls of which there were none before the first interval. The default knows nothing of that time.
    pub fn idle() -> Self {
        Self([Interval { length_ms: u32::MAX, ..Interval::default() }].into())
    }

    /// Adds the interval that has just ended, and keeps those whose lengths together come nearest to `window`.
    pub fn push(&mut self, interval: Interval, window: Duration) {
        let window = millis(window);
        let joins = |last: &&mut Interval| {
            last.length_ms < window / MAX_INTERVALS || (last.is_idle() && interval.is_idle())
        };
        match self.0.back_mut().filter(joins) {
            Some(last) => last.append(&interval),
            None => self.0.push_back(interval),
        }
        loop {
            let rest: u64 = self.0.iter().skip(1).map(|it| u64::from(it.length_ms)).sum();
            let room = u64::from(window).saturating_sub(rest) as u32;
            let (is_alone, oldest) = (self.0.len() == 1, &mut self.0[0]);
            // Any part of an idle time is known to be idle too.
            if oldest.is_idle() {
                oldest.length_ms = oldest.length_ms.min(room);
            }
            if is_alone || oldest.length_ms < room.saturating_mul(2) {
                return;
            }
            self.0.pop_front();
        }
    }

    /// All of them as one. Before the first, that is an idle [`WINDOW`].
    pub fn sum(&self) -> Interval {
        let mut sum = Interval::default();
        self.0.iter().for_each(|interval| sum.append(interval));
        if self.0.is_empty() {
            sum.length_ms = millis(WINDOW);
        }
        sum
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let histograms = self.0.iter().filter_map(|interval| interval.latency.as_ref());
        let buckets: usize = histograms.map(|it| it.micros.capacity() + it.counts.capacity()).sum();
        self.0.capacity() * size_of::<Interval>() + buckets * size_of::<u32>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls that all succeeded in `micros`.
    fn calls(success: u64, micros: u32, length_ms: u64) -> Interval {
        let counts = Counts { success, ..Counts::default() };
        let total = Cumulative { counts, buckets: vec![(micros, success)], sum_micros: 0 };
        total.since(&Cumulative::default(), Duration::from_millis(length_ms)).unwrap()
    }

    fn successes_and_length(rolling: &Rolling) -> (u64, u32) {
        let sum = rolling.sum();
        (sum.counts.unwrap_or_default().success, sum.length_ms)
    }

    #[test]
    fn a_steady_rate_reads_the_same_however_the_samples_fall() {
        let mut rng = fastrand::Rng::with_seed(1);
        for window in [WINDOW, 60 * WINDOW] {
            let mut rolling = Rolling::default();
            for _ in 0..2_000 {
                let count = rng.u64(1..40);
                rolling.push(calls(count, 1, count * 50), window);
                let (success, length_ms) = successes_and_length(&rolling);
                assert_eq!(success * 50, u64::from(length_ms));
                assert!(rolling.0.len() <= MAX_INTERVALS as usize + 2);
            }
            let length_ms = successes_and_length(&rolling).1;
            assert!(length_ms.abs_diff(millis(window)) <= millis(window) / 10, "{length_ms}");
        }
    }

    #[test]
    fn a_burst_is_in_a_whole_window_and_then_leaves_with_its_latency() {
        let mut rolling = Rolling::idle();
        rolling.push(calls(30, 600_000, 500), WINDOW);
        for _ in 0..19 {
            rolling.push(calls(0, 0, 500), WINDOW);
            assert_eq!(successes_and_length(&rolling), (30, 10_000));
        }
        rolling.push(calls(1, 20_000, 500), WINDOW);
        assert_eq!(successes_and_length(&rolling), (1, 10_000));
        assert_eq!(rolling.sum().latency.unwrap().micros, [20_000]);
    }

    #[test]
    fn a_count_that_falls_gives_no_interval() {
        let total = |failure| Cumulative {
            counts: Counts { failure, ..Counts::default() },
            ..Cumulative::default()
        };
        assert_eq!(total(3).since(&total(40), WINDOW), None);
    }
}
