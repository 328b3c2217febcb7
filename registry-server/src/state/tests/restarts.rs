use super::*;

/// The node after `downtime`, with no peer to ask.
fn restart(old: &mut Node, downtime: Duration) -> Node {
    let snapshot = old.snapshot();
    old.leave();
    old.wait(downtime);
    let mut node = old.sibling("a");
    node.restore_removals(&snapshot);
    node.restore_leases(snapshot, downtime);
    node
}

#[test]
fn restored_leases_expire_by_their_age_however_often_the_node_restarts() {
    let mut node = Node::new();
    node.add("x");
    let mut node = restart(&mut node, 30 * SECOND);
    let mut node = restart(&mut node, 30 * SECOND);
    node.wait(30 * SECOND - MILLI);
    assert!(node.is_suspect("x"));
    node.wait(MILLI);
    assert!(!node.lists("x"));
}

#[test]
fn an_old_snapshot_revives_nothing() {
    let mut node = Node::new();
    (0..20).for_each(|id| _ = node.add(&id.to_string()));
    assert_eq!(restart(&mut node, LEASE).counts().total(), 0);
}

#[test]
fn a_restored_lease_goes_to_peers_only_once_renewed() {
    let mut a = Node::new();
    a.add("x");
    let mut a = restart(&mut a, SECOND);
    let mut b = a.sibling("b");
    a.tell(&mut b);
    assert!(!b.lists("x"));
    assert!(a.beat("x"));
    a.tell(&mut b);
    assert!(!b.is_suspect("x"));
}

#[test]
fn a_restored_stream_that_lapses_is_not_taken_from_the_node_that_has_it() {
    let mut a = Node::new();
    let mut b = a.sibling("b");
    let stamp = b.connect("x");
    b.tell(&mut a);
    let mut a = restart(&mut a, SECOND);
    a.wait(LEASE);
    a.tell(&mut b);
    assert!(!a.lists("x") && b.ping(&key("x"), stamp));
}

#[test]
fn writes_taken_while_starting_outrank_the_snapshot() {
    let mut old = Node::new();
    old.add("changed");
    old.add("cancelled");
    let mut node = old.sibling("a");
    node.restore_removals(&old.snapshot());
    node.report("changed", Status::Starting);
    node.cancel(&key("cancelled"), None).unwrap();
    node.restore_leases(old.snapshot(), SECOND);
    assert_eq!((node.status("changed"), node.status("cancelled")), (Some(Status::Starting), None));
}

#[test]
fn callers_that_poll_are_still_expected_after_a_restart() {
    let mut node = Node::new();
    node.add("x");
    node.note_poll(None);
    let mut node = restart(&mut node, SECOND);
    let since = node.report("x", Status::Draining);
    assert!(node.drain_report(&key("x"), since).unwrap().polled);
}

#[test]
fn a_snapshot_read_in_parts_goes_on_from_an_instance_that_has_since_gone() {
    let mut node = Node::new();
    let keys = [("a", "2"), ("b", "1"), ("b", "3"), ("d", "1")]
        .map(|(service, id)| InstanceKey::new(service, id).unwrap());
    for key in &keys {
        node.register(key, reporting(Status::Up), LEASE, Origin::Direct, None).unwrap();
    }
    for (service, id, done) in [("a", "2", 1), ("b", "2", 2), ("c", "9", 3), ("d", "1", 4)] {
        let last = InstanceKey::new(service, id).unwrap();
        let rest: Vec<_> = node.saved_after(Some(&last)).map(|saved| saved.key).collect();
        assert_eq!(rest, keys[done..]);
    }
}

#[test]
fn a_node_refills_unless_it_has_been_given_the_instances() {
    let starts = |mut node: Node| {
        node.pause_lists();
        node.add("registered meanwhile");
        node.resume_lists();
        (node.refill_left().map(|left| left.as_secs()), node.has_forgotten())
    };
    let mut old = Node::new();
    old.add("x");
    old.connect("stream");
    let mut joined = old.sibling("b");
    old.tell(&mut joined);
    assert_eq!(starts(Node::new()), (Some(35), false));
    assert_eq!(starts(joined), (None, false));
    assert_eq!(starts(restart(&mut old, SECOND)), (None, false));
    // The stream's lease has run out, and the heartbeat's has not.
    assert_eq!(starts(restart(&mut old, 40 * SECOND)), (Some(35), true));
}
