use super::*;
use crate::{
    quotas::{Party, Quotas},
    reading::{MAX_COMMANDS, Reading, Shape, Timing},
};

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    sources: Sources,
    now: Instant,
}

impl Bench {
    fn listing(ids: &[&str]) -> Self {
        let mut sources = Sources::new(5 * SECOND, 15 * SECOND);
        ids.iter().for_each(|id| sources.list(&key(id), "shop"));
        Self { sources, now: Instant::now() }
    }

    fn open(
        &mut self,
        id: &str,
        kind: SourceKind,
        process: Option<&str>,
    ) -> Result<FeedId, FeedError> {
        let memory = Quotas::new(0).memory(Party::Service("shop".into()));
        let feed = self.sources.open(&Origin { key: &key(id), kind, process }, "shop", memory)?;
        self.send(id, feed, &["pay"]).map(|()| feed)
    }

    fn send(&mut self, id: &str, feed: FeedId, names: &[&str]) -> Result<(), FeedError> {
        let commands = names.iter().map(|name| (name.to_string(), Reading::default())).collect();
        self.sources.apply(&key(id), feed, Batch { commands, ..Batch::default() }, self.now)
    }

    /// Each instance's state and number of commands.
    fn after(&mut self, time: Duration) -> Vec<(SourceState, usize)> {
        self.now += time;
        self.sources.expire_records(self.now);
        self.sources.advance(self.now);
        self.sources.of("shop").iter().map(|it| (it.state, it.commands.iter().count())).collect()
    }
}

fn key(id: &str) -> Key {
    Key { service: "shop".into(), id: id.into() }
}

#[test]
fn a_silent_instance_turns_stale_then_leaves_the_totals_then_is_forgotten() {
    let mut bench = Bench::listing(&[]);
    let feed = bench.open("a", SourceKind::Sdk, Some("p")).unwrap();
    bench.sources.close(&key("a"), feed, false);
    assert_eq!(bench.after(4 * SECOND), [(SourceState::Live, 1)]);
    assert_eq!(bench.after(SECOND), [(SourceState::Stale, 1)]);
    assert_eq!(bench.after(9 * SECOND), [(SourceState::Stale, 1)]);
    assert_eq!(bench.after(SECOND), [(SourceState::Silent, 1)]);
    assert_eq!(bench.after(SILENT_SHOWN_FOR), []);
    assert!(bench.sources.services.is_empty());
}

#[test]
fn an_instance_that_deregisters_leaves_once_its_feed_closes() {
    let mut bench = Bench::listing(&["a"]);
    let feed = bench.open("a", SourceKind::Sdk, None).unwrap();
    bench.sources.unlist(&key("a"));
    assert_eq!(bench.after(SECOND).len(), 1);
    bench.sources.close(&key("a"), feed, false);
    assert_eq!(bench.after(Duration::ZERO), []);
}

#[test]
fn a_report_takes_over_from_a_read_and_never_the_other_way() {
    let mut bench = Bench::listing(&["a"]);
    let read = bench.open("a", SourceKind::Hystrix, Some("p")).unwrap();
    let report = bench.open("a", SourceKind::Sdk, Some("p")).unwrap();
    assert_eq!(bench.send("a", read, &["other"]), Err(FeedError::Taken));
    bench.sources.close(&key("a"), read, false);
    assert_eq!(bench.open("a", SourceKind::Hystrix, Some("p")), Err(FeedError::Taken));
    assert_eq!(bench.send("a", report, &[]), Ok(()));
    assert_eq!(bench.after(SECOND), [(SourceState::Live, 1)]);
}

#[test]
fn a_process_counts_once_under_however_many_ids() {
    let mut bench = Bench::listing(&["a", "b"]);
    bench.open("unregistered", SourceKind::Sdk, Some("p")).unwrap();
    bench.open("a", SourceKind::Sdk, Some("p")).unwrap();
    assert_eq!(bench.open("b", SourceKind::Hystrix, Some("p")), Err(FeedError::Taken));
    assert_eq!(bench.after(SECOND), [(SourceState::Live, 1), (SourceState::NoMetrics, 0)]);
}

#[test]
fn pings_keep_no_hystrix_figures_alive() {
    let mut bench = Bench::listing(&["a"]);
    let feed = bench.open("a", SourceKind::Hystrix, None).unwrap();
    bench.after(10 * SECOND);
    bench.send("a", feed, &[]).unwrap();
    assert_eq!(bench.after(Duration::ZERO), [(SourceState::Stale, 1)]);
    bench.after(4 * SECOND);
    bench.send("a", feed, &["refund"]).unwrap();
    assert_eq!(bench.after(SECOND), [(SourceState::Live, 1)], "only `refund` is left");
}

#[test]
fn new_names_stop_at_the_limit_and_known_ones_go_on() {
    let mut bench = Bench::listing(&["a"]);
    let feed = bench.open("a", SourceKind::Hystrix, None).unwrap();
    for number in 0..3 * MAX_COMMANDS {
        bench.send("a", feed, &[&number.to_string()]).unwrap();
    }
    assert_eq!(bench.after(SECOND), [(SourceState::Live, MAX_COMMANDS)]);
    assert_eq!(bench.sources.of("shop")[0].problem(), Some(&too_many_commands()));
    bench.after(20 * SECOND);
    bench.send("a", feed, &["pay", "newer still"]).unwrap();
    assert_eq!(bench.after(SECOND), [(SourceState::Live, 1)]);
}

#[test]
fn a_repeated_reading_asks_for_no_merge() {
    let mut bench = Bench::listing(&["a"]);
    let feed = bench.open("a", SourceKind::Hystrix, None).unwrap();
    assert_eq!(bench.sources.advance(bench.now).len(), 1);
    bench.send("a", feed, &["pay"]).unwrap();
    assert_eq!(bench.sources.advance(bench.now).len(), 0);
}

#[test]
fn figures_count_against_their_partys_quota_until_their_instance_is_forgotten() {
    let (mut bench, quotas) = (Bench::listing(&[]), Quotas::new(0));
    let report = |bench: &mut Bench, id: usize, from: [u8; 4]| {
        let (key, memory) = (key(&id.to_string()), quotas.memory(Party::Reporter(from.into())));
        let origin = Origin { key: &key, kind: SourceKind::Sdk, process: None };
        let feed = bench.sources.open(&origin, "shop", memory)?;
        // 32 MiB.
        let shape = Shape::Histogram(vec![(0, 0); 4 << 20].into());
        let timing = Some(Timing { calls: 1.0, mean_ms: 1.0, shape, window: SECOND });
        let commands = vec![("pay".into(), Reading { timing, ..Reading::default() })];
        let outcome =
            bench.sources.apply(&key, feed, Batch { commands, ..Batch::default() }, bench.now);
        bench.sources.close(&key, feed, false);
        outcome
    };
    (0..7).for_each(|id| report(&mut bench, id, [127, 0, 0, 1]).unwrap());
    assert_eq!(report(&mut bench, 7, [127, 0, 0, 1]), Err(FeedError::OverQuota));
    assert_eq!(bench.sources.of("shop")[7].problem(), Some(&out_of_memory()));
    assert_eq!(report(&mut bench, 8, [127, 0, 0, 2]), Ok(()));
    bench.after(15 * SECOND + SILENT_SHOWN_FOR);
    assert_eq!(report(&mut bench, 7, [127, 0, 0, 1]), Ok(()));
}
