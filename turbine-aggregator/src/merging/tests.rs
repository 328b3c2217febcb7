//! The aggregator from its feeds to its history and problems, in paused time.

use std::collections::HashMap;

use muster_proto::{
    intervals::{Rolling, WINDOW},
    turbine::{BreakerState, Counts, Histogram, Interval, Point, Skipped, SourceKind},
};
use tokio::time::sleep;

use super::*;
use crate::{
    hub::Feed,
    quotas::Party,
    reading::{Batch, Group, Reading},
    sources::{Key, Origin},
};

const REPORT: Duration = Duration::from_millis(500);

struct Aggregator {
    hub: Arc<Hub>,
    journal: Journal,
}

/// An instance of `orders`, whose calls go to `payments`.
struct Instance {
    feed: Feed,
    period: Duration,
    windows: HashMap<&'static str, Rolling>,
}

impl Aggregator {
    async fn start() -> Self {
        let (hub, journal) = (Hub::new(Default::default()), Journal::default());
        hub.learn_service("payments".into());
        tokio::spawn(keep_merging(hub.clone(), journal.clone()));
        // So that reports fall between merges.
        sleep(Duration::from_millis(10)).await;
        Self { hub, journal }
    }

    fn instance(&self, id: &str, kind: SourceKind, period: Duration) -> Instance {
        let key = Key { service: "orders".into(), id: id.into() };
        self.hub.sources.lock().list(&key, "orders");
        let origin = Origin { key: &key, kind, process: None };
        let feed = self.hub.open(&origin, Party::Service("orders".into())).unwrap();
        Instance { feed, period, windows: HashMap::new() }
    }

    fn problems(&self) -> Vec<String> {
        self.journal.raised().into_iter().map(|problem| problem.key).collect()
    }

    fn link(&self) -> Line {
        self.hub.snapshot().services["orders"].links["payments"].clone()
    }

    fn points(&self) -> Vec<Point> {
        let link = Subject::Link("payments".into());
        self.hub.history.read().of("orders", &link, None).unwrap().points
    }
}

impl Instance {
    fn reading(&mut self, name: &'static str, counts: Counts, millis: u32) -> (String, Reading) {
        let ran = counts.calls() as u32;
        let sum_micros = u64::from(ran * millis) * 1000;
        let latency = Histogram { micros: vec![millis * 1000], counts: vec![ran], sum_micros };
        let length_ms = self.period.as_millis() as u32;
        let interval = Interval { length_ms, counts: Some(counts), latency: Some(latency) };
        let rolling = self.windows.entry(name).or_insert_with(Rolling::idle);
        rolling.push(interval.clone(), WINDOW);
        let group = Group::Callee("payments".into());
        (name.into(), Reading { group, ..Reading::of(rolling.sum(), interval) })
    }

    /// Sends a batch at the end of each of its periods.
    async fn send_for(&mut self, seconds: u32, batch: impl Fn(&mut Self) -> Batch) {
        for _ in 0..seconds * 1000 / self.period.as_millis() as u32 {
            sleep(self.period).await;
            let batch = batch(self);
            self.feed.send(batch).unwrap();
        }
    }

    /// `counts` are those of each period.
    async fn call_for(&mut self, seconds: u32, counts: Counts, millis: u32) {
        self.send_for(seconds, |it| commands([it.reading("pay", counts, millis)])).await;
    }
}

fn commands<const N: usize>(commands: [(String, Reading); N]) -> Batch {
    Batch { commands: commands.into(), ..Batch::default() }
}

fn calls(success: u64, failure: u64) -> Counts {
    Counts { success, failure, ..Counts::default() }
}

fn refused(short_circuited: u64) -> Counts {
    Counts { short_circuited, ..Counts::default() }
}

