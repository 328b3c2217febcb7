use super::*;
use crate::state::CHANGE_WINDOW;

const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: i64 = 24 * 60 * 60 * 1000;

impl Node {
    /// Sets the wall clock forward or back.
    fn jump(&mut self, millis: i64) {
        let now = self.now();
        self.advance(Now { wall: now.wall.saturating_add_signed(millis), ..now });
    }

    fn read_clock_of(&mut self, other: &Self) {
        self.note_clock(&other.url, other.now().wall);
    }
}

/// Two nodes that have heard of `x` from a third, whose clock was ahead.
fn pair_with_a_future_stamp(lead: i64) -> (Node, Node) {
    let mut a = Node::new();
    let (mut b, mut fast) = (a.sibling("b"), a.sibling("b"));
    fast.jump(lead);
    fast.add("x");
    fast.edit("x", overriding(Some(Status::Down)));
    fast.tell(&mut a);
    a.beat("x");
    wait_together([&mut a, &mut b], 5);
    (a, b)
}

#[test]
fn a_stamp_from_the_future_reaches_no_other_instance() {
    let (mut a, _) = pair_with_a_future_stamp(365 * DAY);
    let ahead = Stamp { time: (a.now().wall + 23 * 60 * 60 * 1000) << 16, node: NodeId(1) };
    assert!(a.attach(&key("y"), reporting(Status::Up), Some(ahead)).unwrap() > ahead);
    assert_eq!(a.add("z").wall(), a.now().wall);
    a.report("x", Status::Starting);
    assert_eq!(a.status("x"), Some(Status::Starting), "its own instance can still be written");
    assert_eq!(a.listing(&key("x")).unwrap().record.up_since, a.now().wall);
}

#[test]
fn a_clock_that_is_put_right_gives_true_stamps_at_once() {
    let mut node = Node::new();
    node.jump(365 * DAY);
    node.add("x");
    node.jump(-365 * DAY);
    assert_eq!(node.add("y").wall(), node.now().wall);
}

#[test]
fn the_later_of_two_edits_wins_after_a_stamp_from_the_future() {
    for lead in [DAY, 365 * DAY] {
        let (mut a, mut b) = pair_with_a_future_stamp(lead);
        for _ in 0..2 {
            // More edits on the earlier side would win if stamps were only counted on.
            (0..3).for_each(|_| _ = a.edit("x", overriding(Some(Status::OutOfService))));
            b.wait(MILLI);
            a.wait(MILLI);
            b.edit("x", overriding(None));
            wait_together([&mut a, &mut b], 1);
            assert_eq!([a.status("x"), b.status("x")], [Some(Status::Up); 2]);
        }
    }
}

#[test]
fn a_tombstone_lasts_as_long_whatever_its_stamp() {
    for skew in [365 * DAY, -3650 * DAY] {
        let mut a = Node::new();
        let mut b = a.sibling("b");
        b.jump(skew);
        b.start_publishing();
        b.cancel(&key("x"), None).unwrap();
        wait_together([&mut a, &mut b], (HOUR + 3 * HOLD).as_secs() - 1);
        assert_eq!((a.size(), b.size()), (1, 1));
        wait_together([&mut a, &mut b], 3);
        assert_eq!((a.size(), b.size()), (0, 0));
    }
}

#[test]
fn a_late_down_is_dropped_for_thirty_seconds_whatever_the_clock_does() {
    let mut node = Node::new();
    node.jump(365 * DAY);
    node.cancel(&key("x"), None).unwrap();
    node.jump(-365 * DAY);
    node.wait(30 * SECOND);
    node.report("x", Status::Down);
    assert!(node.lists("x"));
}

#[test]
fn a_clock_that_is_outvoted_is_not_used_and_is_reported() {
    for skew in [365 * DAY, -3650 * DAY] {
        let mut a = Node::new();
        let now = a.now();
        let wrong = Now { wall: now.wall.saturating_add_signed(skew), ..now };
        let (mut b, mut c) = (a.sibling("b"), Node::at("c", wrong, Rules::default()));
        for _ in 0..3 {
            [&mut a, &mut b, &mut c].into_iter().for_each(|node| node.wait(SECOND));
            [&b, &c].into_iter().for_each(|other| a.read_clock_of(other));
            [&a, &b].into_iter().for_each(|other| c.read_clock_of(other));
        }
        assert_eq!([a.add("x").wall(), c.add("y").wall()], [a.now().wall; 2]);
        assert_eq!(
            a.skewed_peers().into_keys().collect::<Vec<_>>(),
            [std::sync::Arc::<str>::from("c")]
        );
        assert_eq!(c.skewed_peers().len(), 2);
    }
}

#[test]
fn of_two_clocks_the_one_that_has_jumped_is_outvoted() {
    let mut a = Node::new();
    let mut b = a.sibling("b");
    a.read_clock_of(&b);
    a.jump(365 * DAY);
    b.read_clock_of(&a);
    assert_eq!([a.add("x").wall(), b.add("y").wall()], [b.now().wall; 2]);
}

#[test]
fn an_absent_instances_edits_age_only_while_the_node_runs() {
    let mut node = Node::new();
    node.add("x");
    node.edit("x", overriding(Some(Status::OutOfService)));
    node.cancel(&key("x"), None).unwrap();
    let edits = node.state.edits(&key("x")).unwrap();
    for jump in [30 * DAY, -3650 * DAY, 3620 * DAY] {
        node.wait(48 * HOUR);
        let snapshot = node.snapshot();
        node.jump(jump);
        node = node.sibling("a");
        node.apply_saved_edits(&key("x"), &edits);
        node.restore_removals(&snapshot);
    }
    node.wait(24 * HOUR - MILLI);
    assert!(node.state.edits(&key("x")).is_some());
    node.wait(CHANGE_WINDOW);
    assert_eq!(node.size(), 0);
}

#[test]
fn a_cancel_while_starting_outranks_a_record_from_the_future_in_the_snapshot() {
    let mut old = Node::new();
    let mut node = old.sibling("a");
    old.jump(365 * DAY);
    old.add("x");
    node.restore_removals(&old.snapshot());
    node.cancel(&key("x"), None).unwrap();
    node.restore_leases(old.snapshot(), SECOND);
    assert!(!node.lists("x"));
}
