//! Values that a test sets, as a source that waits until they are applied or rejected.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Snapshot, Source};
use crate::config::{BoxError, ConfigError};

const NAME: &str = "memory";

/// Values that the program sets, as tests do. Clones share them, and each clone can be the source of one `Config`.
#[derive(Debug, Default)]
pub struct MemorySource {
    /// Locked for the whole of a `set`, so that all configurations see the updates in one order.
    state: Arc<Mutex<State>>,
    follower: Option<Follower>,
}

#[derive(Debug, Default)]
struct State {
    accepted: Snapshot,
    followers: Vec<mpsc::Sender<Offer>>,
}

#[derive(Debug)]
struct Follower {
    offers: mpsc::Receiver<Offer>,
    offered: Option<Offer>,
    applied: Snapshot,
}

#[derive(Debug)]
struct Offer {
    snapshot: Snapshot,
    rejection: oneshot::Sender<Option<ConfigError>>,
}

impl MemorySource {
    /// A source with no values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces all the values with those in `yaml`. It returns once every configuration that has this source has
    /// applied them, or else with the reason why one has not.
    pub async fn set(&self, yaml: &str) -> Result<(), ConfigError> {
        let snapshot =
            Snapshot::yaml(NAME, yaml).map_err(|error| ConfigError::unreadable(NAME, &*error))?;
        let mut state = self.state.lock().await;
        state.followers.retain(|follower| !follower.is_closed());
        for follower in &state.followers {
            let (rejection, answer) = oneshot::channel();
            _ = follower.send(Offer { snapshot: snapshot.clone(), rejection }).await;
            if let Ok(Some(rejection)) = answer.await {
                return Err(rejection);
            }
        }
        state.accepted = snapshot;
        Ok(())
    }
}

impl Clone for MemorySource {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), follower: None }
    }
}

impl Source for MemorySource {
    fn name(&self) -> String {
        NAME.to_owned()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        if let Some(Follower { offered, applied, .. }) = &self.follower {
            return Ok(offered.as_ref().map_or(applied, |offer| &offer.snapshot).clone());
        }
        let (sender, offers) = mpsc::channel(1);
        let mut state = self.state.lock().await;
        state.followers.push(sender);
        self.follower = Some(Follower { offers, offered: None, applied: state.accepted.clone() });
        Ok(state.accepted.clone())
    }

    async fn changed(&mut self) {
        match &mut self.follower {
            Some(follower) => follower.offered = follower.offers.recv().await,
            None => std::future::pending().await,
        }
    }

    async fn settled(&mut self, rejection: Option<&ConfigError>) {
        let Some(follower) = &mut self.follower else { return };
        let Some(offer) = follower.offered.take() else { return };
        if rejection.is_none() {
            follower.applied = offer.snapshot;
        }
        _ = offer.rejection.send(rejection.cloned());
    }
}
