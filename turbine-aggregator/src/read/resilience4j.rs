//! Resilience4j's breakers, from the series that Micrometer publishes for them.

use muster_proto::turbine::{BreakerState, Counts};

use super::{prometheus::Sample, timer::Timer};
use crate::reading::{Group, is_name};

pub(super) const PREFIX: &str = "resilience4j_circuitbreaker_";
pub(super) const TIMER: &str = "calls_seconds";
pub(super) const OTHER_SERIES: [&str; 4] =
    ["state", "calls_total", "not_permitted_calls", "not_permitted_calls_total"];

/// The breaker that a sample is the first of.
pub(super) fn breaker(sample: &Sample<'_>) -> Timer {
    let group = sample.label("group").filter(|group| is_name(group)).unwrap_or_default();
    // It is a breaker even if the application filters out the gauge of its state.
    Timer::new(Group::Label(group.into()), BreakerState::Closed)
}

/// `series` is the sample's name without the [`PREFIX`]. `None` if it is malformed.
pub(super) fn add(breaker: &mut Timer, series: &str, sample: &Sample<'_>) -> Option<()> {
    let kind = sample.label("kind");
    if let Some(suffix) = series.strip_prefix(TIMER) {
        return breaker.add(suffix, sample, |counts: &mut Counts| match kind? {
            "successful" => Some(&mut counts.success),
            "failed" => Some(&mut counts.failure),
            "ignored" => Some(&mut counts.ignored),
            _ => None,
        });
    }
    match (series, kind) {
        ("not_permitted_calls_total", _) | ("calls_total", Some("not_permitted")) => {
            sample.add_to(&mut breaker.counts.short_circuited);
        }
        ("state", _) if sample.value == 1.0 => {
            breaker.state = match sample.label("state")? {
                "open" => BreakerState::Open,
                "half_open" => BreakerState::HalfOpen,
                "forced_open" => BreakerState::ForcedOpen,
                "disabled" | "metrics_only" => BreakerState::ForcedClosed,
                _ => BreakerState::Closed,
            };
        }
        _ => {}
    }
    Some(())
}
