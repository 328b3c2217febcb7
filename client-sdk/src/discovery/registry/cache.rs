//! Keeps each followed service's instances on disk, so that an application can start while no registry answers.

use std::{path::PathBuf, time::Duration};

use muster_net::Servers;
use muster_proto::registry as proto;

use crate::{
    cache::CacheFile,
    discovery::{Instance, Problem, Roster},
};

/// However fast a service changes, its file is written no more often than this.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct RosterCache {
    pub(super) folder: PathBuf,
    pub(super) servers: Servers,
}

impl RosterCache {
    /// Keeps the service's file up to date with the instances that may be called. It never returns.
    pub(super) async fn record(self, service: String, roster: Roster) {
        let mut written = 0;
        loop {
            let view =
                roster.wait_for(|view| view.version() > written && view.problem().is_none()).await;
            written = view.version();
            let instances = view.members().iter().map(|member| Instance::clone(member.instance()));
            let listings = instances.map(|instance| instance.into_listing(&service)).collect();
            let content = proto::ServiceUpdate { listings, ..Default::default() };
            self.file(&service).write(content).await;
            tokio::time::sleep(WRITE_INTERVAL).await;
        }
    }

    /// Fills a roster that has heard nothing yet from the service's file, if that lists any instance.
    pub(super) async fn restore(&self, service: &str, roster: &Roster) {
        if roster.view().problem() != Some(&Problem::Pending) {
            return;
        }
        let cached = self.file(service).read::<proto::ServiceUpdate>().await;
        if let Some(cached) = cached.filter(|cached| !cached.listings.is_empty()) {
            let instances = cached.listings.len();
            tracing::warn!(service, instances, "starting from cached instances");
            roster.replace(cached.listings.into_iter().filter_map(Instance::from_listing));
        }
    }

    fn file(&self, service: &str) -> CacheFile {
        CacheFile::new(&self.folder, &["instances", service], &self.servers)
    }
}
