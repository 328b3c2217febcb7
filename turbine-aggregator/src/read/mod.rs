//! Reading Java applications: one task for each place where the registry or the settings say that one listens.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod hystrix;
mod lines;
mod prometheus;
mod resilience4j;
mod session;
mod target;

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use muster_net::{Dialer, Servers};
use muster_proto::registry::Listing;
use muster_sdk::task;
use muster_server_kit::{
    OwnSettings,
    instance::{FleetEvent, FleetWatch, resolve},
};
use tokio_util::task::AbortOnDropHandle;

use self::target::{Place, Target};
use crate::{TurbineSettings, hub::Hub, sources::Key};

/// Decides what is read.
///
/// Several instances can name one place: a URL in the settings and its registration, or an application that came back
/// under a new id while its old lease lasts. Only one of them is read and shown, so that its calls count once.
pub(crate) struct Readers {
    hub: Hub,
    dialer: Dialer,
    own_service: String,
    /// Where each registered instance listens, by service and id.
    registered: HashMap<Arc<str>, HashMap<Arc<str>, Place>>,
    places: HashMap<Place, Claims>,
    /// The place of each source in the settings, by its service and its place under each of its IP addresses.
    aliases: HashMap<(Arc<str>, Place), Place>,
}

#[derive(Default)]
struct Claims {
    /// Oldest first.
    targets: Vec<Target>,
    reading: Option<(Target, AbortOnDropHandle<()>)>,
}

impl Readers {
    pub(crate) fn new(hub: Hub, dialer: Dialer, own_service: &str) -> Self {
        let own_service = own_service.to_lowercase();
        let (registered, places, aliases) = Default::default();
        Self { hub, dialer, own_service, registered, places, aliases }
    }

    /// Never returns. Dropping it stops every reader.
    pub(crate) async fn run(mut self, registry: Option<Servers>) {
        let settings = self.hub.settings();
        let given: Vec<_> = settings.sources.iter().map(|it| Target::given(settings, it)).collect();
        for target in &given {
            self.hub.learn_service(target.key.service.clone());
            self.claim(target.place(), target.clone());
        }
        let Some(registry) = registry else { return std::future::pending().await };
        let resolved = join_all(given.iter().map(|it| resolve(it.management.address()))).await;
        for (target, ips) in given.iter().zip(resolved) {
            let alias = |ip: String| (target.key.service.clone(), target.place_at(&ip));
            self.aliases.extend(ips.iter().map(|ip| (alias(ip.to_string()), target.place())));
        }
        FleetWatch::new(&registry, TurbineSettings::NAME).run(|event| self.follow(event)).await;
    }

    /// While no node answers, the instances that were last listed go on being read.
    fn follow(&mut self, event: FleetEvent) {
        match event {
            FleetEvent::Changed { service, mut listed, removed } => {
                let service = Arc::<str>::from(service);
                self.hub.learn_service(service.clone());
                removed.iter().for_each(|id| self.deregister(&service, id));
                listed.sort_by_key(|it| it.up_since.map(|time| (time.seconds, time.nanos)));
                listed.iter().for_each(|listing| self.register(&service, listing));
            }
            FleetEvent::CaughtUp => self.hub.set_registry_problem(String::new()),
            FleetEvent::Lost(reason) => self.hub.set_registry_problem(reason),
        }
    }

    fn register(&mut self, service: &Arc<str>, listing: &Listing) {
        let Some(instance) = &listing.instance else { return };
        let target = Target::registered(self.hub.settings(), service, listing);
        let Some(target) = target.filter(|_| **service != *self.own_service) else {
            return self.deregister(service, &instance.id);
        };
        let given = [&instance.host, &instance.ip]
            .into_iter()
            .find_map(|host| self.aliases.get(&(service.clone(), target.place_at(host))));
        let (place, id) = (given.cloned().unwrap_or_else(|| target.place()), target.key.id.clone());
        let known = self.registered.get(service).and_then(|instances| instances.get(&id));
        if known.is_some_and(|known| *known != place) {
            self.deregister(service, &id);
        }
        self.registered.entry(service.clone()).or_default().insert(id, place.clone());
        self.claim(place, target);
    }

    fn deregister(&mut self, service: &Arc<str>, id: &str) {
        let Some(instances) = self.registered.get_mut(service) else { return };
        let Some((id, place)) = instances.remove_entry(id) else { return };
        if instances.is_empty() {
            self.registered.remove(service);
        }
        let key = Key { service: service.clone(), id };
        self.change(place, |targets| targets.retain(|it| it.given || it.key != key));
    }

    fn claim(&mut self, place: Place, target: Target) {
        self.change(place, |targets| {
            match targets.iter_mut().find(|it| (&it.key, it.given) == (&target.key, target.given)) {
                Some(earlier) => *earlier = target,
                None => targets.push(target),
            }
        });
    }

    fn change(&mut self, place: Place, change: impl FnOnce(&mut Vec<Target>)) {
        let claims = self.places.entry(place.clone()).or_default();
        change(&mut claims.targets);
        // The settings outrank the registry, and then the newest wins.
        let winner = claims.targets.iter().max_by_key(|target| target.given);
        if winner != claims.reading.as_ref().map(|(target, _)| target) {
            let mut sources = self.hub.sources();
            if let Some((earlier, _)) = claims.reading.take() {
                sources.unlist(&earlier.key);
            }
            claims.reading = winner.map(|target| {
                sources.list(&target.key, &target.cluster);
                let reading =
                    session::keep_reading(self.hub.clone(), self.dialer.clone(), target.clone());
                (target.clone(), AbortOnDropHandle::new(task::spawn("reads an instance", reading)))
            });
        }
        if claims.targets.is_empty() {
            self.places.remove(&place);
        }
    }
}
