//! Publishes `muster.config.changed` when values that have been read or watched here change.

use std::{collections::HashSet, sync::Arc};

use muster_sdk::events::{ConfigChanged, Events, PublishError, To};
use quick_cache::sync::Cache;
use tokio::sync::mpsc;

use crate::{
    cache, catalog::Catalog, environment::Environment, error::ReadError, selector::Selector,
    watch::read_settled,
};

/// Past this many, those that are read least are forgotten.
const MAX_SELECTORS: usize = 10_000;

pub(crate) struct Announcer {
    /// The digest that each selector had when it was first read, or last announced.
    digests: Cache<Selector, [u8; 32]>,
    newcomers: mpsc::Sender<Selector>,
}

impl Announcer {
    /// The announcer, and the task that does its work.
    pub(crate) fn new(
        catalog: Arc<Catalog>,
        events: Events,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (newcomers, arrivals) = mpsc::channel(MAX_SELECTORS);
        let announcer = Arc::new(Self { digests: cache::by_count(MAX_SELECTORS), newcomers });
        (Arc::clone(&announcer), announcer.run(arrivals, catalog, events))
    }

    /// Follows a selector that someone has read.
    pub(crate) fn note(&self, selector: &Selector, environment: &Environment) {
        if self.digests.get(selector).is_none() {
            self.digests.insert(selector.clone(), *environment.digest());
            // If the queue is full, the next poll finds it.
            let _ = self.newcomers.try_send(selector.clone());
        }
    }

    async fn run(
        self: Arc<Self>,
        mut newcomers: mpsc::Receiver<Selector>,
        catalog: Arc<Catalog>,
        events: Events,
    ) {
        let mut signal = catalog.signal.subscribe();
        let mut followed = HashSet::new();
        let mut last_problem = None;
        loop {
            let due: Vec<_> = tokio::select! {
                _ = signal.changed() => {
                    followed.retain(|selector| self.digests.peek(selector).is_some());
                    self.digests.iter().map(|(selector, _)| selector).collect()
                }
                Some(selector) = newcomers.recv() => vec![selector],
            };
            for selector in due {
                let Some(digest) = self.digests.peek(&selector) else { continue };
                if followed.insert(selector.clone()) {
                    catalog.note_poll();
                }
                match read_settled(&catalog, &selector).await {
                    Ok(environment) if *environment.digest() != digest => {
                        let problem = announce(&events, &selector, &environment).await.err();
                        // While the registry is away the old digest stays, so the next poll tries again.
                        if !matches!(problem, Some(PublishError::Unavailable(_))) {
                            self.digests.insert(selector, *environment.digest());
                        }
                        if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                            tracing::warn!(%error, "cannot announce changes of configuration");
                        }
                        last_problem = problem;
                    }
                    Err(ReadError::NotFound(_)) => drop(self.digests.remove(&selector)),
                    _ => {}
                }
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
