//! An application's Prometheus page: its Resilience4j breakers, the HTTP calls that it makes, and those that it serves.
//!
//! The counters only rise, so the calls between two pages are the difference of their values.

use std::collections::HashMap;

use muster_proto::{
    intervals::{Cumulative, Rolling, WINDOW},
    turbine::{BreakerState, Problem, ProblemKind},
};
use tokio::time::Instant;

use super::{
    prometheus::Sample,
    requests, resilience4j,
    timer::{SUFFIXES, Timer},
};
use crate::{
    reading::{Batch, Group, MAX_COMMANDS, Reading, is_name, problem},
    sources::too_many_commands,
};

/// Asks Spring Boot for only the series that are read.
pub(super) fn selecting(path: &str) -> String {
    let of_breakers = |name: &str| format!("{}{name}", resilience4j::PREFIX);
    let timers = [&of_breakers(resilience4j::TIMER), requests::CLIENT, requests::SERVER];
    let timers = timers.into_iter().flat_map(|timer| SUFFIXES.map(|it| format!("{timer}{it}")));
    let names: Vec<_> =
        resilience4j::OTHER_SERIES.map(of_breakers).into_iter().chain(timers).collect();
    let joint = if path.contains('?') { '&' } else { '?' };
    format!("{path}{joint}includedNames={}", names.join(","))
}

/// What one page says.
#[derive(Debug, Default)]
pub(super) struct Page {
    /// Where the application serves it.
    path: String,
    commands: HashMap<String, Timer>,
    served: Option<Timer>,
    problem: Option<Problem>,
}

impl Page {
    pub(super) fn at(path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    pub(super) fn has_content(&self) -> bool {
        !self.commands.is_empty() || self.served.is_some() || self.problem.is_some()
    }

    pub(super) fn has_breakers(&self) -> bool {
        self.commands.values().any(|command| command.state != BreakerState::Unspecified)
    }

    pub(super) fn read_line(&mut self, line: &[u8]) {
        let mut families = [resilience4j::PREFIX, requests::CLIENT, requests::SERVER].into_iter();
        let Some(family) = families.find(|it| line.starts_with(it.as_bytes())) else { return };
        let sample = std::str::from_utf8(&line[family.len()..]).ok().and_then(Sample::parse);
        if sample.and_then(|sample| self.add(family, &sample)).is_none() {
            let message = format!(
                "a line of its {} metrics cannot be read, and is left out",
                family.trim_end_matches('_')
            );
            self.problem = Some(problem(ProblemKind::Malformed, message));
        }
    }

    /// The sample's name is what follows that of its `family`.
    fn add(&mut self, family: &str, sample: &Sample<'_>) -> Option<()> {
        let timer = match family {
            requests::SERVER => {
                let served = self.served.get_or_insert_default();
                (!requests::is_management(sample, &self.path)).then_some(served)
            }
            requests::CLIENT => {
                let client = requests::client(sample);
                let name = Some(format!("http {client}")).filter(|name| is_name(name))?;
                self.command(&name, || {
                    Timer::new(Group::Client(client.into()), BreakerState::Unspecified)
                })
            }
            _ => {
                let name = sample.label("name").filter(|name| is_name(name))?;
                let breaker = self.command(name, || resilience4j::breaker(sample));
                return breaker.map_or(Some(()), |it| resilience4j::add(it, sample.name, sample));
            }
        };
        timer.map_or(Some(()), |it| {
            it.add(sample.name, sample, |it| Some(requests::outcome(sample, it)))
        })
    }

    /// `None` if there are too many.
    fn command(&mut self, name: &str, new: impl FnOnce() -> Timer) -> Option<&mut Timer> {
        if !self.commands.contains_key(name) {
            if self.commands.len() >= MAX_COMMANDS {
                self.problem = Some(too_many_commands());
                return None;
            }
            self.commands.insert(name.to_owned(), new());
        }
        self.commands.get_mut(name)
    }
}

/// Turns one application's successive pages into intervals and rolling windows.
#[derive(Debug, Default)]
pub(super) struct Windows {
    commands: HashMap<String, Window>,
    served: Option<Window>,
    last_page: Option<Instant>,
}

#[derive(Debug)]
struct Window {
    total: Cumulative,
    rolling: Rolling,
}

impl Windows {
    /// About how much memory they take.
    pub(super) fn bytes(&self) -> usize {
        let names: usize = self.commands.keys().map(String::len).sum();
        let windows = self.commands.values().chain(&self.served);
        let each = |it: &Window| {
            size_of::<Window>() + size_of_val(&*it.total.buckets) + it.rolling.bytes()
        };
        names + windows.map(each).sum::<usize>()
    }

