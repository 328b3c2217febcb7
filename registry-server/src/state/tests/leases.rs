use proptest::prelude::*;

use super::*;
use crate::{model::Rejection, state::CHANGE_WINDOW};

#[test]
fn a_lease_ends_exactly_one_lease_after_its_last_renewal() {
    let mut node = Node::new();
    node.add("a");
    node.wait(30 * SECOND);
    let version = node.version();
    assert!(node.beat("a"));
    node.wait(LEASE - MILLI);
    assert!(node.lists("a") && node.version() == version);
    node.wait(MILLI);
    assert_eq!(node.changes(), [("a".into(), ChangeKind::Lapsed)]);
    assert!(!node.lists("a") && !node.beat("a"));
}

#[test]
fn a_shorter_lease_takes_effect_at_once() {
    let mut node = Node::new();
    node.add("a");
    node.register(&key("a"), reporting(Status::Up), SECOND, Origin::Direct, None).unwrap();
    node.wait(SECOND);
    assert!(!node.lists("a"));
}

#[test]
fn a_relayed_lease_lasts_twice_as_long_until_the_instance_renews_directly() {
    let mut node = Node::new();
    node.register(&key("a"), reporting(Status::Up), LEASE, Origin::Relayed, None).unwrap();
    node.wait(2 * LEASE - MILLI);
    assert!(node.renew(&key("a"), Origin::Relayed).is_some() && node.beat("a"));
    node.wait(LEASE);
    assert!(!node.lists("a"));
}

#[test]
fn a_broken_stream_has_its_grace_and_no_more() {
    let mut node = Node::new();
    let (gone, back) = (node.connect("gone"), node.connect("back"));
    node.disconnect(&key("gone"), gone);
    node.disconnect(&key("back"), back);
    node.wait(GRACE - MILLI);
    node.connect("back");
    assert!(node.lists("gone"));
    node.wait(MILLI);
    assert!(!node.lists("gone") && node.lists("back"));
}

#[test]
fn a_stream_that_was_taken_over_cannot_harm_its_successor() {
    let mut node = Node::new();
    let (old, new) = (node.connect("a"), node.connect("a"));
    assert!(!node.ping(&key("a"), old) && node.start_draining(&key("a"), old).is_none());
    node.disconnect(&key("a"), old);
    node.detach(&key("a"), old);
    node.wait(GRACE);
    assert!(node.ping(&key("a"), new));
    assert_eq!(node.status("a"), Some(Status::Up));
}

#[test]
fn a_late_down_does_not_undo_a_cancel() {
    let mut node = Node::new();
    node.add("a");
    assert!(node.cancel(&key("a"), None).unwrap());
    node.wait(30 * SECOND - MILLI);
    node.report("a", Status::Down);
    assert!(!node.lists("a"));
    node.wait(MILLI);
    node.report("a", Status::Down);
    assert_eq!(node.status("a"), Some(Status::Down));
}

#[test]
fn an_instance_that_came_back_after_its_cancel_may_report_down() {
    let mut node = Node::new();
    assert!(!node.cancel(&key("a"), None).unwrap());
    node.add("a");
    node.report("a", Status::Down);
    assert_eq!(node.status("a"), Some(Status::Down));
}

#[test]
fn up_since_is_the_first_up_and_survives_registering_again() {
    let mut node = Node::new();
    node.report("a", Status::Starting);
    node.wait(SECOND);
    let first_up = node.now().wall;
    for status in [Status::Up, Status::OutOfService, Status::Up] {
        node.report("a", status);
        node.wait(SECOND);
        let listing = node.listing(&key("a")).unwrap();
        assert_eq!((listing.status(), listing.record.up_since), (status, first_up));
    }
}

#[test]
fn a_full_registry_refuses_only_new_instances_and_frees_its_room() {
    let mut node = Node::with(|rules| rules.capacity.instances = 1);
    node.add("a");
    let refused = node.register(&key("b"), reporting(Status::Up), LEASE, Origin::Direct, None);
    assert!(matches!(refused, Err(Rejection::Full(text)) if text.contains("capacity.instances")));
    node.add("a");
    node.cancel(&key("a"), None).unwrap();
    node.wait(CHANGE_WINDOW);
    assert!(node.services.is_empty() && node.changes().is_empty());
    node.add("b");
}

#[test]
fn an_absurd_echo_does_not_move_the_clock() {
    let mut node = Node::new();
    let echo = Stamp { time: u64::MAX, node: NodeId(1) };
    let stamp =
        node.register(&key("a"), reporting(Status::Up), LEASE, Origin::Direct, Some(echo)).unwrap();
    assert_eq!(stamp.wall(), node.now().wall);
}

#[test]
fn a_node_that_is_leaving_expires_nothing() {
    let mut node = Node::new();
    let stamp = node.connect("a");
    node.leave();
    node.disconnect(&key("a"), stamp);
    node.wait(LEASE);
    assert!(node.lists("a"));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_record_gives_back_whatever_text_it_was_given(
        zone in "(?s).{0,300}",
        metadata in prop::collection::btree_map("(?s).{0,8}", "(?s).{0,900}", 0..6),
    ) {
        let mut node = Node::new();
        let registration = Registration { zone: zone.clone(), metadata: metadata.clone(), ..reporting(Status::Up) };
        node.attach(&key("a"), registration, None).unwrap();
        let record = &node.listing(&key("a")).unwrap().record;
        prop_assert_eq!((record.host(), record.ip(), record.zone(), record.version()), ("127.0.0.1", "", &*zone, ""));
        prop_assert!(record.metadata().eq(metadata.iter().map(|(key, value)| (&**key, &**value))));
    }
}
