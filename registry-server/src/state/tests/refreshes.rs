use super::*;
use crate::{model::Rejection, state::REFRESH_WAIT};

/// A node with an instance `x`, which is marked.
fn marked() -> Node {
    let mut node = Node::new();
    node.add("x");
    node.mark_refresh(&key("x"), 60 * SECOND).unwrap();
    node
}

#[test]
fn a_marked_instance_stays_up_while_it_deregisters_and_registers_again() {
    let mut node = marked();
    node.report("x", Status::Down);
    assert!(node.cancel(&key("x"), None).unwrap());
    node.report("x", Status::Starting);
    node.wait(REFRESH_WAIT - MILLI);
    assert!(node.status("x") == Some(Status::Up) && !node.end_refresh(&key("x")));
    node.add("x");
    assert!(node.end_refresh(&key("x")));
    node.wait(REFRESH_WAIT);
    assert_eq!(node.status("x"), Some(Status::Up));
    node.cancel(&key("x"), None).unwrap();
    assert!(!node.lists("x"), "the mark has ended");
}

#[test]
fn deferred_writes_wait_five_seconds_from_the_first() {
    for (cancels, outcome) in [(true, None), (false, Some(Status::Down))] {
        let mut node = marked();
        node.report("x", Status::Down);
        node.wait(REFRESH_WAIT - MILLI);
        if cancels {
            node.cancel(&key("x"), None).unwrap();
        }
        node.report("x", Status::Down);
        assert_eq!(node.status("x"), Some(Status::Up));
        node.wait(MILLI);
        assert_eq!(node.status("x"), outcome);
    }
}

#[test]
fn a_renewed_mark_starts_the_wait_again() {
    let mut node = marked();
    node.report("x", Status::Down);
    node.wait(3 * SECOND);
    node.mark_refresh(&key("x"), 60 * SECOND).unwrap();
    node.wait(REFRESH_WAIT - MILLI);
    assert_eq!(node.status("x"), Some(Status::Up));
    node.wait(MILLI);
    assert_eq!(node.status("x"), Some(Status::Down));
}

#[test]
fn a_registration_at_another_node_ends_the_wait() {
    for (id, expected) in [("x", [true, false]), ("y", [false, true])] {
        let mut a = marked();
        let mut b = a.sibling("b");
        a.tell(&mut b);
        a.cancel(&key("x"), None).unwrap();
        b.add(id);
        b.tell(&mut a);
        wait_together([&mut a, &mut b], 1);
        assert!(a.end_refresh(&key("x")));
        assert_eq!(["x", "y"].map(|id| b.lists(id)), expected);
    }
}

#[test]
fn a_node_that_stops_applies_the_cancel_that_it_acknowledged() {
    let mut node = marked();
    node.cancel(&key("x"), None).unwrap();
    node.leave();
    assert!(!node.lists("x"));
}

#[test]
fn instances_take_turns() {
    let mut node = marked();
    node.add("y");
    let waits = |node: &Node, id, at_once| {
        matches!(node.check_refresh_turn(&key(id), at_once), Err(Rejection::OutOfTurn(_)))
    };
    assert!(waits(&node, "x", 0) && waits(&node, "y", 1));
    assert!(!waits(&node, "y", 2) && !waits(&node, "y", 0));
    node.wait(60 * SECOND);
    assert!(!waits(&node, "x", 1));
}

#[test]
fn edits_pass_to_a_new_id_only_at_the_same_address_and_at_once() {
    let spring = |port| Registration { attachment: vec![1], port, ..reporting(Status::Up) };
    for (port, pause, status) in [
        (8080, REFRESH_WAIT - MILLI, Status::OutOfService),
        (8080, REFRESH_WAIT, Status::Up),
        (8081, MILLI, Status::Up),
    ] {
        let mut node = Node::new();
        node.register(&key("x"), spring(8080), LEASE, Origin::Direct, None).unwrap();
        node.edit("x", overriding(Some(Status::OutOfService)));
        node.cancel(&key("x"), None).unwrap();
        node.wait(pause);
        node.register(&key("y"), spring(port), LEASE, Origin::Direct, None).unwrap();
        assert_eq!(node.status("y"), Some(status));
    }
}
