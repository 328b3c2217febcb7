//! Reading Java applications: one task for each location where the registry or the settings say that one listens.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod hystrix;
mod lines;
mod page;
mod prometheus;
mod requests;
mod resilience4j;
mod session;
mod target;
mod timer;

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use muster_net::{Dialer, Servers, task};
use muster_proto::{ServiceName, registry::Listing};
use muster_server_kit::{
    OwnSettings,
    instance::{FleetEvent, FleetWatch, resolve},
};
use tokio_util::task::AbortOnDropHandle;

use self::target::{Location, Target};
use crate::{TurbineSettings, hub::Hub, sources::Key};

/// Decides what is read.
///
/// Several instances can name one location: a URL in the settings and its registration, or an application that came back
/// under a new id while its old lease lasts. Only one of them is read and shown, so that its calls count once.
pub(crate) struct Readers {
    hub: Arc<Hub>,
    dialer: Dialer,
    own_service: ServiceName,
    /// Where each registered instance listens, by service and id.
    registered: HashMap<ServiceName, HashMap<Arc<str>, Location>>,
    locations: HashMap<Location, Candidates>,
    /// The location of each source in the settings, by its service and its location under each of its IP addresses.
    aliases: HashMap<(ServiceName, Location), Location>,
}

#[derive(Default)]
struct Candidates {
    /// Oldest first.
    targets: Vec<Target>,
    reading: Option<(Target, AbortOnDropHandle<()>)>,
}

impl Readers {
    pub(crate) fn new(hub: Arc<Hub>, dialer: Dialer, own_service: &str) -> Self {
        let own_service = ServiceName::new(own_service);
        let (registered, locations, aliases) = Default::default();
        Self { hub, dialer, own_service, registered, locations, aliases }
    }

    /// Never returns. Dropping it stops every reader.
    pub(crate) async fn run(mut self, registry: Option<Servers>) {
        let settings = &self.hub.settings;
        let given: Vec<_> = settings.sources.iter().map(|it| Target::given(settings, it)).collect();
        for target in &given {
            self.hub.learn_service(target.key.service.clone());
            self.add_candidate(target.location(), target.clone());
        }
        let Some(registry) = registry else { return std::future::pending().await };
        let resolved = join_all(given.iter().map(|it| resolve(it.management.address()))).await;
        for (target, ips) in given.iter().zip(resolved) {
            let alias = |ip: String| (target.key.service.clone(), target.location_at(&ip));
            self.aliases.extend(ips.iter().map(|ip| (alias(ip.to_string()), target.location())));
        }
        FleetWatch::new(&registry, TurbineSettings::NAME).run(|event| self.follow(event)).await;
    }

    /// While no node answers, the instances that were last listed go on being read.
    fn follow(&mut self, event: FleetEvent) {
        match event {
            FleetEvent::Changed { service, mut listed, removed } => {
                let service = ServiceName::new(&service);
                self.hub.learn_service(service.clone());
                let key = |id: &str| Key { service: service.clone(), id: id.into() };
                for id in &removed {
                    self.hub.learn_hosts(key(id), Vec::new());
                    self.deregister(&service, id);
                }
                for instance in listed.iter().filter_map(|listing| listing.instance.as_ref()) {
                    let hosts = [&instance.host, &instance.ip].map(|host| host.to_lowercase());
                    self.hub.learn_hosts(key(&instance.id), hosts.into());
                }
                listed.sort_by_key(|it| it.up_since.map(|time| (time.seconds, time.nanos)));
                listed.iter().for_each(|listing| self.register(&service, listing));
            }
            FleetEvent::CaughtUp => self.hub.set_registry_problem(String::new()),
            FleetEvent::Lost(cause) => self.hub.set_registry_problem(cause.message().into()),
        }
    }

    fn register(&mut self, service: &ServiceName, listing: &Listing) {
        let Some(instance) = &listing.instance else { return };
        let target = Target::registered(&self.hub.settings, service, listing);
        let Some(target) = target.filter(|_| *service != self.own_service) else {
            return self.deregister(service, &instance.id);
        };
        let given = [&instance.host, &instance.ip]
            .into_iter()
            .find_map(|host| self.aliases.get(&(service.clone(), target.location_at(host))));
        let (location, id) =
            (given.cloned().unwrap_or_else(|| target.location()), target.key.id.clone());
        let known = self.registered.get(service).and_then(|instances| instances.get(&id));
        if known.is_some_and(|known| *known != location) {
            self.deregister(service, &id);
        }
        self.registered.entry(service.clone()).or_default().insert(id, location.clone());
        self.add_candidate(location, target);
    }

    fn deregister(&mut self, service: &ServiceName, id: &str) {
        let Some(instances) = self.registered.get_mut(service) else { return };
        let Some((id, location)) = instances.remove_entry(id) else { return };
        if instances.is_empty() {
            self.registered.remove(service);
        }
        let key = Key { service: service.clone(), id };
        self.change(location, |targets| targets.retain(|it| it.given || it.key != key));
    }

    fn add_candidate(&mut self, location: Location, target: Target) {
        self.change(location, |targets| {
            match targets.iter_mut().find(|it| (&it.key, it.given) == (&target.key, target.given)) {
                Some(earlier) => *earlier = target,
                None => targets.push(target),
            }
        });
    }

    fn change(&mut self, location: Location, change: impl FnOnce(&mut Vec<Target>)) {
        let candidates = self.locations.entry(location.clone()).or_default();
        change(&mut candidates.targets);
        // The settings outrank the registry, and then the newest wins.
        let winner = candidates.targets.iter().max_by_key(|target| target.given);
        if winner != candidates.reading.as_ref().map(|(target, _)| target) {
            let mut sources = self.hub.sources.lock();
            if let Some((earlier, _)) = candidates.reading.take() {
                sources.unlist(&earlier.key);
            }
            candidates.reading = winner.map(|target| {
                sources.list(&target.key, &target.cluster);
                let reading =
                    session::keep_reading(self.hub.clone(), self.dialer.clone(), target.clone());
                (target.clone(), AbortOnDropHandle::new(task::spawn("reads an instance", reading)))
            });
        }
        if candidates.targets.is_empty() {
            self.locations.remove(&location);
        }
    }
}
