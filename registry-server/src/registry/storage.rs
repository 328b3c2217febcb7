//! Writes the state to disk. An edit is written before it takes effect, so that none that was acknowledged is lost. The
//! rest is written in the background, since clients can register again.

use std::{collections::BTreeMap, iter, sync::Arc, time::Duration};

use muster_net::cause::WithCauses;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};

use super::Registry;
use crate::{
    disk::{Disk, DiskError},
    model::{Edit, InstanceKey, Listing, Rejection},
    state::SavedInstance,
};

/// The pause after a snapshot grows with the registry, so that snapshots take the same small share of a core at any size.
const PAUSE_PER_INSTANCE: Duration = Duration::from_micros(200);
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// How many instances to read under the lock at a time.
const BATCH: usize = 256;

const ALIVE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Edits,
    Snapshot,
    AliveMark,
}

#[derive(Debug)]
pub(super) struct Storage {
    disk: Disk,
    /// Held from reading an instance's edits until they are written, so that an older version never lands on a newer.
    edits_lock: Arc<tokio::sync::Mutex<()>>,
    /// The same for the snapshot.
    snapshot_lock: Mutex<()>,
    problems: Mutex<BTreeMap<Part, Arc<DiskError>>>,
    pub(super) snapshot_stale: Notify,
    pub(super) edits_unsaved: Notify,
}

impl Storage {
    pub(super) fn new(disk: Disk) -> Self {
        let (edits_lock, snapshot_lock, problems, snapshot_stale, edits_unsaved) =
            Default::default();
        Self { disk, edits_lock, snapshot_lock, problems, snapshot_stale, edits_unsaved }
    }

    fn is_failing(&self, part: Part) -> bool {
        self.problems.lock().contains_key(&part)
    }

    /// Keeps a write's outcome for the health details, and logs it when it differs from the last.
    fn record_outcome(
        &self,
        part: Part,
        outcome: Result<(), DiskError>,
    ) -> Result<(), Arc<DiskError>> {
        let outcome = outcome.map_err(Arc::new);
        let mut problems = self.problems.lock();
        match &outcome {
            Ok(()) if problems.remove(&part).is_some() => {
                tracing::info!(?part, "the data folder can be written again")
            }
            Err(problem) if problems.insert(part, problem.clone()).is_none() => {
                tracing::error!("{}", WithCauses(problem))
            }
            _ => {}
        }
        outcome
    }
}

impl Registry {
    /// Applies an operator's edit once it is on disk, and records it. If it cannot be written, nothing changes.
    ///
    /// `by` is for the log, and `person` for the journal.
    pub(crate) async fn edit(
        &self,
        key: &InstanceKey,
        edit: Edit,
        by: &str,
        person: &str,
    ) -> Result<Listing, Rejection> {
        let guard = self.0.storage.edits_lock.clone().lock_owned().await;
        let (key, by) = (key.clone(), by.to_owned());
        let entry = edit.entry(&key).done_by(person);
        // This runs to its end even if the caller goes away, so the disk and the view never disagree.
        self.blocking(move |registry| {
            let _guard = guard;
            // Metadata values may be secrets.
            let (status, weight, metadata) = (edit.status, edit.weight, Vec::from_iter(edit.metadata.keys().cloned()));
            let edits = registry.with(|state| state.prepare_edit(&key, edit))?;
            let storage = &registry.0.storage;
            storage
                .record_outcome(Part::Edits, storage.disk.save_edits(&key, Some(&edits)))
                // The file may have been replaced before the failure, so it is written again as it should be.
                .inspect_err(|_| registry.with(|state| state.edits_not_saved(key.clone())))
                .inspect_err(|_| storage.edits_unsaved.notify_one())
                .map_err(|error| Rejection::NotSaved(error))?;
            let status = status.map(|status| status.map_or("cleared", |status| status.name()));
            let weight = weight.map(|weight| weight.map_or("cleared".into(), |weight| weight.to_string()));
            tracing::info!(instance = %key, by, status, weight, ?metadata, "an operator edited an instance");
            registry.journal().record(entry);
            registry.with(|state| state.apply_saved_edits(&key, &edits)).ok_or(Rejection::NotFound(key))
        })
        .await
    }

