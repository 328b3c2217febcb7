//! The core's rules, one at a time, on a clock that the test moves.

mod clocks;
mod cluster;
mod drains;
mod edits;
mod leases;
mod preservation;
mod refreshes;
mod restarts;
mod watches;

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    task::Waker,
    time::Duration,
};

use super::{ChangeKind, Origin, Rules, State, Update, WatcherId, WatcherInfo};
use crate::model::{
    Edit, Fact, InstanceKey, NodeId, Now, Registration, ServiceName, Stamp, Status, Tick,
};

const SECOND: Duration = Duration::from_secs(1);
const MILLI: Duration = Duration::from_millis(1);
const LEASE: Duration = Duration::from_secs(90);
const HOLD: Duration = Duration::from_secs(300);
const GRACE: Duration = Duration::from_secs(5);

fn key(id: &str) -> InstanceKey {
    InstanceKey::new("cart", id).unwrap()
}

fn cart() -> ServiceName {
    key("any").service
}

fn reporting(status: Status) -> Registration {
    Registration { host: "127.0.0.1".into(), port: 8080, status, ..Registration::default() }
}

fn overriding(status: Option<Status>) -> Edit {
    Edit { status: Some(status), ..Edit::default() }
}

/// A core, and all that it has published.
struct Node {
    state: State,
    url: String,
    published: BTreeMap<String, Fact>,
}

impl Node {
    fn new() -> Self {
        Self::at("a", Now { tick: Tick(0), wall: 1_700_000_000_000 }, Rules::default())
    }

    fn with(change: impl FnOnce(&mut Rules)) -> Self {
        let mut rules = Rules::default();
        change(&mut rules);
        Self::at("a", Self::new().now(), rules)
    }

    fn at(url: &str, now: Now, rules: Rules) -> Self {
        Self {
            state: State::new(NodeId(fastrand::u64(..)), url, rules, now),
            url: url.into(),
            published: BTreeMap::new(),
        }
    }

    /// Another node that starts now.
    fn sibling(&self, url: &str) -> Self {
        Self::at(url, self.now(), self.rules.clone())
    }

    /// Moves the clock, waking only when the core asks to be woken.
    fn wait(&mut self, span: Duration) {
        let end = self.now().tick + span;
        while self.now().tick < end {
            let tick = self.next_deadline().min(end);
            let now = Now { tick, wall: self.now().wall_at(tick) };
            if tick == self.next_deadline() {
                self.advance(now);
            } else {
                self.now = now;
            }
        }
    }

    fn add(&mut self, id: &str) -> Stamp {
        self.report(id, Status::Up)
    }

    fn report(&mut self, id: &str, status: Status) -> Stamp {
        self.register(&key(id), reporting(status), LEASE, Origin::Direct, None).unwrap()
    }

    fn connect(&mut self, id: &str) -> Stamp {
        self.attach(&key(id), reporting(Status::Up), None).unwrap()
    }

    fn beat(&mut self, id: &str) -> bool {
        self.renew(&key(id), Origin::Direct).is_some()
    }

    fn edit(&mut self, id: &str, edit: Edit) -> Stamp {
        let edits = self.prepare_edit(&key(id), edit).unwrap();
        self.apply_saved_edits(&key(id), &edits);
        edits.stamp()
    }

    fn status(&self, id: &str) -> Option<Status> {
        self.listing(&key(id)).map(|listing| listing.status())
    }

    fn lists(&self, id: &str) -> bool {
        self.status(id).is_some()
    }

    fn is_suspect(&self, id: &str) -> bool {
        self.listing(&key(id)).expect("it is listed").suspect
    }

    fn changes(&self) -> Vec<(String, ChangeKind)> {
        self.recent_changes()
            .changes
            .iter()
            .map(|change| (change.listing.id.to_string(), change.kind))
            .collect()
    }

    /// Brings `other` up to date with this node.
    fn tell(&mut self, other: &mut Self) {
        self.start_publishing();
        other.start_publishing();
        for fact in self.take_facts(usize::MAX) {
            let subject = match &fact {
                Fact::Instance(key, _) => key.to_string(),
                Fact::Caller(key, _) => format!("{key:?}"),
            };
            self.published.insert(subject, fact);
        }
        other.admit(
            self.node,
            &self.url,
            Duration::ZERO,
            self.published.values().cloned().collect(),
        );
    }

    /// A watcher of `cart` that has acknowledged its first snapshot.
    fn caller(&mut self, id: &str) -> WatcherId {
        let watcher = self.watcher(id, false);
        self.subscribe(watcher, Some(cart())).unwrap();
        self.catch_up(watcher);
        watcher
    }

    fn watcher(&mut self, id: &str, observer: bool) -> WatcherId {
        let may_discover = Box::new(|service: &str| service != "secret");
        let client = [127, 0, 0, 1].into();
        self.open_watch(WatcherInfo {
            id: id.into(),
            name: "shop".into(),
            client,
            observer,
            may_discover,
        })
        .unwrap()
    }

    /// Takes and acknowledges a watcher's updates, and describes them.
    fn catch_up(&mut self, watcher: WatcherId) -> Vec<String> {
        let mut described = Vec::new();
        while let Some(update) = self.next_update(watcher, Waker::noop()) {
            let Update::Service { service, revision, snapshot, listings, removals } = update else {
                described.push("caught up".into());
                continue;
            };
            self.acknowledge(watcher, &service, revision);
            let listed = listings
                .iter()
                .map(|listing| format!(" {}={}", listing.id, listing.status().name()));
            let removed = removals.iter().map(|(id, kind)| format!(" {id} {}", kind.name()));
            let form = if snapshot { "snapshot" } else { "delta" };
            described
                .push(format!("{service} {form}:{}", listed.chain(removed).collect::<String>()));
        }
        described
    }
}

/// Lets time pass on nodes that hear each other.
fn wait_together(mut nodes: [&mut Node; 2], seconds: u64) {
    for _ in 0..seconds {
        nodes.iter_mut().for_each(|node| node.wait(SECOND));
        let [one, other] = &mut nodes;
        one.tell(other);
        other.tell(one);
    }
}

impl Deref for Node {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
