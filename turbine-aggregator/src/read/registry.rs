//! Follows every service in the registry, as an observer that no drain waits for.

use std::{collections::HashSet, convert::Infallible, sync::Arc};

use futures_util::{StreamExt, stream};
use muster_proto::registry::{
    ServiceUpdate, WatchRequest, Watcher, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use muster_sdk::net::{Link, Rotation, Servers};
use muster_server_kit::OwnSettings;
use tonic::Status;

use super::Readers;
use crate::TurbineSettings;

/// While no node answers, the instances that were last listed go on being read.
pub(super) async fn keep_following(readers: &mut Readers, servers: Servers) {
    let (mut rotation, mut lost) = (servers.rotation(), false);
    let id = format!("{:016x}", fastrand::u64(..));
    let watcher = Watcher { name: TurbineSettings::NAME.to_owned(), id, observer: true };
    loop {
        let link = rotation.next().await;
        let Err(failure) = follow(readers, link, watcher.clone(), &mut rotation, &mut lost).await;
        if rotation.round_is_over() {
            if !std::mem::replace(&mut lost, true) {
                tracing::warn!(reason = failure.message(), "cannot follow the registry");
            }
            readers.hub.set_registry_problem(failure.message().to_owned());
        }
    }
}

async fn follow(
    readers: &mut Readers,
    link: Link,
    watcher: Watcher,
    rotation: &mut Rotation,
    lost: &mut bool,
) -> Result<Infallible, Status> {
    let requests = [Request::Watcher(watcher), Request::Subscribe("*".to_owned())];
    let requests = requests.map(|request| WatchRequest { request: Some(request) });
    let mut client = RegistryClient::new(link).max_decoding_message_size(usize::MAX);
    let watching = client.watch(stream::iter(requests).chain(stream::pending()));
    let mut responses = watching.await?.into_inner();
    // Whatever the new stream has not mentioned when it has caught up left while there was none.
    let mut unmentioned: HashSet<_> = readers.registered.keys().cloned().collect();
    while let Some(response) = responses.message().await? {
        match response.response {
            Some(Response::Update(update)) => {
                unmentioned.remove(&*update.service);
                apply(readers, &update);
            }
            Some(Response::CaughtUp(_)) => {
                unmentioned.drain().for_each(|service| readers.keep_only(&service, |_| false));
                rotation.reached();
                readers.hub.set_registry_problem(String::new());
                if std::mem::take(lost) {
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

fn apply(readers: &mut Readers, update: &ServiceUpdate) {
    let service = Arc::<str>::from(&*update.service);
    readers.hub.learn_service(service.clone());
    let mut listings: Vec<_> = update.listings.iter().collect();
    listings.sort_by_key(|listing| listing.up_since.map(|time| (time.seconds, time.nanos)));
    let instances = listings.iter().filter_map(|listing| listing.instance.as_ref());
    if update.snapshot {
        let listed: HashSet<_> = instances.clone().map(|instance| &*instance.id).collect();
        readers.keep_only(&service, |id| listed.contains(id));
    }
    update.removals.iter().for_each(|removal| readers.deregister(&service, &removal.id));
    instances.for_each(|instance| readers.register(&service, instance));
}
