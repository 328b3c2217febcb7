//! Runs the state machine of `state`, which has no I/O of its own: gives it a lock and a clock, and performs its effects.

mod storage;

use std::{
    collections::BTreeSet,
    fmt,
    sync::Arc,
    task::Waker,
    time::{Duration, SystemTime},
};

use futures_util::{Stream, stream};
use muster_server_kit::Journal;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::{Instant, sleep, timeout},
};

use self::storage::Storage;
use crate::{
    disk::Disk,
    model::{InstanceKey, NodeId, Now, Stamp, Tick},
    state::{Change, DrainReport, Event, Rules, State},
};

/// How many events a reader may fall behind by before it loses some.
const EVENT_BACKLOG: usize = 4096;

/// The URLs of the nodes that clients may use.
pub(crate) type NodeUrls = BTreeSet<Arc<str>>;

/// A cheap handle on one node's state.
#[derive(Clone)]
pub(crate) struct Registry(Arc<Inner>);

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

struct Inner {
    locked: Mutex<Locked>,
    rules: Rules,
    started: Instant,
    wall_clock: Box<dyn Fn() -> u64 + Send + Sync>,
    storage: Storage,
    journal: Journal,
    earlier_deadline: Notify,
    facts: Notify,
    drains: watch::Sender<()>,
    nodes: watch::Sender<NodeUrls>,
    serving: watch::Sender<bool>,
    events: broadcast::Sender<Event>,
    transitions: broadcast::Sender<Change>,
}

#[derive(Debug)]
struct Locked {
    state: State,
    /// When the timer task will next wake by itself.
    armed: Tick,
}

impl Registry {
    /// `wall_clock` gives milliseconds since the Unix epoch.
    pub(crate) fn new(
        node: NodeId,
        url: &str,
        rules: Rules,
        disk: Disk,
        journal: Journal,
        wall_clock: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Self {
        let started = Instant::now();
        let state = State::new(node, url, rules.clone(), Now { tick: Tick(0), wall: wall_clock() });
        Self(Arc::new(Inner {
            nodes: watch::Sender::new(state.node_urls()),
            serving: watch::Sender::new(state.is_serving()),
            locked: Mutex::new(Locked { state, armed: Tick::NEVER }),
            rules,
            started,
            wall_clock: Box::new(wall_clock),
            storage: Storage::new(disk),
            journal,
            earlier_deadline: Notify::new(),
            facts: Notify::new(),
            drains: watch::Sender::new(()),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            transitions: broadcast::Sender::new(EVENT_BACKLOG),
        }))
    }

    /// Runs `work` on the state as it is at this instant. Everything in one call is one snapshot and one atomic step.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let inner = &*self.0;
        let mut guard = inner.locked.lock();
        let Locked { state, armed } = &mut *guard;
        state.advance(Now { tick: Tick(0) + inner.started.elapsed(), wall: (inner.wall_clock)() });
        let result = work(state);
        let effects = state.take_effects();
        // These are sent under the lock, so that they arrive in the order in which they happened.
        if effects.nodes_changed {
            let urls = state.node_urls();
            inner.nodes.send_if_modified(|known| std::mem::replace(known, urls) != *known);
        }
        for event in &effects.events {
            if inner.events.receiver_count() > 0 {
                _ = inner.events.send(event.clone());
            }
            if event.is_transition {
                _ = inner.transitions.send(event.change.clone());
            }
        }
        let (deadline, has_facts) = (state.next_deadline(), state.has_facts());
        let rearm = deadline < *armed;
        *armed = deadline.min(*armed);
        drop(guard);

        effects.wakers.into_iter().for_each(Waker::wake);
        for (wanted, task) in [
            (has_facts, &inner.facts),
            (rearm, &inner.earlier_deadline),
            (effects.snapshot_stale, &inner.storage.snapshot_stale),
            (effects.edits_unsaved, &inner.storage.edits_unsaved),
        ] {
            if wanted {
                task.notify_one();
            }
        }
        if effects.drains_moved {
            // This fails, at no cost, when no drain is under way.
            _ = inner.drains.send(());
        }
        effects.events.iter().for_each(log);
        result
    }

    /// Expires each lease at its deadline.
    pub(crate) async fn keep_time(self) {
        loop {
            self.with(|_| ());
            let wait = {
                let Locked { state, armed } = &mut *self.0.locked.lock();
                *armed = state.next_deadline();
                armed.since(state.now().tick)
            };
            _ = timeout(wait, self.0.earlier_deadline.notified()).await;
        }
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.0.rules
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.0.journal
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
    pub(crate) fn pause_lists(&self) -> ListsPaused {
        self.change_serving(State::pause_lists);
        ListsPaused(self.clone())
    }

    /// This node's account of a drain: once it has seen the write stamped `since`, and then whenever that changes.
    pub(crate) fn drain_report(
        &self,
        key: InstanceKey,
        since: Stamp,
    ) -> impl Stream<Item = DrainReport> + use<> {
        /// Polling callers are released by time alone.
        const REVIEW: Duration = Duration::from_millis(100);
        /// Lets a crowd's acknowledgements be counted together.
        const PAUSE: Duration = Duration::from_millis(1);
        let follower = (self.clone(), key, self.0.drains.subscribe(), None);
        stream::unfold(follower, move |(registry, key, mut moved, last)| async move {
            loop {
                let report = registry.with(|state| state.drain_report(&key, since));
                if let Some(report) = report.filter(|report| Some(report) != last.as_ref()) {
                    return Some((report.clone(), (registry, key, moved, Some(report))));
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
}

/// Each change is logged by the node that holds the lease, so a cluster's logs tell it once.
fn log(Event { change: Change { service, listing, kind }, lease_origin, .. }: &Event) {
    let (id, status, kind) = (&*listing.id, listing.status().name(), kind.name());
    if lease_origin.is_some() {
        tracing::info!(%service, id, status, "instance {kind}");
    } else {
        tracing::debug!(%service, id, status, "instance {kind}");
    }
}

/// Keeps lists refused.
#[derive(Debug)]
pub(crate) struct ListsPaused(Registry);

impl Drop for ListsPaused {
    fn drop(&mut self) {
        self.0.change_serving(State::resume_lists);
    }
}

/// Milliseconds since the Unix epoch.
pub(crate) fn wall_clock() -> u64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    wall.as_millis().try_into().unwrap_or(u64::MAX)
}
