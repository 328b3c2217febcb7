use super::*;

/// Instances that registered evenly over 30 seconds.
fn fleet(mut node: Node, size: u32) -> Node {
    for index in 0..size {
        node.add(&index.to_string());
        node.wait(30 * SECOND / size);
    }
    node
}

/// Lets time pass while the first `count` instances renew.
fn run(node: &mut Node, count: u32, seconds: u32) {
    for _ in 0..seconds / 10 {
        (0..count).for_each(|index| assert!(node.beat(&index.to_string())));
        node.wait(10 * SECOND);
    }
}

#[test]
fn one_crash_in_a_small_fleet_is_removed_on_time() {
    for size in 1..=12 {
        let mut node = fleet(Node::new(), size);
        run(&mut node, size - 1, 90);
        assert_eq!(node.counts().total() as u32, size - 1);
    }
}

#[test]
fn a_small_share_of_a_large_fleet_is_removed_on_time() {
    let mut node = fleet(Node::new(), 100);
    run(&mut node, 85, 90);
    assert_eq!(node.counts().total(), 85);
}

#[test]
fn a_mass_loss_is_kept_from_its_first_lapse_and_ends_by_itself() {
    let mut node = fleet(Node::new(), 100);
    run(&mut node, 50, 90);
    assert_eq!((node.counts().total(), node.figures().entries.suspect), (100, 50));
    // The first of them lapsed at 105 s, and it is now 120 s.
    assert_eq!(node.figures().preservation_left, Some(HOLD - 15 * SECOND));
    run(&mut node, 50, 280);
    node.wait(5 * SECOND - MILLI);
    assert_eq!(node.counts().total(), 100);
    node.wait(MILLI);
    assert_eq!((node.counts().total(), node.figures().preservation_left), (50, None));

    run(&mut node, 49, 90);
    assert_eq!(node.counts().total(), 49, "a later crash is on its own");
}

#[test]
fn a_kept_instance_recovers_by_renewing_and_can_still_cancel() {
    let mut node = fleet(Node::new(), 10);
    node.wait(LEASE);
    assert!(node.is_suspect("0") && node.beat("0") && !node.is_suspect("0"));
    assert!(node.cancel(&key("1"), None).unwrap() && !node.lists("1"));
}

#[test]
fn streams_that_break_together_are_kept() {
    let mut node = Node::new();
    for id in ["a", "b", "c", "d", "e"] {
        let stamp = node.connect(id);
        node.disconnect(&key(id), stamp);
    }
    node.wait(GRACE + HOLD - MILLI);
    assert_eq!(node.figures().entries.suspect, 5);
    node.wait(MILLI);
    assert_eq!(node.counts().total(), 0);
}

#[test]
fn clients_that_move_to_a_peer_are_no_loss() {
    let mut a = fleet(Node::new(), 10);
    let mut b = a.sibling("b");
    a.tell(&mut b);
    for _ in 0..3 {
        (0..9).for_each(|index| assert!(b.beat(&index.to_string())));
        wait_together([&mut a, &mut b], 30);
    }
    assert_eq!((a.counts().total(), a.figures().entries.leases), (9, 0));
}

#[test]
fn it_can_be_switched_off() {
    let mut node = fleet(Node::with(|rules| rules.self_preservation.enabled = false), 100);
    node.wait(LEASE);
    assert_eq!(node.counts().total(), 0);
}
