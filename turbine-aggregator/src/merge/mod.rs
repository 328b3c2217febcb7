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

use crate::reading::{Reading, Share};

#[derive(Clone, Debug, Default)]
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
            merged.rate += counts.total().calls as f64 / window.as_secs_f64();
            merged.counts = merged.counts.plus(counts);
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
        merged.fit_window(admitted_rate);
        merged.latency =
            MergedLatency::of(readings.iter().filter_map(|reading| reading.timing.as_ref()));
        merged
    }

    /// A share of each of several commands of the same instances, with only the mean of their latency.
    pub(crate) fn sum<'a>(parts: impl Iterator<Item = (&'a Self, Share)> + Clone) -> Self {
        let (mut sum, mut admitted_rate) = (Self::default(), 0.0);
        for (part, share) in parts.clone() {
            let States { closed, open, half_open, forced_open, forced_closed } = &mut sum.states;
            *closed += part.states.closed;
            *open += part.states.open;
            *half_open += part.states.half_open;
            *forced_open += part.states.forced_open;
            *forced_closed += part.states.forced_closed;
            sum.readings = sum.readings.max(part.readings);
            if share != Share::State || sum.window.is_zero() {
                sum.window = sum.window.max(part.window);
            }
            match share {
                Share::All => {
                    sum.counts = sum.counts.plus(&part.counts);
                    sum.rate += part.rate;
                    sum.in_flight += part.in_flight;
                    admitted_rate += part.admitted_rate();
                }
                Share::Refusals => {
                    sum.counts.short_circuited += part.counts.short_circuited;
                    sum.rate += (part.rate - part.admitted_rate()).max(0.0);
                }
                Share::State => {}
            }
        }
        sum.fit_window(admitted_rate);
        let timed = parts.filter(|(_, share)| *share == Share::All);
        sum.latency = MergedLatency::sum(timed.filter_map(|(part, _)| part.latency.as_ref()));
        sum
    }

    fn fit_window(&mut self, admitted_rate: f64) {
        if admitted_rate > 0.0 {
            self.window = Duration::from_secs_f64(self.counts.calls() as f64 / admitted_rate);
        }
    }

    /// Calls a second, without the short-circuited.
    pub(crate) fn admitted_rate(&self) -> f64 {
        match self.counts.calls() {
            0 => 0.0,
            calls => calls as f64 / self.window.as_secs_f64(),
        }
    }

    /// Refused calls count as failed, since to their callers they are.
    pub(crate) fn error_percent(&self) -> f64 {
        self.counts.total().error_percent()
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
            error_percent: self.error_percent(),
            latency: self.latency.as_ref().map(MergedLatency::summary),
            in_flight: self.in_flight,
            states: Some(self.states),
            instances: self.readings,
            window_ms: (self.window.as_secs_f64() * 1e3).round() as u32,
            ..Default::default()
        }
    }
}