#[tokio::test(start_paused = true)]
async fn each_point_is_its_own_interval_at_any_pace_of_reports() {
    // The second is a poll, which takes a little longer than a step.
    for (period, each) in [(REPORT, 10), (Duration::from_millis(2_100), 42)] {
        let aggregator = Aggregator::start().await;
        let mut orders = aggregator.instance("a", SourceKind::Sdk, period);
        for millis in [20, 600, 20] {
            orders.call_for(42, calls(each, 0), millis).await;
            let last = *aggregator.points().last().unwrap();
            let live = aggregator.link().merged.percentile_ms(50.0);
            for shown in [last.mean_ms, last.p50_ms, last.p99_ms, live] {
                assert!((shown / millis as f32 - 1.0).abs() < 0.02, "{shown} for {millis}");
            }
        }
        let points = aggregator.points();
        assert!(points.iter().all(|point| (point.rate - 20.0).abs() < 0.01), "{points:?}");
        let slow = points.iter().filter(|point| point.p50_ms > 100.0).count();
        assert!((20..=22).contains(&slow), "{slow} points of 2 s for 42 s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_fails_half_its_calls_is_a_problem_within_three_seconds_until_it_recovers() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Sdk, REPORT);
    orders.call_for(20, calls(10, 0), 1).await;
    orders.call_for(1, calls(6, 4), 1).await;
    orders.call_for(20, calls(10, 0), 1).await;
    assert_eq!(aggregator.problems(), [""; 0], "a few errors are no problem");

    orders.call_for(3, calls(5, 5), 1).await;
    assert_eq!(aggregator.problems(), ["link_failing/orders/payments"]);
    let since = aggregator.link().failing.unwrap().since;
    orders.call_for(20, calls(5, 5), 1).await;
    let problem = aggregator.journal.raised().remove(0);
    assert_eq!(problem.cause, "About 50 % of the calls from orders to payments fail");
    assert_eq!((&*problem.service, &*problem.related_services[0]), ("payments", "orders"));
    assert_eq!(aggregator.link().failing.unwrap().since, since);

    orders.call_for(10, calls(10, 0), 1).await;
    assert_eq!(aggregator.problems(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_behind_an_open_breaker_is_one_stretch_of_failures() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Sdk, REPORT);
    orders.call_for(2, calls(0, 10), 1).await;
    let open = |orders: &mut Instance| {
        let (name, reading) = orders.reading("pay", refused(10), 1);
        commands([(name, Reading { state: BreakerState::Open, ..reading })])
    };
    orders.send_for(40, open).await;
    assert!(aggregator.points().iter().all(|point| point.error_percent > 99.9));
    assert_eq!(aggregator.link().figures().error_percent, 100.0);
    assert!(aggregator.link().open_since.is_some());
    assert_eq!(aggregator.problems(), ["link_failing/orders/payments", "breaker_open/orders/pay"]);
}

#[tokio::test(start_paused = true)]
async fn when_its_instances_die_a_link_keeps_its_last_figures_and_its_history_has_a_gap() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Sdk, REPORT);
    orders.call_for(20, calls(5, 5), 1).await;
    assert_eq!(aggregator.link().old_since, None);
    drop(orders);
    sleep(Duration::from_secs(6)).await;
    let old_since = aggregator.link().old_since.unwrap();
    sleep(Duration::from_mins(5)).await;

    let (link, points) = (aggregator.link(), aggregator.points());
    assert_eq!((link.is_gone, link.old_since, link.merged.rate), (true, Some(old_since), 20.0));
    let (known, gaps): (Vec<Point>, Vec<_>) = points.iter().partition(|point| point.instances > 0);
    assert!(known.len() >= 9 && known.iter().all(|point| point.rate == 20.0), "{known:?}");
    assert!(gaps.len() >= 150 && aggregator.problems().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_a_problem_only_if_it_stays_ejected() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Sdk, REPORT);
    let ejecting = |ejected| {
        move |orders: &mut Instance| {
            let (service, instance_id) = ("payments".into(), "p2".into());
            let skipped = Skipped { service, instance_id, ejected, ..Skipped::default() };
            let batch = commands([orders.reading("pay", calls(10, 0), 1)]);
            Batch { skipped: Some(vec![skipped]), ..batch }
        }
    };
    for (seconds, ejected, problems) in [(1, true, 0), (15, false, 0), (4, true, 1), (5, false, 1)]
    {
        orders.send_for(seconds, ejecting(ejected)).await;
        assert_eq!(aggregator.problems(), vec!["instance_ejected/payments/p2"; problems]);
    }
    orders.send_for(6, ejecting(false)).await;
    assert_eq!(aggregator.problems(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn served_calls_that_fail_are_a_problem_unless_a_link_explains_them() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Sdk, REPORT);
    for (made, key) in
        [(calls(10, 0), "service_failing/orders"), (calls(0, 10), "link_failing/orders/payments")]
    {
        let batch = |orders: &mut Instance| Batch {
            served: Some(orders.reading("served", calls(5, 5), 1).1),
            ..commands([orders.reading("pay", made, 1)])
        };
        orders.send_for(1, batch).await;
        sleep(PERIOD).await;
        assert!(made.failure > 0 || aggregator.problems().is_empty(), "a link is awaited");
        orders.send_for(4, batch).await;
        assert_eq!(aggregator.problems(), [key]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_breaker_and_an_http_client_both_see_count_once() {
    let aggregator = Aggregator::start().await;
    let mut orders = aggregator.instance("a", SourceKind::Micrometer, REPORT);
    // At first the breaker is around some of the client's calls, and then around a client that has no timer too.
    for (admitted, rate) in [(6, 24.0), (30, 64.0)] {
        let batch = |orders: &mut Instance| {
            let (name, breaker) =
                orders.reading("payments", calls(admitted, 0).plus(&refused(2)), 1);
            let (group, state) = (Group::Label(String::new()), BreakerState::Closed);
            let (host, client) = orders.reading("http payments", calls(10, 0), 1);
            let client = Reading { group: Group::Client("payments".into()), ..client };
            commands([(name, Reading { group, state, ..breaker }), (host, client)])
        };
        orders.send_for(20, batch).await;
        let link = aggregator.link().merged;
        assert_eq!((link.rate, link.states.closed), (rate, 1));
        assert_eq!(aggregator.points().last().unwrap().rate, rate as f32);
    }
}
