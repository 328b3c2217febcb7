//! The aggregator's shared state. Feeds write each instance's figures to the sources, one task merges those that have
//! changed, and readers watch the resulting snapshots.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, SystemTime},
};

use muster_net::open_file_limit;
use muster_proto::ServiceName;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior},
};

use crate::{
    TurbineSettings,
    history::{self, History},
    quotas::{Party, Quotas},
    reading::Batch,
    snapshot::{Snapshot, clusters_of},
    sources::{FeedError, FeedId, Key, Origin, Sources},
};

/// With reports twice a second, a change reaches a reader within 750 ms.
const MERGE_PERIOD: Duration = Duration::from_millis(250);
/// The names of services that have left are remembered too, so that the calls to a dead service still have a callee.
const MAX_KNOWN_SERVICES: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Hub {
    pub(crate) settings: TurbineSettings,
    /// Held only to store or to copy pointers. Merging and encoding happen outside it.
    pub(crate) sources: Mutex<Sources>,
    registry_changes: Mutex<RegistryChanges>,
    pub(crate) history: RwLock<History>,
    pub(crate) snapshot: watch::Sender<Arc<Snapshot>>,
    pub(crate) quotas: Quotas,
    pub(crate) reader_panics: AtomicU64,
}

/// What the next merge learns from the registry.
#[derive(Debug, Default)]
struct RegistryChanges {
    services: HashSet<ServiceName>,
    registry_problem: Option<String>,
}

impl Hub {
    pub(crate) fn new(settings: TurbineSettings) -> Arc<Self> {
        Arc::new(Self {
            sources: Mutex::new(Sources::new(settings.stale_after, settings.drop_after)),
            registry_changes: Mutex::default(),
            history: RwLock::new(History::new(settings.history)),
            snapshot: watch::Sender::default(),
            quotas: Quotas::new(open_file_limit()),
            reader_panics: AtomicU64::new(0),
            settings,
        })
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Says that a service of this name exists, so that a Java command may be taken to call it.
    pub(crate) fn learn_service(&self, service: ServiceName) {
        self.registry_changes.lock().services.insert(service);
    }

    /// Empty if there is none.
    pub(crate) fn set_registry_problem(&self, problem: String) {
        self.registry_changes.lock().registry_problem = Some(problem);
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        origin: &Origin<'_>,
        party: Party,
    ) -> Result<Feed, FeedError> {
        let cluster = self.settings.cluster_of(&origin.key.service, &BTreeMap::new());
        let memory = self.quotas.memory(party);
        let id = self.sources.lock().open(origin, &cluster, memory)?;
        let Key { service, id: instance } = origin.key;
        tracing::debug!(%service, %instance, kind = ?origin.kind, "taking an instance's figures");
        Ok(Feed { hub: self.clone(), key: origin.key.clone(), id })
    }

    pub(crate) async fn keep_merging(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(MERGE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut known, mut next_step) = (HashSet::new(), Instant::now());
        loop {
            ticks.tick().await;
            let now = Instant::now();
            if now >= next_step {
                self.sources.lock().expire_records(now);
            }
            let mut snapshot = self.merge(&mut known, now).await;
            // After a pause it catches up by a point each tick, so that points stay a step apart.
            if now >= next_step {
                next_step += history::STEP;
                // Sparklines move, and silences grow, even when no figure changes.
                let snapshot = snapshot.get_or_insert_with(|| self.snapshot());
                self.history.write().record(snapshot, SystemTime::now());
            }
            if let Some(snapshot) = snapshot {
                self.snapshot.send_replace(snapshot);
            }
        }
    }

    /// The next snapshot, if anything has changed.
    async fn merge(&self, known: &mut HashSet<ServiceName>, now: Instant) -> Option<Arc<Snapshot>> {
        let RegistryChanges { mut services, registry_problem } =
            std::mem::take(&mut *self.registry_changes.lock());
        let mut changed = self.sources.lock().advance(now);
        services.retain(|service| !known.contains(service));
        if changed.is_empty() && services.is_empty() && registry_problem.is_none() {
            return None;
        }
        let mut snapshot = Snapshot::clone(&self.snapshot());
        if !services.is_empty() {
            if known.len() > MAX_KNOWN_SERVICES {
                known.retain(|service| snapshot.services.contains_key(service));
            }
            known.extend(services);
            changed.extend(snapshot.services.keys().cloned());
            changed.sort_unstable();
            changed.dedup();
        }
        for service in changed {
            let sources = self.sources.lock().of(&service);
            match clusters_of(&service, &sources, known) {
                clusters if clusters.is_empty() => snapshot.services.remove(&service),
                clusters => snapshot.services.insert(service, clusters),
            };
            drop(sources);
            tokio::task::coop::consume_budget().await;
        }
        snapshot.registry_problem = registry_problem.unwrap_or(snapshot.registry_problem);
        Some(Arc::new(snapshot))
    }
}

/// The one stream or poll that may update an instance's figures, until another feed takes over or this is dropped.
#[derive(Debug)]
pub(crate) struct Feed {
    hub: Arc<Hub>,
    key: Key,
    id: FeedId,
}

impl Feed {
    pub(crate) fn send(&self, batch: Batch) -> Result<(), FeedError> {
        self.hub.sources.lock().apply(&self.key, self.id, batch, Instant::now())
    }

    /// The instance has said that it is done.
    pub(crate) fn leave(self) {
        self.hub.sources.lock().close(&self.key, self.id, true);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.hub.sources.lock().close(&self.key, self.id, false);
    }
}