    pub(super) fn batch(&mut self, page: Page, now: Instant) -> Batch {
        let mut batch = Batch { problem: page.problem, ..Batch::default() };
        let elapsed = self.last_page.replace(now).map(|last| now - last);
        let advance = |timer: Timer, earlier: Option<Window>| {
            // The first page's calls were made at unknown times. A series that is new on a later page had none before.
            let new = || if elapsed.is_some() { Rolling::idle() } else { Rolling::default() };
            let (before, mut rolling) =
                earlier.map_or_else(|| (Cumulative::default(), new()), |it| (it.total, it.rolling));
            let total = timer.total();
            let mut interval = elapsed.and_then(|elapsed| total.since(&before, elapsed));
            if let Some(interval) = &mut interval {
                // A call counts at its bucket's upper bound, or as the longest if that is less.
                let bounds = interval.latency.iter_mut().flat_map(|latency| &mut latency.micros);
                bounds.filter(|_| timer.longest > 0).for_each(|it| *it = timer.longest.min(*it));
                rolling.push(interval.clone(), WINDOW);
            }
            let reading = Reading::of(rolling.sum(), interval.unwrap_or_default());
            (
                Reading { group: timer.group, state: timer.state, ..reading },
                Window { total, rolling },
            )
        };
        let mut earlier = std::mem::take(&mut self.commands);
        for (name, timer) in page.commands {
            let (reading, window) = advance(timer, earlier.remove(&name));
            batch.commands.push((name.clone(), reading));
            self.commands.insert(name, window);
        }
        (batch.served, self.served) = page.served.map(|it| advance(it, self.served.take())).unzip();
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use muster_proto::turbine::Total;

    use super::{resilience4j::PREFIX, *};
    use crate::reading::Shape;

    fn page_of(text: &str) -> Page {
        let mut page = Page::at("/manage/prometheus");
        text.lines().for_each(|line| page.read_line(line.trim().as_bytes()));
        page
    }

    /// `fast` calls of 10 ms and `slow` ones of 1 s.
    fn page(fast: u64, slow: u64) -> Page {
        let (all, seconds) = (fast + slow, fast as f64 / 100.0 + slow as f64);
        let lines = [
            ("calls_seconds_count", "", all as f64),
            ("calls_seconds_sum", "", seconds),
            ("calls_seconds_bucket", r#"le="0.01""#, fast as f64),
            ("calls_seconds_bucket", r#"le="+Inf""#, all as f64),
            ("calls_seconds_max", "", 1.0),
            ("state", r#"state="half_open""#, 1.0),
            ("state", r#"state="open""#, 0.0),
        ];
        let lines = lines.map(|(series, label, value)| {
            format!(r#"{PREFIX}{series}{{kind="successful",name="pay",{label}}} {value}"#)
        });
        page_of(&lines.join("\n"))
    }

    fn read(windows: &mut Windows, page: Page, at: Instant) -> Reading {
        windows.batch(page, at).commands.remove(0).1
    }

    /// What `page` says after an empty one.
    fn after_nothing(page: Page) -> Batch {
        let (mut windows, start) = (Windows::default(), Instant::now());
        windows.batch(Page::default(), start);
        windows.batch(page, start + WINDOW)
    }

    #[test]
    fn counts_and_times_only_what_the_counters_gained_within_the_window() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        assert_eq!(read(&mut windows, page(5_000, 7), at(0)).counts.success, 0);
        for second in 1..30 {
            read(&mut windows, page(5_000 + 10 * second, 7), at(second));
        }
        let reading = read(&mut windows, page(5_300, 8), at(30));
        assert_eq!((reading.counts.success, reading.window), (101, WINDOW));
        assert_eq!(
            (reading.state, reading.interval.unwrap().counts.success),
            (BreakerState::HalfOpen, 11)
        );
        let buckets = [(10_000, 100), (1_000_000, 1)];
        assert_eq!(reading.timing.unwrap().shape, Shape::Histogram(buckets.into()));
    }

    #[test]
    fn a_breaker_whose_state_is_not_on_the_page_counts_as_closed() {
        let page = page_of(&format!(r#"{PREFIX}calls_seconds_sum{{name="pay"}} 1"#));
        assert_eq!(after_nothing(page).commands[0].1.state, BreakerState::Closed);
    }

    #[test]
    fn an_absurd_sum_gives_a_finite_mean() {
        let mut page = page(1, 0);
        page.read_line(format!(r#"{PREFIX}calls_seconds_sum{{name="pay"}} 1e308"#).as_bytes());
        let timing = after_nothing(page).commands.remove(0).1.timing.unwrap();
        assert_eq!(timing.mean_ms, 4_294_967.295);
    }

    #[test]
    fn a_new_breaker_counts_from_zero_and_one_whose_counters_fall_from_there() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        windows.batch(Page::default(), start);
        assert_eq!(read(&mut windows, page(40, 0), start + WINDOW).counts.success, 40);
        read(&mut windows, page(30, 0), start + 2 * WINDOW);
        assert_eq!(read(&mut windows, page(33, 0), start + 3 * WINDOW).counts.success, 3);
    }

    #[test]
    fn reads_the_labels_of_each_generation_and_leaves_out_probes() {
        let batch = after_nothing(page_of(
            r#"http_client_requests_seconds_count{clientName="boot2",outcome="UNKNOWN",status="IO_ERROR",} 1.0
            http_client_requests_seconds_count{client_name="boot3",error="NotFound",status="404"} 2
            http_client_requests_seconds_count{client_name="boot3",error="x",status="CLIENT_ERROR"} 4
            http_client_requests_seconds_sum{client_name="boot3",error="x",status="CLIENT_ERROR"} 0.3
            http_client_requests_seconds{client_name="boot3",quantile="0.5"} 9
            http_client_requests_active_seconds_count{client_name="boot3",status="CLIENT_ERROR"} 9
            http_client_requests_seconds_count{clientName="a.FeignClient",http_status_code="503"} 3
            http_client_requests_seconds_count{http_status_code="200",spring_cloud_gateway_route_uri="lb://routed"} 5
            http_server_requests_seconds_count{status="500",uri="/orders"} 1
            http_server_requests_seconds_count{status="200",uri="/actuators"} 2
            http_server_requests_seconds_count{status="503",uri="/actuator/health/**"} 9
            http_server_requests_seconds_count{status="200",uri="/manage/health"} 9"#,
        ));
        let totals = batch.commands.iter().map(|(name, it)| {
            let Total { calls, failures } = it.counts.total();
            (&**name, (calls, failures, it.timing.as_ref().map(|timing| timing.mean_ms)))
        });
        let expected = [
            ("http boot2", (1, 1, None)),
            ("http boot3", (6, 4, Some(50.0))),
            ("http a.FeignClient", (3, 3, None)),
            ("http routed", (5, 0, None)),
        ];
        assert_eq!(totals.collect::<HashMap<_, _>>(), expected.into());
        assert_eq!(batch.served.unwrap().counts.total(), Total { calls: 3, failures: 1 });
        assert_eq!(batch.problem, None);
    }
}
