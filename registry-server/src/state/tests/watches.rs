use super::*;
use crate::model::parse_service;

#[test]
fn a_watch_is_a_snapshot_and_then_merged_changes() {
    let mut node = Node::new();
    node.add("a");
    node.add("b");
    let watcher = node.watcher("w", false);
    node.subscribe(watcher, Some(cart())).unwrap();
    assert_eq!(node.catch_up(watcher), ["cart snapshot: a=UP b=UP"]);

    node.take_effects();
    node.beat("a");
    assert!(node.take_effects().wakers.is_empty());
    node.report("a", Status::Down);
    node.report("a", Status::Starting);
    node.cancel(&key("b"), None).unwrap();
    assert_eq!(node.take_effects().wakers.len(), 1);
    assert_eq!(node.catch_up(watcher), ["cart delta: a=STARTING b cancelled"]);
    node.wait(LEASE);
    assert_eq!(node.catch_up(watcher), ["cart delta: a lapsed"]);

    node.unsubscribe(watcher, Some(cart()));
    node.add("a");
    assert!(node.catch_up(watcher).is_empty());
}

#[test]
fn a_watcher_that_is_far_behind_gets_a_fresh_snapshot() {
    let mut node = Node::new();
    let watcher = node.caller("w");
    for id in (0..2000).map(|id| id.to_string()) {
        node.add(&id);
        node.cancel(&key(&id), None).unwrap();
    }
    node.add("a");
    assert_eq!(node.catch_up(watcher), ["cart snapshot: a=UP"]);
}

#[test]
fn a_watch_of_everything_shows_only_what_may_be_discovered() {
    let mut node = Node::new();
    let add = |node: &mut Node, service| {
        node.attach(&InstanceKey::new(service, "a").unwrap(), reporting(Status::Up), None)
    };
    add(&mut node, "cart").unwrap();
    add(&mut node, "secret").unwrap();
    let watcher = node.watcher("w", true);
    node.subscribe(watcher, None).unwrap();
    assert_eq!(node.catch_up(watcher), ["cart snapshot: a=UP", "caught up"]);
    add(&mut node, "secret").unwrap();
    add(&mut node, "Stock").unwrap();
    assert_eq!(node.catch_up(watcher), ["stock snapshot: a=UP"]);
}

#[test]
fn watchers_and_subscriptions_are_limited() {
    let mut node =
        Node::with(|rules| (rules.capacity.watchers, rules.capacity.subscriptions) = (1, 1));
    let watcher = node.caller("w");
    assert!(
        node.subscribe(watcher, None).unwrap_err().to_string().contains("capacity.subscriptions")
    );
    let info = WatcherInfo {
        client: [127, 0, 0, 1].into(),
        id: "x".into(),
        name: "x".into(),
        observer: true,
        may_discover: Box::new(|_| true),
    };
    assert!(node.open_watch(info).unwrap_err().to_string().contains("capacity.watchers"));
    node.close_watch(watcher);
    node.caller("x");
}

#[test]
fn one_clients_watchers_cannot_multiply_subscriptions_without_bound() {
    let mut node =
        Node::with(|rules| (rules.capacity.watchers, rules.capacity.subscriptions) = (2, 30));
    let [first, second] = ["a", "b"].map(|id| node.watcher(id, true));
    let subscribe = |node: &mut Node, watcher| {
        let names = (0..30).map(|number| parse_service(&number.to_string()).ok());
        names.filter(|name| node.subscribe(watcher, name.clone()).is_ok()).count()
    };
    assert_eq!([first, second].map(|watcher| subscribe(&mut node, watcher)), [30, 10]);
    node.close_watch(first);
    assert_eq!(subscribe(&mut node, second), 30);
}
