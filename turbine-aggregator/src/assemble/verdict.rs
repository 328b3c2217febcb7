//! Decides whether so many calls fail that it is a problem.

use std::time::{Duration, SystemTime};

use muster_proto::{intervals::WINDOW, turbine::Point};

use crate::{merge::Merged, snapshot::Failing, step::STEP};

/// Calls are failing once at least this many have failed, and at least this percentage.
const BEGINS: (f64, f64) = (10.0, 10.0);
/// They go on failing until either falls under this, so that a rate near the limit is one problem.
const ENDS: (f64, f64) = (5.0, 5.0);
/// With fewer calls than this in the window, earlier ones count too, from up to [`MAX_STEPS`] of history.
const ENOUGH_CALLS: f64 = 20.0;
pub(super) const MAX_STEPS: usize = 60;

/// `past` gives the fine points of the same calls, newest first.
pub(super) fn failing(
    merged: &Merged,
    past: impl FnOnce() -> Vec<Point>,
    earlier: Option<Failing>,
    now: SystemTime,
) -> Option<Failing> {
    let total = merged.counts.total();
    if total.failures == 0 && earlier.is_none() {
        return None;
    }
    // A breaker's own window may be minutes long, and would show a failure late and for too long.
    let (mut calls, mut failures, mut covered) = match merged.window < 2 * WINDOW {
        true => (total.calls as f64, total.failures as f64, merged.window),
        false => (0.0, 0.0, Duration::ZERO),
    };
    if calls < ENOUGH_CALLS {
        for point in past().into_iter().skip(covered.div_duration_f64(STEP).ceil() as usize) {
            let more = f64::from(point.rate) * STEP.as_secs_f64();
            calls += more;
            failures += more * f64::from(point.error_percent) / 100.0;
            covered += STEP;
            if calls >= ENOUGH_CALLS && covered >= WINDOW {
                break;
            }
        }
    }
    let percent = failures * 100.0 / calls.max(1.0);
    let (least_failures, least_percent) = if earlier.is_some() { ENDS } else { BEGINS };
    (failures.round() >= least_failures && percent >= least_percent).then(|| {
        let said = earlier.map(|it| it.percent).filter(|it| (f64::from(*it) - percent).abs() < 5.0);
        Failing {
            since: earlier.map_or(now, |it| it.since),
            percent: said.unwrap_or((percent / 5.0).round() as u32 * 5),
        }
    })
}

#[cfg(test)]
mod tests {
    use muster_proto::turbine::Counts;

    use super::*;

    fn window(success: u64, failure: u64) -> Merged {
        let counts = Counts { success, failure, ..Counts::default() };
        Merged { counts, window: WINDOW, ..Merged::default() }
    }

    fn percent(merged: &Merged, past: &[Point], earlier: Option<u32>) -> Option<u32> {
        let since = SystemTime::UNIX_EPOCH;
        let earlier = earlier.map(|percent| Failing { since, percent });
        let found = failing(merged, || past.to_vec(), earlier, SystemTime::now())?;
        assert_eq!(found.since == since, earlier.is_some());
        Some(found.percent)
    }

    #[test]
    fn a_few_errors_are_no_problem_and_one_near_the_limit_does_not_flap() {
        assert_eq!(percent(&window(0, 9), &[], None), None);
        assert_eq!(percent(&window(910, 90), &[], None), None);
        assert_eq!(percent(&window(180, 20), &[], None), Some(10));
        assert_eq!(percent(&window(186, 14), &[], Some(10)), Some(10));
        assert_eq!(percent(&window(106, 94), &[], Some(10)), Some(45));
        assert_eq!(percent(&window(191, 9), &[], Some(45)), None);
    }

    #[test]
    fn rare_calls_are_judged_over_two_minutes_and_a_long_window_over_its_end() {
        let point = |rate, error_percent| Point { rate, error_percent, ..Point::default() };
        assert_eq!(percent(&window(0, 2), &[point(0.1, 100.0); MAX_STEPS], None), Some(100));
        assert_eq!(percent(&window(0, 2), &[point(0.1, 0.0); MAX_STEPS], None), None);
        let long = Merged { window: 60 * WINDOW, ..window(12_000, 80) };
        let past = [[point(20.0, 100.0); 2].as_slice(), &[point(20.0, 0.0); 58]].concat();
        assert_eq!(percent(&long, &past, None), Some(40));
    }

    #[test]
    fn one_percent_of_errors_raises_nothing_in_a_day_at_any_rate() {
        let mut rng = fastrand::Rng::with_seed(19);
        for calls in [20, 50, 100, 200] {
            for _ in 0..8_640 {
                let failures = (0..calls).filter(|_| rng.u8(..100) == 0).count() as u64;
                assert_eq!(percent(&window(calls - failures, failures), &[], None), None);
            }
        }
    }
}
