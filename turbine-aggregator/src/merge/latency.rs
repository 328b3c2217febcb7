//! Percentiles over many instances.
//!
//! Histograms add up exactly. Of a Hystrix host only nine percentiles are known. The fleet's percentile must lie between
//! the least and the greatest of the hosts', which gives a range; and laying each host's calls out at its percentiles
//! gives an estimate within that range.

use std::time::Duration;

use muster_proto::{
    histogram::{BUCKETS, bucket_of},
    hystrix::PERCENTILES,
    turbine::{Latency, Percentile},
};

use crate::reading::{Shape, Timing};

const COUNT: usize = PERCENTILES.len();

#[derive(Clone, Debug)]
pub(crate) struct MergedLatency {
    pub(crate) mean_ms: f64,
    /// At each of [`PERCENTILES`].
    pub(super) percentiles: Option<[Percentile; COUNT]>,
    /// Its calls, each by its [`weight`].
    weight: f64,
    /// The longest time that any part of it covers.
    window: Duration,
}

/// What one call counts for, so that an instance weighs by its rate, whatever its window. Being whole, it keeps sums exact.
fn weight(timing: &Timing) -> f64 {
    (6_000.0 / timing.window.as_secs_f64()).round().max(1.0)
}

impl MergedLatency {
    pub(super) fn of<'a>(timings: impl Iterator<Item = &'a Timing> + Clone) -> Option<Self> {
        let means = timings.clone().map(|it| (it.mean_ms, it.calls * weight(it), it.window));
        Some(Self { percentiles: percentiles(timings), ..Self::mean_of(means)? })
    }

    /// It has no percentiles.
    pub(super) fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        Self::mean_of(parts.map(|part| (part.mean_ms, part.weight, part.window)))
    }

    fn mean_of(parts: impl Iterator<Item = (f64, f64, Duration)>) -> Option<Self> {
        let (total_ms, weight, window) = parts
            .map(|(mean_ms, weight, window)| (mean_ms * weight, weight, window))
            .reduce(|a, b| (a.0 + b.0, a.1 + b.1, a.2.max(b.2)))?;
        Some(Self { mean_ms: total_ms / weight, percentiles: None, weight, window })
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
            window_ms: self.window.as_millis() as u32,
        }
    }
}

fn percentiles<'a>(
    timings: impl Iterator<Item = &'a Timing> + Clone,
) -> Option<[Percentile; COUNT]> {
    let mut sum = Histogram::EMPTY;
    timings.clone().filter(|it| matches!(it.shape, Shape::Histogram(_))).for_each(|it| sum.add(it));
    let exact = sum.percentiles();
    let (mut low, mut high) = (exact.unwrap_or([u32::MAX; COUNT]), exact.unwrap_or([0; COUNT]));
    let mut estimated = false;
    for timing in timings {
        let Shape::Percentiles(micros) = &timing.shape else { continue };
        estimated = true;
        for index in 0..COUNT {
            low[index] = low[index].min(micros[index]);
            high[index] = high[index].max(micros[index]);
        }
        sum.add(timing);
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

    fn add(&mut self, timing: &Timing) {
        let weight = weight(timing);
        timing.lay_out(|micros, calls| {
            let index = bucket_of(micros.into());
            (self.first, self.last) = (self.first.min(index), self.last.max(index));
            let bucket = &mut self.buckets[index];
            *bucket = (bucket.0 + calls * weight, bucket.1.max(micros));
        });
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
