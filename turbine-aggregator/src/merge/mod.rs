//! Merges the readings of many instances. Counts and rates are summed; no percentage or percentile is ever averaged.

mod latency;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use latency::MergedLatency;
use muster_proto::{
    hystrix::Policy,
    turbine::{BreakerState, Counts, Figures, States},
};

use crate::reading::{Reading, error_percent, zip_counts};

#[derive(Debug, Default)]
pub(crate) struct Merged {
    pub(crate) counts: Counts,
    /// Calls a second, the short-circuited included.
    pub(crate) rate: f64,
    /// The time by which `counts` divide to give the true rate, even if the readings' windows differ.
    pub(crate) window: Duration,
    pub(crate) in_flight: u64,
    pub(crate) states: States,
    pub(crate) readings: u32,
    pub(crate) latency: Option<MergedLatency>,
    /// That of the first reading that has one. Settings are never summed.
    pub(crate) policy: Option<Policy>,
}

impl Merged {
    pub(crate) fn of(readings: &[&Reading]) -> Self {
        let mut merged = Self::default();
        let mut admitted_rate = 0.0;
        for reading in readings {
            let Reading { counts, window, .. } = reading;
            admitted_rate += counts.calls() as f64 / window.as_secs_f64();
            merged.rate += (counts.calls() + counts.short_circuited) as f64 / window.as_secs_f64();
            merged.counts = zip_counts(&merged.counts, counts, |a, b| a + b);
            merged.window = merged.window.max(*window);
            merged.in_flight += u64::from(reading.in_flight);
            merged.policy = merged.policy.or(reading.policy);
            merged.readings += 1;
            match reading.state {
                BreakerState::Unspecified => {}
                BreakerState::Closed => merged.states.closed += 1,
                BreakerState::Open => merged.states.open += 1,
                BreakerState::HalfOpen => merged.states.half_open += 1,
                BreakerState::ForcedOpen => merged.states.forced_open += 1,
                BreakerState::ForcedClosed => merged.states.forced_closed += 1,
            }
        }
        if admitted_rate > 0.0 {
            merged.window = Duration::from_secs_f64(merged.counts.calls() as f64 / admitted_rate);
        }
        merged.latency =
            MergedLatency::of(readings.iter().filter_map(|reading| reading.timing.as_ref()));
        merged
    }

    /// The breakers that refuse calls.
    pub(crate) fn open(&self) -> u32 {
        self.states.open + self.states.half_open + self.states.forced_open
    }

    /// Zero if no latency is known.
    pub(crate) fn mean_ms(&self) -> f64 {
        self.latency.as_ref().map_or(0.0, |latency| latency.mean_ms)
    }

    /// Zero if it is not known.
    pub(crate) fn percentile_ms(&self, percent: f64) -> f32 {
        self.latency.as_ref().and_then(|latency| latency.at(percent)).map_or(0.0, |it| it.value)
    }

    pub(crate) fn figures(&self) -> Figures {
        Figures {
            counts: Some(self.counts),
            rate: self.rate,
            error_percent: error_percent(&self.counts),
            latency: self.latency.as_ref().map(MergedLatency::summary),
            in_flight: self.in_flight,
            states: Some(self.states),
            instances: self.readings,
            ..Default::default()
        }
    }
}
