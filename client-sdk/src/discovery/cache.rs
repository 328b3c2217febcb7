//! Each followed service's instances on disk, for a start while no registry answers.

use std::{path::PathBuf, time::Duration};

use muster_net::Servers;
use muster_proto::registry as proto;

use super::{Instance, Problem, Roster};
use crate::cache::CacheFile;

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
            let listings = view.members().iter().map(|member| listing(member.instance())).collect();
            self.file(&service)
                .write(proto::ServiceUpdate { listings, ..Default::default() })
                .await;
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
            tracing::warn!(
                service,
                instances = cached.listings.len(),
                "starting from cached instances"
            );
            roster.replace(cached.listings.into_iter().filter_map(Instance::from_listing));
        }
    }

    fn file(&self, service: &str) -> CacheFile {
        CacheFile::new(&self.folder, &["instances", service], &self.servers)
    }
}

/// The reverse of [`Instance::from_listing`].
fn listing(instance: &Instance) -> proto::Listing {
    let Instance { id, address, status, zone, weight, version, metadata, up_since, vouched } =
        instance.clone();
    let (port, secure_port) =
        if address.is_secure() { (0, address.port()) } else { (address.port(), 0) };
    let instance = proto::Instance {
        id,
        host: address.host().to_owned(),
        port: port.into(),
        secure_port: secure_port.into(),
        zone,
        weight: Some(weight),
        version,
        metadata,
        status: proto::Status::from(status).into(),
        ..Default::default()
    };
    proto::Listing {
        instance: Some(instance),
        up_since: up_since.map(Into::into),
        vouched,
        ..Default::default()
    }
}
