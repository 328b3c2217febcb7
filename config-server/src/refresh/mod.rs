//! Tells Spring applications to reload when their values change.
//!
//! They hold no stream, so the server follows on their behalf what they have read over HTTP, and finds their
//! instances in the registry.

mod fleet;
mod readers;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_server_kit::Server;
use tokio::{sync::mpsc, time::sleep};

use self::fleet::Fleet;
pub(crate) use self::readers::Readers;
use crate::{
    git::Freshness,
    metrics::Metrics,
    selector::Selector,
    settings::Settings,
    watch::{Changes, Follower},
};

/// How soon an application that registers, or first reads, is followed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// How many applications are refreshed at once.
const APPLICATIONS_AT_ONCE: usize = 16;

pub(crate) struct Refresher {
    readers: Arc<Readers>,
    changes: Arc<Changes>,
    fleet: Fleet,
}

impl Refresher {
    pub(crate) fn new(
        server: &mut Server,
        settings: &Settings,
        changes: &Arc<Changes>,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let fleet = Fleet::new(server, settings, metrics).context("refresh")?;
        let readers = Readers::restore(server.data_dir()?.join("readers-v1.json"));
        Ok(Self { readers: Arc::new(readers), changes: Arc::clone(changes), fleet })
    }

    pub(crate) fn readers(&self) -> Arc<Readers> {
        Arc::clone(&self.readers)
    }

    pub(crate) async fn run(self) {
        let (changed, to_refresh) = mpsc::channel(APPLICATIONS_AT_ONCE);
        tokio::join!(self.detect(changed), self.deliver(to_refresh));
    }

    /// Sends the name of each service whose values change.
    async fn detect(&self, changed: mpsc::Sender<String>) {
        let mut signal = self.changes.subscribe();
        let mut followers: HashMap<Selector, Follower> = HashMap::new();
        let mut signalled = false;
        loop {
            if let Some(services) = self.fleet.services().await {
                self.readers.align_with(&services);
            }
            let mut earlier = std::mem::take(&mut followers);
            let mut services = HashSet::new();
            for selector in self.readers.selectors() {
                let known = earlier.remove(&selector);
                let is_due = signalled || known.is_none();
                let mut follower = known.unwrap_or_else(|| self.changes.follow(selector.clone()));
                // A refresh that cannot be answered would only do harm, so an error waits until it is mended.
                if is_due
                    && let Ok(environment) = follower.read(Freshness::Polled).await
                    && self.readers.advance(&selector, &environment)
                {
                    services.extend(selector.applications().map(str::to_lowercase));
                }
                followers.insert(selector, follower);
            }
            for service in services {
                let _ = changed.send(service).await;
            }
            self.readers.save().await;
            signalled = tokio::select! {
                _ = signal.changed() => true,
                () = sleep(DISCOVERY_INTERVAL) => false,
            };
        }
    }

    /// Refreshes services side by side, but each only once at a time: changes that come meanwhile share the next turn.
    async fn deliver(&self, mut changed: mpsc::Receiver<String>) {
        let mut waiting = indexmap::IndexSet::new();
        let mut busy = HashSet::new();
        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(service) = changed.recv() => drop(waiting.insert(service)),
                Some(service) = under_way.next() => drop(busy.remove(&service)),
                else => return,
            }
            while busy.len() < APPLICATIONS_AT_ONCE
                && let Some(next) = waiting.iter().position(|service| !busy.contains(service))
                && let Some(service) = waiting.shift_remove_index(next)
            {
                busy.insert(service.clone());
                under_way.push(async move {
                    self.fleet.refresh(&service).await;
                    service
                });
            }
        }
    }
}
