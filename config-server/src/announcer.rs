//! Publishes `muster.config.changed` when values that have been read or watched here change.

use std::{collections::HashMap, sync::Arc};

use muster_sdk::events::{ConfigChanged, Events, PublishError, To};
use quick_cache::sync::Cache;
use tokio::sync::Notify;

use crate::{
    environment::Environment,
    error::ReadError,
    git::Freshness,
    selector::Selector,
    watch::{Changes, Follower},
};

/// Past this many, those that are read least are forgotten.
const MAX_SELECTORS: usize = 10_000;

pub(crate) struct Announcer {
    /// The digest that each selector had when it was first read, or last announced.
    digests: Cache<Selector, [u8; 32]>,
    newcomer: Notify,
}

impl Announcer {
    pub(crate) fn new() -> Self {
        Self { digests: Cache::new(MAX_SELECTORS), newcomer: Notify::new() }
    }

    /// Follows a selector that someone has read.
    pub(crate) fn note(&self, selector: &Selector, environment: &Environment) {
        if self.digests.get(selector).is_none() {
            self.digests.insert(selector.clone(), *environment.digest());
            self.newcomer.notify_one();
        }
    }

    pub(crate) async fn run(self: Arc<Self>, changes: Arc<Changes>, events: Events) {
        let mut signal = changes.subscribe();
        let mut followers: HashMap<Selector, Follower> = HashMap::new();
        let mut last_problem = None;
        loop {
            let signalled = tokio::select! {
                _ = signal.changed() => true,
                () = self.newcomer.notified() => false,
            };
            let mut earlier = std::mem::take(&mut followers);
            for (selector, digest) in self.digests.iter().collect::<Vec<_>>() {
                let known = earlier.remove(&selector);
                let is_due = signalled || known.is_none();
                let mut follower = known.unwrap_or_else(|| changes.follow(selector.clone()));
                match if is_due { Some(follower.read(Freshness::Polled).await) } else { None } {
                    Some(Ok(environment)) if *environment.digest() != digest => {
                        let problem = announce(&events, &selector, &environment).await.err();
                        // While the registry is away the change stays news, and is tried at the next poll.
                        if !matches!(problem, Some(PublishError::Unavailable(_))) {
                            self.digests.insert(selector.clone(), *environment.digest());
                        }
                        if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                            tracing::warn!(%error, "cannot announce changes of configuration");
                        }
                        last_problem = problem;
                    }
                    Some(Err(ReadError::NotFound(_))) => drop(self.digests.remove(&selector)),
                    _ => {}
                }
                followers.insert(selector, follower);
            }
        }
    }
}

async fn announce(
    events: &Events,
    selector: &Selector,
    environment: &Environment,
) -> Result<(), PublishError> {
    for application in selector.applications() {
        let change = ConfigChanged {
            application: application.to_owned(),
            profiles: selector.profiles().map(str::to_owned).collect(),
            label: selector.label().map(str::to_owned),
            version: environment.version(),
        };
        events.send(To::Everyone, change.into_event()).await?;
    }
    Ok(())
}
