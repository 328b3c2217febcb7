use std::time::Duration;

use muster_proto::registry::{self, Status};

use super::*;
use crate::refresh::instance::RefreshError;

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    fleet: Fleet,
    now: Instant,
    turns: Vec<Turn>,
}

impl Bench {
    /// Instances of one service on the ports from 1, whose values have just changed.
    fn changed(instances: u32) -> Self {
        let now = Instant::now();
        let fleet = Fleet { registry: Some(Ok(())), ..Fleet::new(SavedFleet::new(), 3, now) };
        let mut bench = Self { fleet, now, turns: Vec::new() };
        (1..=instances).for_each(|port| bench.list(port, &port.to_string(), Status::Up));
        bench.fleet.queue(Some("shop"), |_| true, now);
        bench
    }

    fn list(&mut self, port: u32, id: &str, status: Status) {
        let (id, host, status) = (id.into(), "127.0.0.1".into(), status.into());
        let instance = registry::Instance { id, host, port, status, ..Default::default() };
        let listing =
            Listing { instance: Some(instance), reported_status: status, ..Default::default() };
        self.fleet.update("shop", (&[listing], &[]), Reads::default, self.now);
    }

    fn remove(&mut self, id: &str) {
        self.fleet.update("shop", (&[], &[id.into()]), Reads::default, self.now);
    }

    /// The ports that are called after this time.
    fn after(&mut self, time: Duration) -> Vec<u16> {
        self.now += time;
        let turns = self.fleet.advance(self.now);
        let ports = turns.iter().map(|it| it.registration.management.address().port()).collect();
        self.turns.extend(turns);
        ports
    }

    fn answer(&mut self, outcome: impl Fn() -> Outcome) {
        for turn in self.turns.drain(..) {
            self.fleet.end_turn(&turn, outcome(), &Reads::default(), self.now);
        }
    }

    fn states(&self) -> Vec<RefreshState> {
        self.fleet.report(|_, _| true).iter().map(SpringInstance::state).collect()
    }
}

#[test]
fn one_instance_is_always_spared_unless_it_is_the_only_one() {
    for (instances, at_once) in [(1, 1), (2, 1), (3, 2), (4, 3), (9, 3)] {
        assert_eq!(Bench::changed(instances).after(SECOND).len(), at_once, "of {instances}");
    }
}

#[test]
fn an_instance_that_takes_no_traffic_is_not_the_one_that_is_spared() {
    let mut bench = Bench::changed(3);
    bench.list(3, "3", Status::OutOfService);
    assert_eq!(bench.after(SECOND), [1, 3]);
}

#[test]
fn the_next_waits_until_the_last_is_back_under_whatever_id() {
    let mut bench = Bench::changed(2);
    assert_eq!(bench.after(SECOND), [1]);
    bench.remove("1");
    bench.answer(|| Outcome::Refreshed);
    assert!(bench.after(40 * SECOND).is_empty());
    bench.list(1, "new", Status::Up);
    assert_eq!(bench.after(SECOND), [2]);
    assert_eq!(bench.states(), [RefreshState::Current, RefreshState::Pending]);
}

#[test]
fn an_instance_that_stays_down_is_called_again_and_then_halts_the_rest() {
    let mut bench = Bench::changed(2);
    for _ in 0..3 {
        assert_eq!(bench.after(SECOND), [1]);
        bench.list(1, "1", Status::Down);
        bench.answer(|| Outcome::Refreshed);
    }
    assert!(bench.after(SECOND).is_empty() && bench.after(1000 * SECOND).is_empty());
    assert_eq!(bench.states(), [RefreshState::Failed; 2]);
    bench.list(1, "1", Status::Up);
    assert_eq!(bench.after(SECOND), [2]);
}

#[test]
fn a_down_that_the_registry_held_back_is_mended_too() {
    let mut bench = Bench::changed(1);
    bench.after(SECOND);
    bench.answer(|| Outcome::Refreshed);
    assert!(bench.after(5 * SECOND).is_empty());
    bench.list(1, "1", Status::Down);
    assert_eq!(bench.after(SECOND), [1]);
}

#[test]
fn an_instance_that_left_by_itself_holds_nobody_up_for_long() {
    let mut bench = Bench::changed(2);
    bench.remove("1");
    assert!(bench.after(9 * SECOND).is_empty());
    assert_eq!(bench.after(SECOND), [2]);
}

#[test]
fn a_failure_that_may_pass_is_shown_and_tried_again_even_after_a_restart() {
    let mut bench = Bench::changed(1);
    for wait in [0, 1, 4, 60] {
        assert_eq!(bench.after(wait * SECOND), [1]);
        bench.answer(|| {
            Outcome::Failed(RefreshError::Status(http::StatusCode::INTERNAL_SERVER_ERROR))
        });
    }
    assert!(bench.after(59 * SECOND).is_empty());
    assert_eq!(bench.states(), [RefreshState::Failed]);
    bench.fleet =
        Fleet { registry: Some(Ok(())), ..Fleet::new(bench.fleet.to_saved(), 3, bench.now) };
    bench.list(1, "1", Status::Up);
    assert_eq!(bench.after(SECOND), [1]);
}

#[test]
fn a_change_during_a_call_brings_another_call() {
    let mut bench = Bench::changed(1);
    bench.after(SECOND);
    bench.fleet.queue(None, |_| true, bench.now);
    bench.answer(|| Outcome::Refreshed);
    assert_eq!(bench.after(SECOND), [1]);
}
