//! The registered services, for the routes that each of them gets, and those routes' clients.
//!
//! The names come from a watch of the whole registry. A request's path is never passed to the registry as a name, since
//! anyone could then spend the gateway's subscriptions.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use muster_net::Servers;
use muster_proto::{SERVER_MARK, ServiceName, registry as proto};
use muster_sdk::{
    discovery::{Roster, Watch, WatchEvent},
    server::parts::Health,
};
use parking_lot::RwLock;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior, interval_at},
};

use crate::client::{Client, ClientPlan, Unavailable};

const HEALTH_PART: &str = "service routes";
/// How long the start waits for a registry that says nothing.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A service that has lost its instances answers 503 and not 404 for this long, if it is among the latest so many.
const REMEMBERED_FOR: Duration = Duration::from_hours(24);
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Default)]
pub(crate) struct Services(Arc<Inner>);

/// The registry is watched for as long as a route has one of these.
pub(crate) type Subscription = watch::Receiver<()>;

pub(crate) type Metadata = BTreeMap<String, String>;

/// A service, as a discovery locator needs to know it.
pub(crate) struct Described<'a> {
    pub(crate) name: &'a str,
    /// It changes whenever the rest does.
    pub(crate) revision: u64,
    /// By the id of each instance.
    pub(crate) metadata: &'a BTreeMap<String, Metadata>,
}

#[derive(Default)]
struct Inner {
    /// By name, in lower case.
    services: RwLock<HashMap<String, Service>>,
    list: watch::Sender<List>,
    routes: watch::Sender<()>,
    subscribed: Notify,
    /// Metadata takes memory, so it is kept only once a route has asked for it.
    keeps_metadata: watch::Sender<bool>,
    /// Counts the changes to `services`.
    revision: AtomicU64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum List {
    #[default]
    Awaited,
    /// The registry has never given it, so any name may be a service's.
    Missing,
    Known,
}

struct Service {
    /// For each instance's id, whether it is one of Muster's own servers. Those get no route, since they may be
    /// protected only by the address that they listen on.
    instances: HashMap<String, bool>,
    servers: usize,
    metadata: BTreeMap<String, Metadata>,
    revision: u64,
    updated: Instant,
    /// The present stream has listed it.
    confirmed: bool,
    clients: Option<Box<Clients>>,
}

struct Clients {
    roster: Roster,
    /// The newest first. Two are enough for the table in force and the one that requests are finishing on.
    by_plan: Vec<(ClientPlan, Arc<Client>)>,
}

impl Services {
    /// Also returns the task that keeps them current while a route [subscribes](Self::subscribe).
    pub(crate) fn new(
        own_name: &str,
        registry: Option<Servers>,
        health: Health,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (services, own_name) = (Self::default(), ServiceName::new(own_name));
        let inner = services.0.clone();
        (services, async move {
            loop {
                inner.subscribed.notified().await;
                let Some(registry) = &registry else {
                    inner.list.send_replace(List::Known);
                    return tracing::warn!("routes for every service need --registry");
                };
                tokio::select! {
                    biased;
                    () = inner.routes.closed() => {}
                    () = inner.follow(registry.clone(), &own_name, &health) => {}
                }
                inner.services.write().clear();
                inner.revise();
                inner.list.send_replace(List::Awaited);
                health.report(HEALTH_PART, Ok(()));
            }
        })
    }

    pub(crate) fn subscribe(&self) -> Subscription {
        let subscription = self.0.routes.subscribe();
        self.0.subscribed.notify_one();
        subscription
    }

    /// Waits until the registry has given its list or has failed to, if any route needs it.
    pub(crate) async fn first_list(&self) {
        let mut list = self.0.list.subscribe();
        tokio::select! {
            _ = list.wait_for(|list| *list != List::Awaited) => {}
            () = self.0.routes.closed() => {}
        }
    }

    pub(crate) fn keep_metadata(&self) {
        self.0.keeps_metadata.send_replace(true);
    }

    pub(crate) fn are_listed(&self) -> bool {
        *self.0.list.borrow() == List::Known
    }

