//! Percentiles over many instances.
//!
//! Histograms add up exactly. Of a Hystrix host only nine percentiles are known. The fleet's percentile must lie between
//! the least and the greatest of the hosts', which gives a range; and laying each host's calls out at its percentiles
//! gives an estimate within that range.

use muster_proto::{
    histogram::{BUCKETS, bucket_of},
    hystrix::PERCENTILES,
    turbine::{Latency, Percentile},
};

use crate::reading::{Shape, Timing};

const COUNT: usize = PERCENTILES.len();
/// Calls are weighed in thousandths, so that half a percent of a whole number of calls is whole.
const PARTS: f64 = 1000.0;

#[derive(Debug)]
pub(crate) struct MergedLatency {
    pub(crate) mean_ms: f64,
    /// At each of [`PERCENTILES`].
    pub(super) percentiles: Option<[Percentile; COUNT]>,
}

impl MergedLatency {
    pub(super) fn of<'a>(timings: impl Iterator<Item = &'a Timing> + Clone) -> Option<Self> {
        let calls: f64 = timings.clone().map(|timing| timing.calls).sum();
        let total_ms: f64 = timings.clone().map(|timing| timing.calls * timing.mean_ms).sum();
        (calls > 0.0).then(|| Self { mean_ms: total_ms / calls, percentiles: percentiles(timings) })
    }

    pub(crate) fn at(&self, percent: f64) -> Option<Percentile> {
        Some(self.percentiles?[PERCENTILES.iter().position(|known| *known == percent)?])
    }

    pub(super) fn summary(&self) -> Latency {
        Latency {
            mean_ms: self.mean_ms as f32,
            p50: self.at(50.0),
            p90: self.at(90.0),
            p99: self.at(99.0),
            p99_5: self.at(99.5),
            max: self.at(100.0),
            window_ms: 60_000,
        }
    }
}

fn percentiles<'a>(
    timings: impl Iterator<Item = &'a Timing> + Clone,
) -> Option<[Percentile; COUNT]> {
    let mut sum = Histogram::EMPTY;
    for timing in timings.clone() {
        if let Shape::Histogram(buckets) = &timing.shape {
            buckets.iter().for_each(|&(micros, count)| sum.add(micros, f64::from(count) * PARTS));
        }
    }
    let exact = sum.percentiles();
    let (mut low, mut high) = (exact.unwrap_or([u32::MAX; COUNT]), exact.unwrap_or([0; COUNT]));
    let mut estimated = false;
    for timing in timings {
        let Shape::Percentiles(micros) = &timing.shape else { continue };
        estimated = true;
        for index in 0..COUNT {
            low[index] = low[index].min(micros[index]);
            high[index] = high[index].max(micros[index]);
            let share = PERCENTILES[index] - PERCENTILES[index.saturating_sub(1)];
            sum.add(micros[index], share * (PARTS / 100.0) * timing.calls);
        }
    }
    // The least and the greatest are known exactly.
    (high[0], low[COUNT - 1]) = (low[0], high[COUNT - 1]);
    let values = if estimated { sum.percentiles() } else { exact }?;
    let millis = |micros: u32| (f64::from(micros) / 1e3) as f32;
    Some(std::array::from_fn(|index| Percentile {
        value: millis(values[index].clamp(low[index], high[index])),
        low: millis(low[index]),
        high: millis(high[index]),
    }))
}

struct Histogram {
    /// For each of the SDK's buckets, the weight of its calls and the greatest time that was given for them.
    buckets: [(f64, u32); BUCKETS],
    /// A command's calls fill few of the buckets, and only those from the first to the last are read.
    first: usize,
    last: usize,
}

impl Histogram {
    const EMPTY: Self = Self { buckets: [(0.0, 0); BUCKETS], first: BUCKETS, last: 0 };

    #[inline]
    fn add(&mut self, micros: u32, weight: f64) {
        let index = bucket_of(micros.into());
        (self.first, self.last) = (self.first.min(index), self.last.max(index));
        let bucket = &mut self.buckets[index];
        *bucket = (bucket.0 + weight, bucket.1.max(micros));
    }

    fn percentiles(&self) -> Option<[u32; COUNT]> {
        let used =
            self.buckets.get(self.first..=self.last)?.iter().filter(|(weight, _)| *weight > 0.0);
        let total: f64 = used.clone().map(|(weight, _)| weight).sum();
        let (mut found, mut next, mut seen) = ([0; COUNT], 0, 0.0);
        for (weight, micros) in used {
            seen += weight;
            while next < COUNT && seen * 100.0 >= total * PERCENTILES[next] {
                found[next] = *micros;
                next += 1;
            }
        }
        (next == COUNT).then_some(found)
    }
}
