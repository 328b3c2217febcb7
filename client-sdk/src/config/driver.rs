//! One task for each source. Only that task reads the source, so an older read can never overtake a newer one.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::{Change, Changes, ConfigError, Source, store::Store};
use crate::task::panic_message;

/// Refreshes that can share one read of a source. More wait their turn.
const WAITING_REFRESHES: usize = 64;
/// How long after a panic a source is read again, whether or not it reports a change.
const AFTER_PANIC: Duration = Duration::from_secs(1);

type Refresh = oneshot::Sender<Result<Arc<Change>, ConfigError>>;

/// The tasks of one configuration, which end when this is dropped.
#[derive(Default)]
pub(super) struct Drivers {
    tasks: JoinSet<()>,
    refreshes: Vec<(String, mpsc::Sender<Refresh>)>,
}

impl Drivers {
    /// Follows a source whose first values are in `store` at `rank`.
    pub(super) fn spawn(&mut self, source: impl Source, rank: usize, store: Arc<Store>) {
        let (sender, refreshes) = mpsc::channel(WAITING_REFRESHES);
        self.refreshes.push((source.name(), sender));
        self.tasks.spawn(follow(source, rank, store, refreshes));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.refreshes.is_empty()
    }

    pub(super) async fn refresh(&self) -> Result<Vec<String>, ConfigError> {
        let outcomes = self.refreshes.iter().map(async |(name, driver)| {
            let (answer, outcome) = oneshot::channel();
            _ = driver.send(answer).await;
            let reason = "the task that follows it has ended".to_owned();
            outcome
                .await
                .unwrap_or_else(|_| Err(ConfigError::Unreadable { name: name.clone(), reason }))
        });
        let mut keys = BTreeSet::new();
        for outcome in join_all(outcomes.collect::<Vec<_>>()).await {
            keys.extend(outcome?.keys.iter().cloned());
        }
        Ok(keys.into_iter().collect())
    }
}

/// A source is the application's own code, so its panic is treated as a failed read and does not end the task.
async fn follow(
    source: impl Source,
    rank: usize,
    store: Arc<Store>,
    refreshes: mpsc::Receiver<Refresh>,
) {
    let name = source.name();
    let mut driver = Driver { source, name, rank, store, refreshes, retry_on: None };
    let mut panicked = false;
    loop {
        let mut waiting = Vec::new();
        let outcome = AssertUnwindSafe(driver.update(&mut waiting, panicked)).catch_unwind().await;
        panicked = outcome.is_err();
        let name = &driver.name;
        let outcome = outcome.unwrap_or_else(|panic| {
            let reason = format!("it panicked: {}", panic_message(&*panic));
            Err(ConfigError::Unreadable { name: name.clone(), reason })
        });
        match &outcome {
            Ok(change) if change.keys.is_empty() => {}
            Ok(change) => {
                tracing::info!(source = name, version = change.version, keys = ?change.keys, "configuration changed")
            }
            Err(error) => {
                tracing::warn!(source = name, %error, "keeping the last good configuration")
            }
        }
        for refresh in waiting {
            _ = refresh.send(outcome.clone());
        }
    }
}

struct Driver<S> {
    source: S,
    name: String,
    rank: usize,
    store: Arc<Store>,
    refreshes: mpsc::Receiver<Refresh>,
    /// After a rejection, the changes of other sources. The values may be valid once another source has changed, say to define a placeholder.
    retry_on: Option<Changes>,
}

impl<S: Source> Driver<S> {
    /// Waits for a reason to read the source, and applies what it gives. Refreshes that want the outcome go in `waiting`.
    async fn update(
        &mut self,
        waiting: &mut Vec<Refresh>,
        after_panic: bool,
    ) -> Result<Arc<Change>, ConfigError> {
        let Self { source, name, rank, store, refreshes, retry_on } = self;
        tokio::select! {
            () = async { source.changed().await }, if !after_panic => {}
            () = async { tokio::time::sleep(AFTER_PANIC).await }, if after_panic => {}
            1.. = refreshes.recv_many(waiting, WAITING_REFRESHES) => {}
            Some(_) = async { retry_on.as_mut()?.recv().await } => {}
        }
        let other_changes = store.changes();
        let snapshot =
            source.load().await.map_err(|cause| ConfigError::unreadable(&*name, &*cause))?;
        let outcome = store.apply(*rank, name, snapshot);
        *retry_on = outcome.is_err().then_some(other_changes);
        source.settled(outcome.as_ref().err()).await;
        outcome
    }
}
