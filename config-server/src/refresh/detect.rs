//! Follows the values that Spring applications have read, and queues their instances when those change.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use muster_proto::ServiceName;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Readers, Refresher, fingerprints::Fingerprints, fleet::SavedFleet};
use crate::{catalog::Catalog, saved::SavedFile, selector::Selector, watch::read_settled};

/// How soon an application that registers, or first reads, is followed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// What is known of the instances. It is kept on disk, so that a restart forgets none that is behind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
struct Saved {
    instances: SavedFleet,
    fingerprints: Fingerprints,
}

pub(super) struct Detector {
    pub(super) readers: Arc<Readers>,
    file: SavedFile,
    /// What the file holds.
    saved: Saved,
    fingerprints: Fingerprints,
    followed: HashSet<Selector>,
}

impl Detector {
    pub(super) fn restore(data_dir: &Path) -> Self {
        let file = SavedFile::new(data_dir.join("instances-v1.json"));
        let saved: Saved = file.read();
        Self {
            readers: Arc::new(Readers::restore(data_dir.join("readers-v1.json"))),
            fingerprints: saved.fingerprints.clone(),
            followed: HashSet::new(),
            file,
            saved,
        }
    }

    pub(super) fn saved_fleet(&self) -> SavedFleet {
        self.saved.instances.clone()
    }

    /// Never returns.
    pub(super) async fn run(&mut self, refresher: &Refresher, catalog: &Arc<Catalog>) {
        let (mut signal, mut signalled) = (catalog.signal.subscribe(), true);
        loop {
            self.follow_reads(refresher, catalog, signalled).await;
            self.follow_sources(refresher, catalog, signalled).await;
            self.save(refresher).await;
            signalled = tokio::select! {
                _ = signal.changed() => true,
                () = sleep(DISCOVERY_INTERVAL) => false,
            };
        }
    }

    async fn follow_reads(
        &mut self,
        refresher: &Refresher,
        catalog: &Arc<Catalog>,
        signalled: bool,
    ) {
        {
            let fleet = refresher.fleet.lock();
            self.readers.forget_gone(|service| !fleet.is_current() || fleet.has(service));
        }
        let earlier = std::mem::take(&mut self.followed);
        let mut read = Vec::new();
        for selector in self.readers.selectors() {
            let is_new = !earlier.contains(&selector);
            if is_new {
                catalog.note_poll();
            }
            // A refresh that cannot be answered would only do harm, so an error waits until it is fixed.
            if (signalled || is_new)
                && let Ok(environment) = read_settled(catalog, &selector).await
            {
                read.push((selector.clone(), *environment.digest(), environment.version()));
            }
            self.followed.insert(selector);
        }
        // With no wait between the two steps, a stop cannot record a change and lose its refresh.
        let mut services = HashSet::new();
        for (selector, digest, version) in read {
            if self.readers.advance(&selector, digest, version) {
                services.extend(selector.applications().map(ServiceName::new));
            }
        }
        for service in services {
            refresher.queue(Some(service.as_str()), |_| true);
        }
    }

    /// An instance whose profiles and label are unknown is refreshed at any change. The read that follows reveals them.
    async fn follow_sources(&mut self, refresher: &Refresher, catalog: &Catalog, signalled: bool) {
        let (is_current, services) = {
            let fleet = refresher.fleet.lock();
            (fleet.is_current(), fleet.unfollowed())
        };
        if is_current && services.is_empty() {
            self.fingerprints = Fingerprints::default();
        } else if (signalled || self.fingerprints == Fingerprints::default())
            && self.fingerprints.update(catalog, services).await
        {
            refresher.queue(None, |instance| !instance.followed);
        }
    }

    /// The instances go first: if only they are saved, the change is found again after a restart.
    pub(super) async fn save(&mut self, refresher: &Refresher) {
        let instances = refresher.fleet.lock().to_saved();
        let next = Saved { instances, fingerprints: self.fingerprints.clone() };
        if next == self.saved || self.file.write(next.clone()).await {
            self.saved = next;
            self.readers.save().await;
        }
    }
}
