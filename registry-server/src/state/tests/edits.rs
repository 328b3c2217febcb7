use super::*;

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[test]
fn an_override_never_sends_traffic_to_an_instance_that_cannot_take_it() {
    use Status::*;
    for (reported, edited, in_effect) in [
        (Up, OutOfService, OutOfService),
        (OutOfService, Up, Up),
        (Down, Up, Down),
        (Starting, OutOfService, Starting),
        (Draining, Up, Draining),
        (Down, Draining, Draining),
    ] {
        let mut node = Node::new();
        node.report("a", reported);
        node.edit("a", overriding(Some(edited)));
        assert_eq!((node.status("a"), node.counts().of(in_effect)), (Some(in_effect), 1));
        node.edit("a", overriding(None));
        assert_eq!(node.status("a"), Some(reported));
    }
}

#[test]
fn edits_outlast_a_restart_of_the_instance_but_not_its_long_absence() {
    let mut node = Node::new();
    node.add("a");
    node.edit("a", overriding(Some(Status::OutOfService)));
    for (absence, status) in [(WEEK - MILLI, Status::OutOfService), (WEEK, Status::Up)] {
        node.cancel(&key("a"), None).unwrap();
        node.wait(absence);
        node.add("a");
        assert_eq!(node.status("a"), Some(status));
    }
    assert!(matches!(node.next_unsaved_edits(), Some((_, None))), "its file is to be removed");
}

#[test]
fn an_override_until_cancel_ends_with_the_cancel_on_every_node() {
    let mut a = Node::new();
    let mut b = a.sibling("b");
    a.add("x");
    a.edit(
        "x",
        Edit {
            until_cancel: true,
            weight: Some(Some(3)),
            ..overriding(Some(Status::OutOfService))
        },
    );
    a.add("x");
    wait_together([&mut a, &mut b], 1);
    assert_eq!(b.status("x"), Some(Status::OutOfService));
    b.cancel(&key("x"), None).unwrap();
    b.add("x");
    wait_together([&mut a, &mut b], 1);
    for node in [&a, &b] {
        assert_eq!(
            (node.status("x"), node.listing(&key("x")).unwrap().weight()),
            (Some(Status::Up), Some(3))
        );
    }
}

#[test]
fn nodes_do_not_hand_expired_edits_back_and_forth() {
    let mut a = Node::with(|rules| rules.leases.edit_retention = 10 * SECOND);
    a.add("x");
    a.edit("x", overriding(Some(Status::Down)));
    a.cancel(&key("x"), None).unwrap();
    a.wait(5 * SECOND);
    let mut b = a.sibling("b");
    wait_together([&mut a, &mut b], 15);
    assert!(a.state.edits(&key("x")).is_none() && b.state.edits(&key("x")).is_none());
}

#[test]
fn an_edit_past_the_size_limit_changes_nothing() {
    let mut node = Node::new();
    node.add("a");
    let edit = Edit {
        metadata: [("note".into(), Some("x".repeat(5000)))].into(),
        ..overriding(Some(Status::Down))
    };
    assert!(
        node.prepare_edit(&key("a"), edit).unwrap_err().to_string().contains("the limit is 4096")
    );
    assert_eq!(node.status("a"), Some(Status::Up));
}