    /// It changes whenever what [`describe`](Self::describe) gives does.
    pub(crate) fn revision(&self) -> u64 {
        self.0.revision.load(Relaxed)
    }

    /// Visits each service that may have a route. They have metadata only after [`keep_metadata`](Self::keep_metadata).
    pub(crate) fn describe(&self, mut visit: impl FnMut(Described<'_>)) {
        for (name, service) in self.0.services.read().iter().filter(|(_, it)| it.servers == 0) {
            visit(Described { name, revision: service.revision, metadata: &service.metadata });
        }
    }

    /// Whether a service route should take requests for `name`.
    pub(crate) fn contain(&self, name: &str) -> bool {
        match self.0.services.read().get(name) {
            Some(service) => service.servers == 0,
            None => *self.0.list.borrow() == List::Missing,
        }
    }

    /// The client of the service `name` for a route with `plan`, or why there is none.
    pub(crate) fn client(
        &self,
        name: &str,
        plan: &ClientPlan,
        build: impl FnOnce() -> (Roster, Client),
    ) -> Result<Arc<Client>, Unavailable> {
        let gone = || Unavailable::NoInstance(name.into());
        match self.0.services.read().get(name) {
            None => return Err(Unavailable::NotListed(name.into())),
            Some(service) => match service.clients.as_ref().and_then(|it| it.get(plan)) {
                Some(client) => return Ok(client),
                None if service.instances.is_empty() && service.clients.is_none() => {
                    return Err(gone());
                }
                None => {}
            },
        }
        let (roster, client) = build();
        let mut services = self.0.services.write();
        let clients = &mut services.get_mut(name).ok_or_else(gone)?.clients;
        let clients = clients.get_or_insert_with(|| Box::new(Clients { roster, by_plan: vec![] }));
        Ok(clients.get(plan).unwrap_or_else(|| {
            let client = Arc::new(client);
            clients.by_plan.truncate(1);
            clients.by_plan.insert(0, (plan.clone(), client.clone()));
            client
        }))
    }
}

impl Clients {
    fn get(&self, plan: &ClientPlan) -> Option<Arc<Client>> {
        self.by_plan.iter().find(|(known, _)| known == plan).map(|(_, client)| client.clone())
    }
}

impl Inner {
    async fn follow(&self, registry: Servers, own_name: &str, health: &Health) {
        let id = format!("{own_name}:{:016x}", fastrand::u64(..));
        let identity = proto::Watcher { name: own_name.to_owned(), id, observer: true };
        let watch_all = || {
            let watch = Watch::or_eureka(registry.clone(), identity.clone());
            watch.subscriptions().add(Watch::ALL);
            watch
        };
        let (mut watch, mut wanted) = (watch_all(), self.keeps_metadata.subscribe());
        let mut has_metadata = *wanted.borrow();
        let no_list = |why: String| {
            if *self.list.borrow() != List::Known {
                health.report(HEALTH_PART, Err(why));
                self.list.send_replace(List::Missing);
            }
        };
        let mut ticks = interval_at(Instant::now() + FIRST_LIST_WAIT, SWEEP_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                Some(event) = watch.next() => event,
                _ = wanted.changed(), if !has_metadata => {
                    // Only a new stream sends every instance again.
                    (watch, has_metadata) = (watch_all(), true);
                    self.list.send_replace(List::Awaited);
                    continue;
                }
                _ = ticks.tick() => {
                    if *self.list.borrow() == List::Awaited {
                        no_list("the registry has not listed the services yet".into());
                    }
                    self.sweep();
                    continue;
                }
            };
            match event {
                WatchEvent::Connected => {
                    self.services.write().values_mut().for_each(|it| it.confirmed = false);
                }
                // Servers of earlier releases carry no mark.
                WatchEvent::Update(update, _)
                    if update.service != own_name && !update.service.starts_with("muster-") =>
                {
                    self.apply(update);
                }
                WatchEvent::CaughtUp => {
                    self.empty_the_unconfirmed();
                    health.report(HEALTH_PART, Ok(()));
                    self.list.send_replace(List::Known);
                }
                WatchEvent::Refused(proto::Refusal { reason, .. }) => {
                    tracing::warn!(reason, "the registry refuses to list the services");
                    no_list(reason);
                }
                WatchEvent::Lost(problem) => no_list(problem.to_string()),
                _ => {}
            }
        }
    }

