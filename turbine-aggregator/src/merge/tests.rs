use muster_proto::hystrix::PERCENTILES;

use super::*;
use crate::reading::{Shape, Timing};

fn counted(success: u64, failure: u64, seconds: u64) -> Reading {
    let counts = Counts { success, failure, ..Counts::default() };
    Reading { counts, window: Duration::from_secs(seconds), ..Reading::default() }
}

fn timed(calls: usize, mean_ms: f64, shape: Shape) -> Reading {
    Reading {
        timing: Some(Timing {
            calls: calls as f64,
            mean_ms,
            shape,
            window: Duration::from_secs(10),
        }),
        ..counted(0, 0, 10)
    }
}

fn percentile(sorted: &[u32], percent: f64) -> u32 {
    sorted[((sorted.len() as f64 * percent / 100.0).ceil() as usize).max(1) - 1]
}

#[test]
fn the_error_percentage_weighs_each_host_by_its_calls() {
    let figures = Merged::of(&[&counted(990, 0, 10), &counted(0, 10, 10)]).figures();
    assert_eq!((figures.error_percent, figures.rate), (1.0, 100.0));
}

#[test]
fn calls_that_an_open_breaker_refuses_count_as_failed() {
    let mut open = counted(0, 1, 10);
    open.counts.short_circuited = 99;
    assert_eq!(Merged::of(&[&open]).error_percent(), 100.0);
    assert_eq!(Merged::of(&[&open, &counted(100, 0, 10)]).error_percent(), 50.0);
}

#[test]
fn a_minute_of_latencies_weighs_no_more_than_ten_seconds_at_the_same_rate() {
    let mut minute = timed(600, 30.0, Shape::Unknown);
    minute.timing.as_mut().unwrap().window = Duration::from_secs(60);
    let latency = Merged::of(&[&minute, &timed(100, 10.0, Shape::Unknown)]).figures().latency;
    assert_eq!(latency.map(|it| (it.mean_ms, it.window_ms)), Some((20.0, 60_000)));
}

#[test]
fn hosts_with_different_windows_give_the_sum_of_their_rates() {
    let merged = Merged::of(&[&counted(100, 0, 10), &counted(600, 0, 60)]);
    assert_eq!((merged.rate, merged.window), (20.0, Duration::from_secs(35)));
}

#[test]
fn a_host_without_percentiles_counts_in_the_mean_alone() {
    let unknown = timed(300, 20.0, Shape::Unknown);
    assert!(Merged::of(&[&unknown]).latency.unwrap().percentiles.is_none());
    let known = timed(100, 4.0, Shape::Histogram([(4_000, 100)].into()));
    let latency = Merged::of(&[&unknown, &known, &counted(0, 0, 10)]).latency.unwrap();
    assert_eq!((latency.mean_ms, latency.at(50.0).unwrap().value), (16.0, 4.0));
}

/// Fleets of histograms alone, and fleets in which some hosts tell only their percentiles.
#[test]
fn the_true_percentile_is_always_within_the_range() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut everything, mut readings) = (Vec::new(), Vec::new());
        let only_histograms = seed % 2 == 0;
        for _ in 0..rng.usize(1..6) {
            let slowest = 1 << rng.u32(8..24);
            let mut times: Vec<_> = (0..rng.usize(1..300)).map(|_| rng.u32(1..slowest)).collect();
            times.sort_unstable();
            let shape = match only_histograms || rng.bool() {
                true => Shape::Histogram(times.iter().map(|time| (*time, 1)).collect()),
                false => Shape::Percentiles(PERCENTILES.map(|at| percentile(&times, at))),
            };
            readings.push(timed(times.len(), 0.0, shape));
            everything.extend(times);
        }
        everything.sort_unstable();
        let latency = Merged::of(&readings.iter().collect::<Vec<_>>()).latency.unwrap();
        for percent in PERCENTILES {
            let truth = percentile(&everything, percent) as f32 / 1e3;
            let found = latency.at(percent).unwrap();
            let context = format!("seed {seed}, p{percent} is {truth}: {found:?}");
            assert!(found.low <= truth * 1.032 && truth <= found.high * 1.001, "{context}");
            assert!((found.low..=found.high).contains(&found.value), "{context}");
            assert!(!only_histograms || found.low == found.high, "{context}");
        }
    }
}
