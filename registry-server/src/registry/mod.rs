//! The driver: it gives the core its lock and its clock, and carries out what the core asks for.

mod storage;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
    time::{Duration, SystemTime},
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::{Instant, sleep, timeout},
};

use self::storage::Storage;
use crate::{
    disk::Disk,
    model::{InstanceKey, NodeId, Now, Stamp, Tick},
    state::{Change, ChangeKind, Event, Holdouts, Rules, State},
};

/// How many events a reader may fall behind by before it loses some.
const EVENT_BACKLOG: usize = 4096;

/// The URLs of the nodes that clients may use.
pub(crate) type NodeUrls = BTreeSet<Arc<str>>;

/// A cheap handle on one node's state.
#[derive(Debug, Clone)]
pub(crate) struct Registry(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    guarded: Mutex<Guarded>,
    rules: Rules,
    started: Instant,
    storage: Storage,
    earlier_deadline: Notify,
    facts: Notify,
    drains: watch::Sender<()>,
    nodes: watch::Sender<NodeUrls>,
    serving: watch::Sender<bool>,
    events: broadcast::Sender<Event>,
    transitions: broadcast::Sender<Change>,
    changes: [AtomicU64; ChangeKind::ALL.len()],
}

#[derive(Debug)]
struct Guarded {
    state: State,
    /// When the timer task will next wake by itself.
    armed: Tick,
}

impl Registry {
    pub(crate) fn new(node: NodeId, url: &str, rules: Rules, disk: Disk) -> Self {
        let started = Instant::now();
        let state = State::new(node, url, rules.clone(), now(started));
        Self(Arc::new(Shared {
            nodes: watch::Sender::new(state.node_urls()),
            serving: watch::Sender::new(state.is_serving()),
            guarded: Mutex::new(Guarded { state, armed: Tick::NEVER }),
            rules,
            started,
            storage: Storage::new(disk),
            earlier_deadline: Notify::new(),
            facts: Notify::new(),
            drains: watch::Sender::new(()),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            transitions: broadcast::Sender::new(EVENT_BACKLOG),
            changes: Default::default(),
        }))
    }

    /// Runs `work` on the state as it is at this instant. Everything in one call is one snapshot and one atomic step.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let shared = &*self.0;
        let mut guard = shared.guarded.lock();
        let Guarded { state, armed } = &mut *guard;
        state.advance(now(shared.started));
        let result = work(state);
        let effects = state.take_effects();
        // These are sent under the lock, so that they arrive in the order in which they happened.
        if effects.nodes_changed {
            let urls = state.node_urls();
            shared.nodes.send_if_modified(|known| std::mem::replace(known, urls) != *known);
        }
        if !effects.events.is_empty() && shared.events.receiver_count() > 0 {
            effects.events.iter().for_each(|event| _ = shared.events.send(event.clone()));
        }
        for event in effects.events.iter().filter(|event| event.is_transition) {
            _ = shared.transitions.send(event.change.clone());
        }
        let (deadline, has_facts) = (state.next_deadline(), state.has_facts());
        let rearm = deadline < *armed;
        *armed = deadline.min(*armed);
        drop(guard);

        effects.wakers.into_iter().for_each(Waker::wake);
        for (wanted, task) in [
            (has_facts, &shared.facts),
            (rearm, &shared.earlier_deadline),
            (effects.snapshot_stale, &shared.storage.snapshot_stale),
            (effects.edits_unsaved, &shared.storage.edits_unsaved),
        ] {
            if wanted {
                task.notify_one();
            }
        }
        if effects.drains_moved {
            // This fails, at no cost, when no drain is under way.
            _ = shared.drains.send(());
        }
        effects.events.iter().for_each(|event| self.record(event));
        result
    }

    /// Expires each lease at its deadline.
    pub(crate) async fn keep_time(self) {
        loop {
            self.with(|_| ());
            let wait = {
                let Guarded { state, armed } = &mut *self.0.guarded.lock();
                *armed = state.next_deadline();
                armed.since(state.now().tick)
            };
            _ = timeout(wait, self.0.earlier_deadline.notified()).await;
        }
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.0.rules
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    /// Every change of the merged view from now on. A reader that lags must read the view again.
    pub(crate) fn events(&self) -> broadcast::Receiver<Event> {
        self.0.events.subscribe()
    }

    /// Those of the [events](Self::events) by which an instance comes, goes, or has another status.
    pub(crate) fn transitions(&self) -> broadcast::Receiver<Change> {
        self.0.transitions.subscribe()
    }

    /// How many changes of this kind the view has had.
    pub(crate) fn change_count(&self, kind: ChangeKind) -> u64 {
        self.0.changes[kind as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn nodes(&self) -> watch::Receiver<NodeUrls> {
        self.0.nodes.subscribe()
    }

    /// Follows [`State::is_serving`].
    pub(crate) fn serving(&self) -> watch::Receiver<bool> {
        self.0.serving.subscribe()
    }

    /// Waits until there may be facts to publish. Only one task may.
    pub(crate) async fn facts_waiting(&self) {
        self.0.facts.notified().await;
    }

    /// Refuses lists until the result is dropped.
    pub(crate) fn pause_lists(&self) -> ListsHeld {
        self.hold_lists()
    }

    pub(crate) fn hold_lists(&self) -> ListsHeld {
        self.change_serving(State::hold_lists);
        ListsHeld(self.clone())
    }

    /// This node's account of a drain: once it has seen the write stamped `since`, and then whenever that changes.
    pub(crate) fn holdouts(
        &self,
        key: InstanceKey,
        since: Stamp,
    ) -> impl Stream<Item = Holdouts> + use<> {
        /// Polling callers are released by time alone.
        const REVIEW: Duration = Duration::from_millis(100);
        /// Lets a crowd's acknowledgements be counted together.
        const PAUSE: Duration = Duration::from_millis(1);
        let follower = (self.clone(), key, self.0.drains.subscribe(), None);
        stream::unfold(follower, move |(registry, key, mut moved, last)| async move {
            loop {
                let holdouts = registry.with(|state| state.holdouts(&key, since));
                if let Some(holdouts) = holdouts.filter(|holdouts| Some(holdouts) != last.as_ref())
                {
                    return Some((holdouts.clone(), (registry, key, moved, Some(holdouts))));
                }
                sleep(PAUSE).await;
                _ = timeout(REVIEW, moved.changed()).await;
            }
        })
    }

    fn change_serving(&self, change: impl FnOnce(&mut State)) {
        self.with(|state| {
            change(state);
            self.0.serving.send_replace(state.is_serving());
        });
    }

    /// Each change is logged by the node that holds the lease, so a cluster's logs tell it once.
    fn record(&self, Event { change: Change { service, listing, kind }, held, .. }: &Event) {
        self.0.changes[*kind as usize].fetch_add(1, Ordering::Relaxed);
        let (id, status, kind) = (&*listing.id, listing.status().name(), kind.name());
        if held.is_some() {
            tracing::info!(%service, id, status, "instance {kind}");
        } else {
            tracing::debug!(%service, id, status, "instance {kind}");
        }
    }
}

/// Keeps lists refused.
#[derive(Debug)]
pub(crate) struct ListsHeld(Registry);

impl Drop for ListsHeld {
    fn drop(&mut self) {
        self.0.change_serving(State::release_lists);
    }
}

fn now(started: Instant) -> Now {
    Now { tick: Tick(0) + started.elapsed(), wall: wall_clock() }
}

/// Milliseconds since the Unix epoch.
pub(crate) fn wall_clock() -> u64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    wall.as_millis().try_into().unwrap_or(u64::MAX)
}
