use super::*;
use crate::state::{CHANGE_WINDOW, SILENCE};

const HOUR: Duration = Duration::from_secs(60 * 60);

/// Two nodes, with an instance `x` that the first holds.
fn pair() -> (Node, Node) {
    let mut a = Node::new();
    let mut b = a.sibling("b");
    a.add("x");
    a.tell(&mut b);
    b.tell(&mut a);
    (a, b)
}

#[test]
fn a_silent_nodes_leases_are_suspect_for_a_bounded_time() {
    let (_, mut b) = pair();
    b.wait(SILENCE);
    assert!(b.is_suspect("x") && b.node_urls().len() == 1);
    b.wait(CHANGE_WINDOW - SILENCE);
    assert_eq!(b.changes(), [], "becoming suspect is not a change to fetch");
    b.wait(HOLD - CHANGE_WINDOW - MILLI);
    assert!(b.lists("x"));
    b.wait(MILLI);
    assert!(!b.lists("x"));
}

#[test]
fn the_leases_of_a_node_that_has_restarted_last_only_their_own_length() {
    let (a, mut b) = pair();
    let mut restarted = a.sibling("a");
    wait_together([&mut restarted, &mut b], 89);
    assert!(b.lists("x"));
    wait_together([&mut restarted, &mut b], 1);
    assert!(!b.lists("x"));
}

#[test]
fn a_returning_peer_counts_only_once_it_has_caught_up() {
    let (mut a, mut b) = pair();
    b.wait(SILENCE);
    a.add("y");
    a.take_facts(usize::MAX).into_iter().for_each(|fact| b.learn(a.node, fact));
    assert!(!b.lists("y") && b.is_suspect("x") && !b.hear(a.node));
}

#[test]
fn what_a_peer_no_longer_says_is_withdrawn() {
    let (a, mut b) = pair();
    b.admit(a.node, "a", Duration::ZERO, Vec::new());
    assert!(!b.lists("x"));
}

#[test]
fn a_tombstone_outlives_its_author_and_any_partition() {
    let (mut a, mut b) = pair();
    a.register(&key("x"), reporting(Status::Up), 10 * HOUR, Origin::Direct, None).unwrap();
    let mut author = a.sibling("c");
    author.wait(MILLI);
    author.cancel(&key("x"), None).unwrap();
    author.tell(&mut b);
    b.tell(&mut author.sibling("c"));
    for node in [&mut a, &mut b] {
        node.wait(5 * HOUR);
    }
    wait_together([&mut a, &mut b], 1);
    assert!(!a.lists("x") && !b.lists("x"));
}

#[test]
fn a_tombstone_goes_once_nothing_that_it_covers_can_come_back() {
    let (mut a, mut b) = pair();
    b.cancel(&key("x"), None).unwrap();
    wait_together([&mut a, &mut b], (HOUR + 3 * HOLD).as_secs() + 2);
    assert_eq!((a.size(), b.size()), (0, 0));
}

#[test]
fn recent_changes_are_not_trusted_after_a_start_or_a_heal() {
    let (mut a, mut b) = pair();
    for _ in ["start", "heal"] {
        wait_together([&mut a, &mut b], 179);
        assert!(!b.recent_changes().trusted);
        wait_together([&mut a, &mut b], 1);
        assert!(b.recent_changes().trusted);
        a.wait(SILENCE);
        b.wait(SILENCE);
        a.tell(&mut b);
    }
}
