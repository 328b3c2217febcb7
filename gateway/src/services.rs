//! The names of the registered services, for the routes that each of them gets.
//!
//! A request's path is never passed to the registry as a name, since every name that is asked for is followed for good.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use muster_proto::registry::{
    self as proto, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use muster_sdk::net::{Link, Rotation, Servers};
use parking_lot::RwLock;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, interval, timeout, timeout_at},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

const PING_EVERY: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(25);
const MAX_UPDATE_BYTES: usize = 256 << 20;

#[derive(Clone, Default)]
pub(crate) struct Services(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// In lower case. One that has lost its instances stays until the next reconnect, and answers 503 meanwhile.
    names: RwLock<HashSet<String>>,
    wanted: Notify,
}

impl Services {
    /// Also returns the task that keeps them current once they are [wanted](Self::want).
    pub(crate) fn new(
        own_name: &str,
        registry: Option<Servers>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (services, own_name) = (Self::default(), own_name.to_lowercase());
        let shared = services.0.clone();
        (services, async move {
            shared.wanted.notified().await;
            let Some(registry) = registry else {
                return tracing::warn!("routes for every service need --registry");
            };
            let mut rotation = registry.rotation();
            loop {
                let link = rotation.next().await;
                let Err(status) = shared.follow(link, &own_name, &mut rotation).await;
                tracing::debug!(reason = status.message(), "the watch of all services ended");
            }
        })
    }

    pub(crate) fn want(&self) {
        self.0.wanted.notify_one();
    }

    pub(crate) fn contain(&self, name: &str) -> bool {
        self.0.names.read().contains(name)
    }
}

impl Shared {
    async fn follow(
        &self,
        link: Link,
        own_name: &str,
        rotation: &mut Rotation,
    ) -> Result<Infallible, Status> {
        let id = format!("{own_name}:{:016x}", fastrand::u64(..));
        let watcher = proto::Watcher { name: own_name.to_owned(), id, observer: true };
        let (requests, outbound) = mpsc::unbounded_channel();
        let send = |request| _ = requests.send(proto::WatchRequest { request: Some(request) });
        send(Request::Watcher(watcher));
        send(Request::Subscribe("*".to_owned()));
        let silent = |_| Status::unavailable("the registry is silent");
        let mut client = RegistryClient::new(link).max_decoding_message_size(MAX_UPDATE_BYTES);
        let opened = timeout(SILENCE, client.watch(UnboundedReceiverStream::new(outbound)));
        let mut responses = opened.await.map_err(silent)??.into_inner();
        let (mut listed, mut heard, mut pings) =
            (HashSet::new(), Instant::now(), interval(PING_EVERY));
        loop {
            let response = tokio::select! {
                response = timeout_at(heard + SILENCE, responses.message()) => response.map_err(silent)??,
                _ = pings.tick() => {
                    send(Request::Ping(proto::Ping {}));
                    continue;
                }
            };
            heard = Instant::now();
            match response.ok_or_else(|| Status::unavailable("the registry ended it"))?.response {
                Some(Response::Update(update)) if !update.listings.is_empty() => {
                    let name = update.service.to_lowercase();
                    // Muster's own servers may be protected only by the address that they listen on.
                    if name != own_name && !name.starts_with("muster-") {
                        listed.insert(name.clone());
                        self.names.write().insert(name);
                    }
                }
                Some(Response::CaughtUp(_)) => {
                    rotation.reached();
                    self.names.write().clone_from(&listed);
                }
                _ => {}
            }
        }
    }
}
