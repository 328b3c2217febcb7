//! How long a breaker's calls took. The histogram has the same buckets as the aggregator's, so that many instances'
//! figures can be added up.

use std::time::Duration;

use muster_proto::histogram::{BUCKETS, bucket_of, middle};

/// The number of calls in each bucket.
pub(super) struct Histogram {
    counts: [u64; BUCKETS],
    sum_micros: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], sum_micros: 0 }
    }
}

impl Histogram {
    pub(super) fn record(&mut self, took: Duration) {
        let micros = took.as_micros() as u64;
        self.counts[bucket_of(micros)] += 1;
        self.sum_micros += micros;
    }
}

/// How long calls took, to within 1.6 %. Every breaker uses the same buckets, so histograms merge
/// by adding their counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    buckets: Vec<(Duration, u64)>,
    sum: Duration,
}

impl Latency {
    pub(super) fn merge<'a>(histograms: impl IntoIterator<Item = &'a Histogram>) -> Self {
        let (mut counts, mut sum) = ([0_u64; BUCKETS], Duration::ZERO);
        for histogram in histograms {
            counts.iter_mut().zip(&histogram.counts).for_each(|(total, count)| *total += count);
            sum += Duration::from_micros(histogram.sum_micros);
        }
        let used = counts.iter().enumerate().filter(|(_, count)| **count > 0);
        Self { buckets: used.map(|(bucket, count)| (middle(bucket), *count)).collect(), sum }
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
