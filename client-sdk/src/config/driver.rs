//! One task for each source. Only that task reads the source, so an older read can never overtake a newer one.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::future::join_all;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::{Change, ConfigError, Source, store::Store};

/// Refreshes that can share one read of a source. More wait their turn.
const WAITING_REFRESHES: usize = 64;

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

async fn follow(
    mut source: impl Source,
    rank: usize,
    store: Arc<Store>,
    mut refreshes: mpsc::Receiver<Refresh>,
) {
    let name = source.name();
    // Values that were rejected may be fine once another source has changed, say to define a placeholder.
    let mut second_chance = None;
    loop {
        let mut waiting = Vec::new();
        tokio::select! {
            () = source.changed() => {}
            1.. = refreshes.recv_many(&mut waiting, WAITING_REFRESHES) => {}
            Some(_) = async { super::Changes::recv(second_chance.as_mut()?).await } => {}
        }
        let other_changes = store.changes();
        let outcome = match source.load().await {
            Ok(snapshot) => {
                let outcome = store.apply(rank, &name, snapshot);
                second_chance = outcome.is_err().then_some(other_changes);
                source.settled(outcome.as_ref().err()).await;
                outcome
            }
            Err(cause) => Err(ConfigError::unreadable(&name, &*cause)),
        };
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
