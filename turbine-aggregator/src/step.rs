//! The calls of one step of history. Everything in it is a rate, so the steps of different instances add up even though
//! their intervals begin and end at different moments.

use std::time::Duration;

use muster_proto::{
    histogram::{bucket_of, middle},
    turbine::{Counts, Point},
};

use crate::reading::{Share, Timing};

pub(crate) const STEP: Duration = Duration::from_secs(2);

/// Without `instances`, nothing is known of the step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    /// Calls a second. Refused ones are in all three.
    pub(crate) calls: f64,
    pub(crate) failures: f64,
    refused: f64,
    /// The calls a second that were timed, and the milliseconds that they took together.
    timed: f64,
    millis: f64,
    spread: Spread,
    pub(crate) open: u32,
    pub(crate) instances: u32,
}

impl Step {
    pub(crate) fn add_counts(&mut self, counts: &Counts, length: Duration) {
        let (total, seconds) = (counts.total(), length.as_secs_f64());
        self.calls += total.calls as f64 / seconds;
        self.failures += total.failures as f64 / seconds;
        self.refused += counts.short_circuited as f64 / seconds;
    }

    /// Adds the times of calls that ran within `length`.
    pub(crate) fn add_timing(&mut self, timing: &Timing, length: Duration) {
        let seconds = length.as_secs_f64();
        self.timed += timing.calls / seconds;
        self.millis += timing.calls * timing.mean_ms / seconds;
        timing.lay_out(|micros, thousandths| {
            self.spread.add(bucket_of(micros.into()), (thousandths / seconds) as f32);
        });
    }

    /// Adds a `share` of `other`'s rates, times `scale`. Instances are left to the caller, which knows if they are the same.
    pub(crate) fn add_rates(&mut self, other: &Self, share: Share, scale: f64) {
        let (calls, failures) = match share {
            Share::All => (other.calls, other.failures),
            Share::Refusals => (other.refused, other.refused),
            Share::State => return,
        };
        self.calls += calls * scale;
        self.failures += failures * scale;
        self.refused += other.refused * scale;
        if share == Share::All {
            self.timed += other.timed * scale;
            self.millis += other.millis * scale;
            self.spread.add_all(&other.spread, scale as f32);
        }
    }

    /// Adds other calls of the same instances.
    pub(crate) fn add(&mut self, other: &Self, share: Share) {
        self.add_rates(other, share, 1.0);
        self.open += other.open;
        self.instances = self.instances.max(other.instances);
    }

    /// Keeps its memory.
    pub(crate) fn clear(&mut self) {
        let mut spread = std::mem::take(&mut self.spread);
        spread.weights.fill(0.0);
        *self = Self { spread, ..Self::default() };
    }

    pub(crate) fn bytes(&self) -> usize {
        self.spread.weights.capacity() * size_of::<f32>()
    }

    /// `steps` is how many successive steps were added up in it.
    pub(crate) fn point(&self, steps: u32) -> Point {
        let ratio = |part: f64, whole: f64| if whole > 0.0 { (part / whole) as f32 } else { 0.0 };
        Point {
            rate: ratio(self.calls, steps.into()),
            error_percent: ratio(self.failures * 100.0, self.calls),
            mean_ms: ratio(self.millis, self.timed),
            p50_ms: self.spread.percentile_ms(50.0),
            p99_ms: self.spread.percentile_ms(99.0),
            open: self.open,
            instances: self.instances,
        }
    }
}

/// The weight of each of the SDK's buckets, from the first that was used to the last.
#[derive(Clone, Debug, Default)]
struct Spread {
    first: usize,
    weights: Vec<f32>,
}

impl Spread {
    #[inline]
    fn add(&mut self, bucket: usize, weight: f32) {
        if bucket.wrapping_sub(self.first) >= self.weights.len() {
            self.cover(bucket, bucket + 1);
        }
        self.weights[bucket - self.first] += weight;
    }

    fn add_all(&mut self, other: &Self, scale: f32) {
        if other.weights.is_empty() {
            return;
        }
        self.cover(other.first, other.first + other.weights.len());
        let own = &mut self.weights[other.first - self.first..];
        own.iter_mut().zip(&other.weights).for_each(|(own, more)| *own += more * scale);
    }

    /// Grows by no more than it must, since there is one for each command of each instance.
    fn cover(&mut self, first: usize, end: usize) {
        if self.weights.is_empty() {
            self.first = first;
        }
        let before = self.first.saturating_sub(first);
        let after = end.saturating_sub(self.first + self.weights.len());
        self.weights.reserve_exact(before + after);
        self.weights.resize(self.weights.len() + before + after, 0.0);
        self.weights.rotate_right(before);
        self.first -= before;
    }

    /// Zero without calls.
    fn percentile_ms(&self, percent: f64) -> f32 {
        let weights = self.weights.iter().map(|weight| f64::from(*weight));
        let (rank, mut seen) = (weights.clone().sum::<f64>() * percent / 100.0, 0.0);
        let reached = weights.into_iter().position(|weight| {
            seen += weight;
            weight > 0.0 && seen >= rank
        });
        reached.map_or(0.0, |index| middle(self.first + index).as_secs_f32() * 1e3)
    }
}
