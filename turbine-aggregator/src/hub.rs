//! The aggregator's shared state. Feeds write each instance's figures to the sources, one task merges those that have
//! changed, and readers watch the resulting snapshots.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use muster_net::open_file_limit;
use muster_proto::ServiceName;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, time::Instant};

use crate::{
    TurbineSettings,
    history::History,
    quotas::{Party, Quotas},
    reading::Batch,
    snapshot::Snapshot,
    sources::{FeedError, FeedId, Key, Origin, Sources},
};

/// How long reporters go on sending their attempts at a service after its totals were last read.
const ATTEMPTS_WANTED_FOR: Duration = Duration::from_secs(60);
/// Every reporter is sent the whole list.
const MAX_WANTED: usize = 1_000;

#[derive(Debug)]
pub(crate) struct Hub {
    pub(crate) settings: TurbineSettings,
    /// Held only to store, to copy pointers, or to end one service's step. Merging and encoding happen outside it.
    pub(crate) sources: Mutex<Sources>,
    registry_changes: Mutex<RegistryChanges>,
    pub(crate) history: RwLock<History>,
    pub(crate) snapshot: watch::Sender<Arc<Snapshot>>,
    /// The services whose attempts reporters should send, and when that was last asked for.
    pub(crate) wanted_attempts: watch::Sender<BTreeMap<ServiceName, Instant>>,
    pub(crate) quotas: Quotas,
    pub(crate) reader_panics: AtomicU64,
}

/// What the next merge learns from the registry.
#[derive(Debug, Default)]
pub(crate) struct RegistryChanges {
    pub(crate) services: HashSet<ServiceName>,
    /// Each instance's host and IP address. One that has left has none.
    pub(crate) hosts: HashMap<Key, Vec<String>>,
    pub(crate) registry_problem: Option<String>,
}

impl Hub {
    pub(crate) fn new(settings: TurbineSettings) -> Arc<Self> {
        Arc::new(Self {
            sources: Mutex::new(Sources::new(settings.stale_after, settings.drop_after)),
            registry_changes: Mutex::default(),
            history: RwLock::new(History::new(settings.history)),
            snapshot: watch::Sender::default(),
            wanted_attempts: watch::Sender::default(),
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

    /// Says where an instance is, so that a Java client of that host may be taken to call its service.
    pub(crate) fn learn_hosts(&self, instance: Key, hosts: Vec<String>) {
        self.registry_changes.lock().hosts.insert(instance, hosts);
    }

    /// Empty if there is none.
    pub(crate) fn set_registry_problem(&self, problem: String) {
        self.registry_changes.lock().registry_problem = Some(problem);
    }

    pub(crate) fn take_registry_changes(&self) -> RegistryChanges {
        std::mem::take(&mut *self.registry_changes.lock())
    }

    pub(crate) fn want_attempts_at(&self, service: ServiceName) {
        self.wanted_attempts.send_if_modified(|wanted| {
            (wanted.len() < MAX_WANTED || wanted.contains_key(&service))
                && wanted.insert(service, Instant::now()).is_none()
        });
    }

    pub(crate) fn expire_wanted_attempts(&self, now: Instant) {
        self.wanted_attempts.send_if_modified(|wanted| {
            wanted.extract_if(.., |_, asked| now - *asked >= ATTEMPTS_WANTED_FOR).count() > 0
        });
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
