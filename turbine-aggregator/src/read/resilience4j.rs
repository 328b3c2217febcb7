//! Resilience4j's breakers, from the counters that Micrometer publishes.
//!
//! The counters only rise, so a window is their value now less their value at the window's start.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use muster_proto::{
    histogram::BUCKETS,
    turbine::{BreakerState, Counts, Problem, ProblemKind},
};
use tokio::time::Instant;

use super::prometheus::Sample;
use crate::{
    reading::{
        Batch, Group, LATENCY_WINDOW, MAX_COMMANDS, Reading, Shape, Timing, capped, is_name,
        problem, zip_counts,
    },
    sources::too_many_commands,
};

const PREFIX: &str = "resilience4j_circuitbreaker_";
const WINDOW: Duration = Duration::from_secs(10);

/// Asks Spring Boot for these series alone. Older Prometheus clients match the names of samples and newer ones those of
/// families, so both are here.
pub(super) fn only_breakers(path: &str) -> String {
    let names = [
        "state",
        "calls_total",
        "calls_seconds",
        "calls_seconds_bucket",
        "calls_seconds_count",
        "calls_seconds_sum",
        "calls_seconds_max",
        "not_permitted_calls",
        "not_permitted_calls_total",
    ];
    let joint = if path.contains('?') { '&' } else { '?' };
    format!("{path}{joint}includedNames={}", names.map(|name| format!("{PREFIX}{name}")).join(","))
}

/// What one page says.
#[derive(Debug, Default)]
pub(super) struct Page {
    breakers: HashMap<String, Totals>,
    problem: Option<Problem>,
}

#[derive(Debug, Default)]
struct Totals {
    group: String,
    state: BreakerState,
    counts: Counts,
    seconds: f64,
    /// The longest call of the last minutes.
    longest: u32,
    /// The calls that took at most so many microseconds.
    at_most: BTreeMap<u32, u64>,
}

impl Page {
    pub(super) fn has_content(&self) -> bool {
        !self.breakers.is_empty() || self.problem.is_some()
    }

    pub(super) fn read_line(&mut self, line: &[u8]) {
        let Some(line) = line.strip_prefix(PREFIX.as_bytes()) else { return };
        let sample = std::str::from_utf8(line).ok().and_then(Sample::parse);
        if sample.and_then(|sample| self.add(&sample)).is_none() {
            let message = "a line of its Resilience4j metrics cannot be read, and is left out";
            self.problem = Some(problem(ProblemKind::Malformed, message));
        }
    }