    /// Why the disk is not up to date, if it is not.
    pub(crate) fn storage_problem(&self) -> Option<String> {
        self.0.storage.problems.lock().values().next().map(|error| WithCauses(error).to_string())
    }

    /// Writes what changes, for ever. Start it only once the last snapshot has been used, as it replaces that.
    pub(crate) async fn keep_saving(self) {
        let storage = &self.0.storage;
        let edits = async {
            loop {
                storage.edits_unsaved.notified().await;
                while storage.is_failing(Part::Edits) || self.save_edits().await.is_err() {
                    sleep(RETRY).await;
                    // A refused edit may leave nothing to write, and then only a trial shows that the disk has room again.
                    if self.save_edits().await.is_ok() {
                        self.write(Part::Edits, Disk::try_edits).await;
                    }
                }
            }
        };
        let snapshots = async {
            loop {
                // The first is written at once, or the alive mark would make an earlier run's snapshot look current.
                while self.save_snapshot().await.is_err() {
                    sleep(RETRY).await;
                }
                let pause =
                    sleep(MIN_PAUSE.max(PAUSE_PER_INSTANCE * self.with(|state| state.size())));
                let due = async { tokio::join!(pause, storage.snapshot_stale.notified()) };
                tokio::select! {
                    _ = due => {}
                    () = self.keep_marking_alive() => {}
                }
            }
        };
        tokio::join!(edits, snapshots);
    }

    /// Writes all that has not been written. Failures are logged.
    pub(crate) async fn save_all(&self) {
        _ = self.save_edits().await;
        _ = self.save_snapshot().await;
    }

    /// Writes the edits that came from peers, and removes those that have gone.
    async fn save_edits(&self) -> Result<(), Arc<DiskError>> {
        loop {
            let guard = self.0.storage.edits_lock.clone().lock_owned().await;
            let Some((key, edits)) = self.with(|state| state.next_unsaved_edits()) else {
                return Ok(());
            };
            self.blocking(move |registry| {
                let (_guard, storage) = (guard, &registry.0.storage);
                // A removal works on a full disk too, so a success here ends no problem.
                let saved = storage.disk.save_edits(&key, edits.as_deref());
                saved
                    .or_else(|error| storage.record_outcome(Part::Edits, Err(error)))
                    .inspect_err(|_| registry.with(|state| state.edits_not_saved(key)))
            })
            .await?;
        }
    }

    async fn save_snapshot(&self) -> Result<(), Arc<DiskError>> {
        self.blocking(|registry| {
            let storage = &registry.0.storage;
            let _guard = storage.snapshot_lock.lock();
            let (polled, now, instances) =
                registry.with(|state| (state.polled_services(), state.now(), state.size()));
            let _span = tracing::debug_span!("snapshot", instances).entered();
            let saved = storage.disk.save_snapshot(&polled, registry.saved_instances(), now.wall);
            storage.record_outcome(Part::Snapshot, saved)
        })
        .await
    }

    /// Read in batches, so that a snapshot neither holds up requests nor copies the registry.
    fn saved_instances(&self) -> impl Iterator<Item = SavedInstance> {
        let mut last = None;
        let batches = iter::from_fn(move || {
            let batch: Vec<_> =
                self.with(|state| state.saved_after(last.as_ref()).take(BATCH).collect());
            last = Some(batch.last()?.key.clone());
            Some(batch)
        });
        batches.flatten()
    }

    async fn keep_marking_alive(&self) {
        loop {
            sleep(ALIVE_INTERVAL).await;
            let is_failing = self.0.storage.is_failing(Part::AliveMark);
            if let Some(now) =
                self.with(|state| (is_failing || state.counts().total() > 0).then(|| state.now()))
            {
                self.write(Part::AliveMark, move |disk| disk.mark_alive(now.wall)).await;
            }
        }
    }

    async fn write(
        &self,
        part: Part,
        write: impl FnOnce(&Disk) -> Result<(), DiskError> + Send + 'static,
    ) {
        self.blocking(move |Self(inner)| {
            _ = inner.storage.record_outcome(part, write(&inner.storage.disk))
        })
        .await;
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let registry = self.clone();
        match spawn_blocking(move || work(&registry)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}