    /// Returns the new revision. Call it with `services` locked, or after changing them.
    fn revise(&self) -> u64 {
        self.revision.fetch_add(1, Relaxed) + 1
    }

    fn apply(&self, update: proto::ServiceUpdate) {
        let mut services = self.services.write();
        if update.listings.is_empty() && !services.contains_key(&update.service) {
            return;
        }
        let service = services.entry(update.service.clone()).or_insert_with(|| Service {
            instances: HashMap::new(),
            servers: 0,
            metadata: BTreeMap::new(),
            revision: 0,
            updated: Instant::now(),
            confirmed: true,
            clients: None,
        });
        let was_server = service.servers > 0;
        (service.updated, service.confirmed, service.revision) =
            (Instant::now(), true, self.revise());
        if update.snapshot {
            (service.instances, service.servers, service.metadata) = Default::default();
        }
        for removal in &update.removals {
            service.metadata.remove(&removal.id);
            service.servers -= usize::from(service.instances.remove(&removal.id) == Some(true));
        }
        for instance in update.listings.into_iter().filter_map(|listing| listing.instance) {
            let is_server = instance.metadata.contains_key(SERVER_MARK);
            if *self.keeps_metadata.borrow() {
                service.metadata.insert(instance.id.clone(), instance.metadata);
            }
            service.servers += usize::from(is_server);
            service.servers -=
                usize::from(service.instances.insert(instance.id, is_server) == Some(true));
        }
        if !service.instances.is_empty() {
            return;
        }
        service.instances.shrink_to_fit();
        if was_server {
            services.remove(&update.service);
        } else if !update.snapshot && update.removals.iter().all(|removal| !removal.lapsed) {
            service.clients = None;
        }
    }

    /// Empties the services that the present stream has not listed. The registry may have restarted, so their
    /// clients go on calling the instances that still answer.
    fn empty_the_unconfirmed(&self) {
        self.services.write().retain(|_, service| {
            if !service.confirmed && !service.instances.is_empty() {
                (service.instances, service.updated) = (HashMap::new(), Instant::now());
                service.metadata.clear();
            }
            service.confirmed || service.servers == 0
        });
        self.revise();
    }

    /// Drops the clients that have nobody left to call, and forgets the services that have been gone longest.
    fn sweep(&self) {
        let mut services = self.services.write();
        let is_gone = |service: &Service| service.instances.is_empty() && service.clients.is_none();
        for service in services.values_mut().filter(|service| service.instances.is_empty()) {
            service.clients.take_if(|clients| clients.roster.view().is_empty());
        }
        let now = Instant::now();
        let mut ages: Vec<_> =
            services.values().filter(|it| is_gone(it)).map(|it| now - it.updated).collect();
        ages.sort_unstable();
        let too_old =
            ages.get(MAX_REMEMBERED).map_or(REMEMBERED_FOR, |age| REMEMBERED_FOR.min(*age));
        services.retain(|_, service| !is_gone(service) || now - service.updated < too_old);
        self.revise();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn services_that_are_gone_are_remembered_up_to_a_number_and_for_a_time() {
        let services = Services::default();
        for number in 0..=MAX_REMEMBERED {
            let instance = Some(proto::Instance::default());
            let listed = vec![proto::Listing { instance, ..Default::default() }];
            for listings in [listed, Vec::new()] {
                let service = number.to_string();
                let update = proto::ServiceUpdate {
                    service,
                    snapshot: true,
                    listings,
                    ..Default::default()
                };
                services.0.apply(update);
            }
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        services.0.sweep();
        assert!(!services.contain("0") && services.contain("1"));
        tokio::time::advance(REMEMBERED_FOR).await;
        services.0.sweep();
        assert!(services.0.services.read().is_empty());
    }
}
