//! Where the figures meet: feeds write to the sources, one task merges, and readers watch the board.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use muster_net::open_file_limit;
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior},
};

use crate::{
    TurbineSettings,
    board::{Board, clusters_of},
    history::{self, History},
    reading::Batch,
    shares::{Party, Shares},
    sources::{FeedId, Key, NoFeed, Origin, Sources},
};

/// With reports twice a second, a change reaches a reader within 750 ms.
const MERGE_PERIOD: Duration = Duration::from_millis(250);
/// The names of services that have left are remembered too, so that the calls to a dead service still have a callee.
const MAX_KNOWN_SERVICES: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) struct Hub(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: Arc<TurbineSettings>,
    /// Held only to store or to copy pointers. Merging and encoding happen outside it.
    sources: Mutex<Sources>,
    news: Mutex<News>,
    history: RwLock<History>,
    board: watch::Sender<Arc<Board>>,
    shares: Shares,
    reader_panics: AtomicU64,
}

/// What the next merge learns from the registry.
#[derive(Debug, Default)]
struct News {
    services: HashSet<Arc<str>>,
    registry_problem: Option<String>,
}

impl Hub {
    pub(crate) fn new(settings: Arc<TurbineSettings>) -> Self {
        Self(Arc::new(Shared {
            sources: Mutex::new(Sources::new(settings.stale_after, settings.drop_after)),
            news: Mutex::default(),
            history: RwLock::new(History::new(settings.history)),
            board: watch::Sender::default(),
            shares: Shares::new(open_file_limit()),
            reader_panics: AtomicU64::new(0),
            settings,
        }))
    }

    pub(crate) fn settings(&self) -> &TurbineSettings {
        &self.0.settings
    }

    pub(crate) fn sources(&self) -> MutexGuard<'_, Sources> {
        self.0.sources.lock()
    }

    pub(crate) fn shares(&self) -> &Shares {
        &self.0.shares
    }

    pub(crate) fn reader_panics(&self) -> u64 {
        self.0.reader_panics.load(Relaxed)
    }

    pub(crate) fn count_reader_panic(&self) {
        self.0.reader_panics.fetch_add(1, Relaxed);
    }

    pub(crate) fn history(&self) -> RwLockReadGuard<'_, History> {
        self.0.history.read()
    }

    pub(crate) fn board(&self) -> Arc<Board> {
        self.0.board.borrow().clone()
    }

    pub(crate) fn boards(&self) -> watch::Receiver<Arc<Board>> {
        self.0.board.subscribe()
    }

    /// Says that a service of this name exists, so that a Java command may be taken to call it.
    pub(crate) fn learn_service(&self, service: Arc<str>) {
        self.0.news.lock().services.insert(service);
    }

    /// Empty if there is none.
    pub(crate) fn set_registry_problem(&self, problem: String) {
        self.0.news.lock().registry_problem = Some(problem);
    }

    pub(crate) fn open(&self, origin: &Origin<'_>, party: Party) -> Result<Feed, NoFeed> {
        let cluster = self.settings().cluster_of(&origin.key.service, &BTreeMap::new());
        let memory = self.shares().memory(party);
        let id = self.sources().open(origin, &cluster, memory)?;
        let Key { service, id: instance } = origin.key;
        tracing::debug!(%service, %instance, kind = ?origin.kind, "taking an instance's figures");
        Ok(Feed { hub: self.clone(), key: origin.key.clone(), id })
    }

    pub(crate) async fn keep_merging(self) {
        let mut ticks = tokio::time::interval(MERGE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut known, mut next_step) = (HashSet::new(), Instant::now());
        loop {
            ticks.tick().await;
            let now = Instant::now();
            if now >= next_step {
                self.sources().expire_records(now);
            }
            let mut board = self.merge(&mut known, now).await;
            // After a pause it catches up by a point each tick, so that points stay a step apart.
            if now >= next_step {
                next_step += history::STEP;
                // Sparklines move, and silences grow, even when no figure changes.
                let board = board.get_or_insert_with(|| self.board());
                self.0.history.write().record(board, SystemTime::now());
            }
            if let Some(board) = board {
                self.0.board.send_replace(board);
            }
        }
    }

    /// The next board, if anything has changed.
    async fn merge(&self, known: &mut HashSet<Arc<str>>, now: Instant) -> Option<Arc<Board>> {
        let News { mut services, registry_problem } = std::mem::take(&mut *self.0.news.lock());
        let mut changed = self.sources().advance(now);
        services.retain(|service| !known.contains(service));
        if changed.is_empty() && services.is_empty() && registry_problem.is_none() {
            return None;
        }
        let mut board = Board::clone(&self.board());
        if !services.is_empty() {
            if known.len() > MAX_KNOWN_SERVICES {
                known.retain(|service| board.services.contains_key(service));
            }
            known.extend(services);
            changed.extend(board.services.keys().cloned());
            changed.sort_unstable();
            changed.dedup();
        }
        for service in changed {
            let sources = self.sources().of(&service);
            match clusters_of(&service, &sources, known) {
                clusters if clusters.is_empty() => board.services.remove(&service),
                clusters => board.services.insert(service, clusters),
            };
            drop(sources);
            tokio::task::coop::consume_budget().await;
        }
        board.registry_problem = registry_problem.unwrap_or(board.registry_problem);
        Some(Arc::new(board))
    }
}

/// The right to give one instance's figures, until another feed takes over or this is dropped.
#[derive(Debug)]
pub(crate) struct Feed {
    hub: Hub,
    key: Key,
    id: FeedId,
}

impl Feed {
    pub(crate) fn send(&self, batch: Batch) -> Result<(), NoFeed> {
        self.hub.sources().apply(&self.key, self.id, batch, Instant::now())
    }

    /// The instance has said that it is done.
    pub(crate) fn leave(self) {
        self.hub.sources().close(&self.key, self.id, true);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.hub.sources().close(&self.key, self.id, false);
    }
}
