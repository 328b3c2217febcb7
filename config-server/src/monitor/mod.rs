//! Follows the values that have been read or watched here, on behalf of operators.
//!
//! When they change, it publishes `muster.config.changed` and records the commits in the journal. Reading them again
//! is also what finds a broken commit for an application that reads only when it starts.

mod commits;
mod followed;
mod problems;

use std::{collections::HashSet, sync::Arc, time::Duration};

use muster_sdk::{
    Muster,
    events::{ConfigChanged, Events, PublishError, To},
};
use muster_server_kit::{Journal, Server};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use self::{
    commits::Changes,
    followed::{Followed, MAX_SELECTORS, Seen},
    problems::Problems,
};
use crate::{
    backend::unhurried, catalog::Catalog, environment::Environment, error::ReadError,
    refresh::Refresher, selector::Selector, settings::Settings, watch::Watchers,
    watch::read_settled,
};

/// Without a registry nobody is told anything, so remotes are polled only for this long after someone has looked.
const ATTENTION: Duration = Duration::from_secs(60);

pub(crate) struct Monitor {
    followed: Followed,
    newcomers: mpsc::Sender<Selector>,
    looked_at: Mutex<Option<Instant>>,
}

impl Monitor {
    /// Adds its tasks to the server.
    pub(crate) fn start(
        server: &mut Server,
        settings: &Settings,
        catalog: &Arc<Catalog>,
        watchers: &Arc<Watchers>,
        refresher: Option<&Arc<Refresher>>,
    ) -> anyhow::Result<Arc<Self>> {
        // A server of plain folders makes no folder of its own.
        let has_data = settings.server.data_dir.is_some()
            || settings.own.refresh.enabled
            || catalog.context.mirrors.clones.is_dir();
        let followed = Followed::restore(has_data.then(|| server.data_dir()).transpose()?);
        let (newcomers, arrivals) = mpsc::channel(MAX_SELECTORS);
        let restored = followed.selectors();
        let looked_at = Mutex::new((!restored.is_empty()).then(Instant::now));
        restored.into_iter().for_each(|selector| _ = newcomers.try_send(selector));
        let monitor = Arc::new(Self { followed, newcomers, looked_at });

        let follower = Follower {
            monitor: Arc::clone(&monitor),
            catalog: Arc::clone(catalog),
            events: server.muster().map(Muster::events),
            journal: server.journal(),
            last_refusal: None,
        };
        server.spawn(follower.run(arrivals));
        let [saving, stopped] = [&monitor; 2].map(Arc::clone);
        let faults = Arc::clone(catalog);
        server.spawn(async move { saving.followed.keep_saved(&faults.faults).await });
        let faults = Arc::clone(catalog);
        server.on_stop(async move { stopped.followed.save(&faults.faults).await });
        if server.muster().is_some() {
            let problems = Problems {
                monitor: Arc::clone(&monitor),
                catalog: Arc::clone(catalog),
                watchers: Arc::clone(watchers),
                refresher: refresher.cloned(),
                url: server.url().to_string(),
            };
            server.spawn(problems.keep_raising(server.journal()));
        }
        Ok(monitor)
    }

    /// Follows a selector that someone has read.
    pub(crate) fn note(&self, selector: &Selector, environment: &Environment) {
        if self.followed.note_read(selector, environment) {
            // If the queue is full, the next poll finds it.
            _ = self.newcomers.try_send(selector.clone());
        }
    }

    /// Keeps the faults current for a while, since an operator is looking at them.
    pub(crate) fn attend(&self) {
        *self.looked_at.lock() = Some(Instant::now());
    }
}

struct Follower {
    monitor: Arc<Monitor>,
    catalog: Arc<Catalog>,
    /// Present when there is a registry.
    events: Option<Events>,
    journal: Journal,
    last_refusal: Option<PublishError>,
}

impl Follower {
    async fn run(mut self, mut newcomers: mpsc::Receiver<Selector>) {
        let mut signal = self.catalog.signal.subscribe();
        let (mut polled, mut changes) = (HashSet::new(), Changes::default());
        loop {
            let due = tokio::select! {
                _ = signal.changed() => {
                    polled.retain(|selector| self.monitor.followed.get(selector).is_some());
                    self.monitor.followed.selectors()
                }
                Some(first) = newcomers.recv() => {
                    let rest = std::iter::from_fn(|| newcomers.try_recv().ok());
                    [first].into_iter().chain(rest.take(MAX_SELECTORS)).collect()
                }
            };
            let is_attended =
                self.monitor.looked_at.lock().is_some_and(|it| it.elapsed() < ATTENTION);
            if self.events.is_none() && !is_attended {
                continue;
            }
            changes.begin();
            for selector in due {
                if polled.insert(selector.clone()) {
                    self.catalog.note_poll();
                }
                self.look_at(&selector, &mut changes).await;
            }
            changes.note_faults(&self.catalog).await;
            changes.record(&self.journal);
        }
    }

    async fn look_at(&mut self, selector: &Selector, changes: &mut Changes) {
        let Some(before) = self.monitor.followed.get(selector) else { return };
        let environment = match unhurried(read_settled(&self.catalog, selector)).await {
            Ok(environment) => environment,
            Err(ReadError::NotFound(_)) => return self.monitor.followed.forget(selector),
            Err(_) => return,
        };
        let mut now = Seen::of(&environment);
        let differs = before.digest.is_some() && before.digest != now.digest;
        if let Some(events) = self.events.as_ref().filter(|_| now != before) {
            let refusal = match differs {
                true => announce(events, selector, &environment).await.err(),
                false => None,
            };
            let is_away = matches!(refusal, Some(PublishError::Unavailable(_)));
            // The journal keeps its entries while the registry is away, so they are made only once.
            let is_news = differs && before.unannounced != now.digest;
            changes.note(&self.catalog, selector, &before.version, &environment, is_news).await;
            if is_away {
                // The old digest stays, so the next poll tries again.
                (now.unannounced, now.digest) = (now.digest, before.digest);
            }
            if let Some(error) = refusal.as_ref().filter(|_| refusal != self.last_refusal) {
                tracing::warn!(%error, "cannot announce changes of configuration");
            }
            self.last_refusal = refusal;
        }
        if now != before {
            self.monitor.followed.set(selector, now);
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
