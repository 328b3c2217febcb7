//! Follows every service in the registry, as an observer that no drain waits for.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    hash::{BuildHasher, RandomState},
};

use futures_util::{StreamExt, stream};
use muster_net::{Link, Rotation, Servers};
use muster_proto::registry::{
    Listing, ServiceUpdate, WatchRequest, Watcher, registry_client::RegistryClient,
    watch_request::Request, watch_response::Response,
};
use tonic::Status;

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
    Lost(String),
}

/// A watch of every service that the server may discover, which moves to another node when one fails.
#[derive(Debug)]
pub struct FleetWatch {
    watcher: Watcher,
    rotation: Rotation,
    /// The ids of each service that has instances.
    reported: HashMap<String, HashSet<String>>,
    /// The outage has been logged.
    lost: bool,
}

impl FleetWatch {
    /// A watch by the server called `name`.
    pub fn new(registry: &Servers, name: &str) -> Self {
        let id = format!("{:016x}", RandomState::new().hash_one(name));
        let watcher = Watcher { name: name.to_owned(), id, observer: true };
        Self { watcher, rotation: registry.rotation(), reported: HashMap::new(), lost: false }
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
                report(FleetEvent::Lost(failure.message().to_owned()));
            }
        }
    }

    async fn follow(
        &mut self,
        link: Link,
        report: &mut impl FnMut(FleetEvent),
    ) -> Result<Infallible, Status> {
        let requests = [Request::Watcher(self.watcher.clone()), Request::Subscribe("*".to_owned())];
        let requests = requests.map(|request| WatchRequest { request: Some(request) });
        let mut client = RegistryClient::new(link).max_decoding_message_size(usize::MAX);
        let watching = client.watch(stream::iter(requests).chain(stream::pending()));
        let mut responses = watching.await?.into_inner();
        // Whatever the new stream has not mentioned when it has caught up left while there was none.
        let mut unmentioned: HashSet<_> = self.reported.keys().cloned().collect();
        while let Some(response) = responses.message().await? {
            match response.response {
                Some(Response::Update(update)) => {
                    unmentioned.remove(&update.service);
                    report(self.changes_in(update));
                }
                Some(Response::CaughtUp(_)) => {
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
                Some(Response::Refusal(refusal)) => {
                    return Err(Status::permission_denied(refusal.reason));
                }
                Some(Response::Nodes(_) | Response::Pong(_)) | None => {}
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