    fn add(&mut self, sample: &Sample<'_>) -> Option<()> {
        let name = sample.label("name").filter(|name| is_name(name))?;
        if !self.breakers.contains_key(name) {
            if self.breakers.len() >= MAX_COMMANDS {
                self.problem = Some(too_many_commands());
                return Some(());
            }
            let group = sample.label("group").filter(|it| is_name(it)).unwrap_or_default().into();
            // It is a breaker even if the application filters out the gauge of its state.
            let totals = Totals { group, state: BreakerState::Closed, ..Totals::default() };
            self.breakers.insert(name.to_owned(), totals);
        }
        let totals = self.breakers.get_mut(name)?;
        let add = |sum: &mut u64| *sum = sum.saturating_add(sample.value as u64);
        let micros = |seconds: f64| (seconds * 1e6).round() as u32;
        match (sample.name, sample.label("kind")) {
            ("calls_seconds_count", Some("successful")) => add(&mut totals.counts.success),
            ("calls_seconds_count", Some("failed")) => add(&mut totals.counts.failure),
            ("calls_seconds_count", Some("ignored")) => add(&mut totals.counts.ignored),
            ("not_permitted_calls_total", _) | ("calls_total", Some("not_permitted")) => {
                add(&mut totals.counts.short_circuited);
            }
            ("calls_seconds_sum", _) if sample.value.is_finite() => totals.seconds += sample.value,
            ("calls_seconds_max", _) => totals.longest = totals.longest.max(micros(sample.value)),
            ("calls_seconds_bucket", _) if totals.at_most.len() < BUCKETS => {
                add(totals.at_most.entry(micros(sample.label("le")?.parse().ok()?)).or_default());
            }
            ("state", _) if sample.value == 1.0 => {
                totals.state = match sample.label("state")? {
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
}

/// Turns one application's successive pages into rolling windows.
#[derive(Debug, Default)]
pub(super) struct Windows {
    breakers: HashMap<String, (Series<Counts>, Series<Times>)>,
    last_page: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
struct Times {
    calls: u64,
    seconds: f64,
    /// The upper bound and count of each bucket that is not empty.
    buckets: Box<[(u32, u64)]>,
}

impl Windows {
    /// About how much memory they take.
    pub(super) fn bytes(&self) -> usize {
        let breakers = self.breakers.iter().map(|(name, (counts, times))| {
            let buckets = times.0.iter().map(|(_, times)| size_of_val(&*times.buckets));
            name.len() + counts.bytes() + times.bytes() + buckets.sum::<usize>()
        });
        breakers.sum()
    }

    pub(super) fn batch(&mut self, page: Page, now: Instant) -> Batch {
        let mut batch = Batch { problem: page.problem, ..Batch::default() };
        let mut earlier = std::mem::take(&mut self.breakers);
        for (name, totals) in page.breakers {
            let times = totals.times();
            // Lower counters mean that the application has restarted.
            let known =
                earlier.remove(&name).filter(|(_, past)| past.newest().calls <= times.calls);
            let (mut counts_then, mut times_then) = known.unwrap_or_else(|| match self.last_page {
                Some(at) => (Series::new(at, Counts::default()), Series::new(at, Times::default())),
                // The first page's calls were made at unknown times.
                None => (Series::new(now, totals.counts), Series::new(now, times.clone())),
            });
            let (since, start) = counts_then.advance(now, WINDOW, &totals.counts);
            let reading = Reading {
                state: totals.state,
                counts: capped(&zip_counts(&totals.counts, start, u64::saturating_sub)),
                // In hundredths of a second, as the moment of a page is known no better.
                window: Duration::from_millis((now - since).as_millis().max(10) as u64 / 10 * 10),
                timing: times
                    .since(times_then.advance(now, LATENCY_WINDOW, &times).1, totals.longest),
                group: Group::Label(totals.group),
                ..Reading::default()
            };
            batch.commands.push((name.clone(), reading));
            self.breakers.insert(name, (counts_then, times_then));
        }
        self.last_page = Some(now);
        batch
    }
}

impl Totals {
    fn times(&self) -> Times {
        let mut below = 0;
        let buckets = self.at_most.iter().map(|(&bound, &calls)| {
            (bound, calls.saturating_sub(std::mem::replace(&mut below, calls)))
        });
        let Counts { success, failure, ignored, .. } = self.counts;
        Times {
            calls: success.saturating_add(failure).saturating_add(ignored),
            seconds: self.seconds,
            buckets: buckets.filter(|(_, calls)| *calls > 0).collect(),
        }
    }
}

impl Times {
    /// A call counts at its bucket's upper bound, or at `longest` if that is less.
    fn since(&self, start: &Self, longest: u32) -> Option<Timing> {
        let calls = self.calls.checked_sub(start.calls).filter(|calls| *calls > 0)? as f64;
        let gained = self.buckets.iter().filter_map(|&(bound, calls)| {
            let before = start.buckets.binary_search_by_key(&bound, |(bound, _)| *bound);
            let gained = calls.saturating_sub(before.map_or(0, |index| start.buckets[index].1));
            let micros = if longest > 0 { bound.min(longest) } else { bound };
            (gained > 0).then(|| (micros, gained.try_into().unwrap_or(u32::MAX)))
        });
        let buckets: Box<[_]> = gained.collect();
        let mean_ms = (self.seconds - start.seconds).max(0.0) * 1e3 / calls;
        Some(Timing {
            calls,
            // No longer than a bucket can be, or one absurd sum would make the whole fleet's mean infinite.
            mean_ms: mean_ms.min(f64::from(u32::MAX) / 1e3),
            shape: if buckets.is_empty() { Shape::Unknown } else { Shape::Histogram(buckets) },
        })
    }
}

/// Earlier values, oldest first, a tenth of a window apart. Never empty.
#[derive(Debug)]
struct Series<T>(VecDeque<(Instant, T)>);

impl<T: Clone> Series<T> {
    fn new(at: Instant, value: T) -> Self {
        Self([(at, value)].into())
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(Instant, T)>()
    }

    fn newest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    /// Notes `value`, and returns the newest value that is a whole window old, or else the oldest.
    fn advance(&mut self, now: Instant, window: Duration, value: &T) -> (Instant, &T) {
        if self.0.back().is_some_and(|(at, _)| now - *at >= window / 10) {
            self.0.push_back((now, value.clone()));
        }
        while self.0.get(1).is_some_and(|(at, _)| now - *at >= window) {
            self.0.pop_front();
        }
        (self.0[0].0, &self.0[0].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `fast` calls of 10 ms and `slow` ones of 1 s.
    fn page(fast: u64, slow: u64) -> Page {
        let (all, seconds) = (fast + slow, fast as f64 / 100.0 + slow as f64);
        let mut page = Page::default();
        for (series, label, value) in [
            ("calls_seconds_count", "", all as f64),
            ("calls_seconds_sum", "", seconds),
            ("calls_seconds_bucket", r#"le="0.01""#, fast as f64),
            ("calls_seconds_bucket", r#"le="+Inf""#, all as f64),
            ("calls_seconds_max", "", 1.0),
            ("state", r#"state="half_open""#, 1.0),
            ("state", r#"state="open""#, 0.0),
        ] {
            let line =
                format!(r#"{PREFIX}{series}{{kind="successful",name="pay",{label}}} {value}"#);
            page.read_line(line.as_bytes());
        }
        page
    }

    fn read(windows: &mut Windows, page: Page, at: Instant) -> Reading {
        windows.batch(page, at).commands.remove(0).1
    }

    #[test]
    fn counts_only_what_the_counters_gained_within_the_window() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        assert_eq!(read(&mut windows, page(5_000, 7), at(0)).counts.success, 0);
        for second in 1..30 {
            read(&mut windows, page(5_000 + 10 * second, 7), at(second));
        }
        let reading = read(&mut windows, page(5_300, 8), at(30));
        assert_eq!((reading.counts.success, reading.window), (101, WINDOW));
        assert_eq!(reading.state, BreakerState::HalfOpen);
        let buckets = [(10_000, 300), (1_000_000, 1)];
        assert_eq!(reading.timing.unwrap().shape, Shape::Histogram(buckets.into()));
    }

    #[test]
    fn a_breaker_whose_state_is_not_on_the_page_counts_as_closed() {
        let mut page = Page::default();
        page.read_line(format!(r#"{PREFIX}calls_seconds_sum{{name="pay"}} 1"#).as_bytes());
        assert_eq!(read(&mut Windows::default(), page, Instant::now()).state, BreakerState::Closed);
    }

    #[test]
    fn an_absurd_sum_gives_a_finite_mean() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        windows.batch(Page::default(), start);
        let mut page = page(1, 0);
        page.read_line(format!(r#"{PREFIX}calls_seconds_sum{{name="pay"}} 1e308"#).as_bytes());
        let timing = read(&mut windows, page, start + WINDOW).timing.unwrap();
        assert_eq!(timing.mean_ms, 4_294_967.295);
    }

    #[test]
    fn a_new_breaker_and_a_restarted_one_count_from_zero() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        windows.batch(Page::default(), start);
        assert_eq!(read(&mut windows, page(40, 0), start + WINDOW).counts.success, 40);
        assert_eq!(read(&mut windows, page(3, 0), start + 2 * WINDOW).counts.success, 3);
    }
}
