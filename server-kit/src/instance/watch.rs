//! Watches the registry as an observer, which no drain waits for.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use muster_net::{Link, Liveness, Rotation, Servers};
use muster_proto::registry::{Listing, ServiceUpdate, Watcher};
use muster_sdk::discovery::{Watch, WatchEvent};
use tonic::Status;

/// Opens a [`Watch`] of `services` on one node, which may take `timeout` to accept it. Drop the stream at its first error.
///
/// The caller chooses the next node. A `Watch` would also move to nodes that the registry names, and those must not be
/// trusted to say where a server sends credentials.
pub async fn watch_node(
    link: Link,
    name: &str,
    services: &[&str],
    timeout: Duration,
) -> Result<BoxStream<'static, Result<WatchEvent, Status>>, Status> {
    let identity = Watcher { name: name.to_owned(), id: String::new(), observer: true };
    let watch = Watch::with_open_timeout(link.into(), identity, timeout);
    services.iter().for_each(|service| watch.subscriptions().add(service));
    let mut events = watch.map(|event| match event {
        WatchEvent::Failed(status) => Err(status),
        event => Ok(event),
    });
    let _connected = events.try_next().await?;
    Ok(events.boxed())
}

/// What a [`FleetWatch`] reports.
#[derive(Debug)]
pub enum FleetEvent {
    /// A service's instances have changed.
    Changed {
        /// Its name, in lower case.
        service: String,
        /// The instances that are new or may have changed.
        listed: Vec<Listing>,
        /// The ids of those that have left, also during an outage of the watch.
        removed: Vec<String>,
    },
    /// Every service has been reported as it is now.
    CaughtUp,
    /// No node answers, or none allows the watch, for this reason. The watch goes on trying.
    Lost(Status),
}

/// A watch of every service that the server may discover, which moves to another node when one fails.
#[derive(Debug)]
pub struct FleetWatch {
    name: String,
    rotation: Rotation,
    /// The ids of each service that has instances.
    reported: HashMap<String, HashSet<String>>,
    /// The outage has been logged.
    lost: bool,
}

impl FleetWatch {
    /// A watch by the server called `name`.
    pub fn new(registry: &Servers, name: &str) -> Self {
        let name = name.to_owned();
        Self { name, rotation: registry.rotation(), reported: HashMap::new(), lost: false }
    }

    /// Hands each event to `report`, for ever.
    pub async fn run(mut self, mut report: impl FnMut(FleetEvent)) {
        loop {
            let link = self.rotation.next().await;
            let Err(failure) = self.follow(link, &mut report).await;
            if self.rotation.round_is_over() {
                if !std::mem::replace(&mut self.lost, true) {
                    tracing::warn!(reason = failure.message(), "cannot follow the registry");
                }
                report(FleetEvent::Lost(failure));
            }
        }
    }

    async fn follow(
        &mut self,
        link: Link,
        report: &mut impl FnMut(FleetEvent),
    ) -> Result<Infallible, Status> {
        // A connection of its own, so that one which has gone silent is dropped with the watch.
        let mut events =
            watch_node(link.fresh(), &self.name, &[Watch::ALL], Liveness::OPEN_TIMEOUT).await?;
        // A service that the new stream has not mentioned by `CaughtUp` left while the watch was disconnected.
        let mut unmentioned: HashSet<_> = self.reported.keys().cloned().collect();
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Update(update, _) => {
                    unmentioned.remove(&update.service);
                    report(self.changes_in(update));
                }
                WatchEvent::CaughtUp => {
                    for service in unmentioned.drain() {
                        let empty = ServiceUpdate { service, snapshot: true, ..Default::default() };
                        report(self.changes_in(empty));
                    }
                    self.rotation.reached();
                    report(FleetEvent::CaughtUp);
                    if std::mem::take(&mut self.lost) {
                        tracing::info!("following the registry again");
                    }
                }
                WatchEvent::Refused(refusal) => {
                    return Err(Status::permission_denied(refusal.reason));
                }
                _ => {}
            }
        }
        Err(Status::unavailable("the registry ended the watch"))
    }

    /// Turns a snapshot into changes too, so that those who follow the watch need handle only one form.
    fn changes_in(&mut self, update: ServiceUpdate) -> FleetEvent {
        let ServiceUpdate { service, snapshot, listings: listed, removals, .. } = update;
        let mut ids = self.reported.remove(&service).unwrap_or_default();
        let mut removed: Vec<_> = match snapshot {
            true => ids.drain().collect(),
            false => removals.into_iter().filter_map(|removal| ids.take(&removal.id)).collect(),
        };
        ids.extend(listed.iter().filter_map(|listing| Some(listing.instance.as_ref()?.id.clone())));
        removed.retain(|id| !ids.contains(id));
        if !ids.is_empty() {
            self.reported.insert(service.clone(), ids);
        }
        FleetEvent::Changed { service, listed, removed }
    }
}
