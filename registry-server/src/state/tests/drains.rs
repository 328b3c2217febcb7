use super::*;

fn drain(node: &mut Node) -> Stamp {
    node.report("x", Status::Draining)
}

fn waiting(node: &Node, since: Stamp) -> Vec<String> {
    node.drain_report(&key("x"), since)
        .expect("the node has seen the drain")
        .waiting
        .keys()
        .map(ToString::to_string)
        .collect()
}

fn serving() -> Node {
    let mut node = Node::new();
    node.register(&key("x"), reporting(Status::Up), 10 * HOLD, Origin::Direct, None).unwrap();
    node
}

#[test]
fn a_drain_waits_for_each_caller_and_for_no_observer() {
    let mut node = serving();
    let (quick, slow, observer) =
        (node.caller("quick"), node.caller("slow"), node.watcher("observer", true));
    node.subscribe(observer, None).unwrap();
    let since = drain(&mut node);
    assert_eq!(waiting(&node, since), ["quick", "slow"]);
    node.catch_up(quick);
    node.acknowledge(slow, &cart(), u64::MAX);
    assert_eq!(waiting(&node, since), ["slow"], "nobody can acknowledge what it has not been sent");
    node.unsubscribe(slow, Some(cart()));
    assert!(waiting(&node, since).is_empty());
}

#[test]
fn a_caller_that_just_disconnected_is_waited_for_until_it_returns_or_is_given_up() {
    let mut node = serving();
    for id in ["back", "gone"] {
        let watcher = node.caller(id);
        node.close_watch(watcher);
    }
    let since = drain(&mut node);
    let watcher = node.watcher("back", false);
    node.subscribe(watcher, Some(cart())).unwrap();
    node.wait(14 * SECOND - MILLI);
    assert_eq!(waiting(&node, since), ["back", "gone"]);
    node.catch_up(watcher);
    node.wait(MILLI);
    assert!(waiting(&node, since).is_empty());
}

#[test]
fn callers_behind_a_silent_node_are_waited_for_unless_they_have_moved() {
    let mut a = serving();
    let mut b = a.sibling("b");
    b.caller("stayed");
    b.caller("moved");
    b.tell(&mut a);
    a.wait(10 * SECOND);
    let moved = a.caller("moved");
    a.unsubscribe(moved, Some(cart()));
    let since = a.edit("x", overriding(Some(Status::Draining)));
    assert_eq!(waiting(&a, since), ["stayed"]);
    a.wait(HOLD);
    assert!(waiting(&a, since).is_empty());
}

#[test]
fn a_node_gives_no_account_until_it_has_seen_the_drain() {
    let mut a = serving();
    let mut b = a.sibling("b");
    a.tell(&mut b);
    let since = drain(&mut a);
    assert_eq!(b.drain_report(&key("x"), since), None);
    a.tell(&mut b);
    assert!(waiting(&b, since).is_empty());
}

#[test]
fn callers_that_poll_any_node_are_waited_out_once() {
    let mut a = serving();
    let mut b = a.sibling("b");
    a.wait(100 * SECOND);
    b.wait(100 * SECOND);
    let since = a.edit("x", overriding(Some(Status::Draining)));
    for (seconds, polled) in [(1, true), (60, true), (5, true), (1, false)] {
        b.note_poll(None);
        wait_together([&mut a, &mut b], seconds);
        assert_eq!(a.drain_report(&key("x"), since).unwrap().polled, polled);
    }
    let since = drain(&mut a);
    assert!(
        !a.drain_report(&key("x"), since).unwrap().polled,
        "it has been out of traffic all along"
    );
}

#[test]
fn a_poll_of_another_service_or_long_ago_delays_nothing() {
    let mut node = serving();
    node.note_poll(Some(&cart()));
    node.wait(67 * SECOND);
    let other = InstanceKey::new("stock", "a").unwrap();
    node.attach(&other, reporting(Status::Up), None).unwrap();
    node.note_poll(Some(&other.service));
    let since = drain(&mut node);
    assert!(!node.drain_report(&key("x"), since).unwrap().polled);
}
