//! One breaker's or meter's calls, as one aggregator is told of them.

use std::time::Duration;

use muster_proto::{
    intervals::{Cumulative, Rolling},
    turbine::CommandReport,
};
use tokio::time::Instant;

/// What a breaker or a meter says now.
pub(super) struct Sample {
    /// When it began to count.
    pub(super) since: Instant,
    pub(super) total: Cumulative,
    pub(super) window: Duration,
    /// Its report, but for the counts and times.
    pub(super) report: CommandReport,
}

/// Turns successive samples into reports.
#[derive(Default)]
pub(super) struct Calls {
    last: Option<Last>,
    rolling: Rolling,
    /// The stream's last report, if its window was idle.
    pub(super) idle_report: Option<CommandReport>,
}

struct Last {
    since: Instant,
    sampled: Instant,
    total: Cumulative,
}

impl Calls {
    /// `None` if the aggregator already knows that there are no calls.
    pub(super) fn report(&mut self, sample: Sample, now: Instant) -> Option<CommandReport> {
        let Sample { since, total, window, report } = sample;
        let interval = match self.last.take().filter(|last| last.since == since) {
            Some(last) => total.since(&last.total, now - last.sampled),
            None if now - since <= window => {
                self.rolling = Rolling::idle();
                total.since(&Cumulative::default(), now - since)
            }
            // Nothing says when the calls so far were made.
            None => None,
        };
        self.last = Some(Last { since, sampled: now, total });
        if let Some(interval) = &interval {
            self.rolling.push(interval.clone(), window);
        }
        let sum = self.rolling.sum();
        let is_idle = sum.is_idle();
        let report = CommandReport {
            counts: sum.counts,
            window_ms: sum.length_ms,
            latency: sum.latency,
            ..report
        };
        if self.idle_report.as_ref() == Some(&report) {
            return None;
        }
        self.idle_report = is_idle.then(|| report.clone());
        Some(CommandReport { interval: Some(interval.unwrap_or_default()), ..report })
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::{intervals::WINDOW, turbine::Counts};

    use super::*;

    const PERIOD: Duration = Duration::from_millis(500);

    /// The successes in the window, its length, and the successes in the interval.
    fn report(calls: &mut Calls, since: Instant, periods: u32, success: u64) -> Option<[u64; 3]> {
        let counts = Counts { success, ..Counts::default() };
        let total = Cumulative { counts, ..Cumulative::default() };
        let sample = Sample { since, total, window: WINDOW, report: CommandReport::default() };
        let report = calls.report(sample, since + PERIOD * periods)?;
        let successes = |counts: Option<Counts>| counts.unwrap_or_default().success;
        let interval = report.interval.unwrap();
        Some([successes(report.counts), report.window_ms.into(), successes(interval.counts)])
    }

    #[test]
    fn twenty_calls_a_second_read_as_twenty_and_an_idle_window_is_sent_once() {
        let (mut calls, since) = (Calls::default(), Instant::now());
        for periods in 1..=100 {
            let window = 10 * u64::from(periods.min(20));
            let sent = report(&mut calls, since, periods, 10 * u64::from(periods));
            assert_eq!(sent, Some([window, 10_000, 10]));
        }
        let afterwards = (101..200).filter_map(|periods| report(&mut calls, since, periods, 1_000));
        let afterwards: Vec<_> = afterwards.collect();
        assert_eq!((afterwards.len(), afterwards[19]), (20, [0, 10_000, 0]));
    }

    #[test]
    fn an_aggregator_that_comes_late_is_not_told_of_old_calls() {
        let (mut calls, since) = (Calls::default(), Instant::now());
        assert_eq!(report(&mut calls, since, 7_200, 90_000), Some([0, 10_000, 0]));
        assert_eq!(report(&mut calls, since, 7_201, 90_010), Some([10, 500, 10]));
    }
}
