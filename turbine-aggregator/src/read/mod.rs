//! Reading Java applications: one task for each place where the registry or the settings say that one listens.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod hystrix;
mod lines;
mod prometheus;
mod registry;
mod resilience4j;
mod session;
mod target;

use std::{collections::HashMap, sync::Arc};

use muster_proto::registry::Instance;
use muster_sdk::net::{Dialer, Servers};
use tokio_util::task::AbortOnDropHandle;

use self::target::{Place, Target};
use crate::{hub::Hub, sources::Key};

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
        Self { hub, dialer, own_service, registered: HashMap::new(), places: HashMap::new() }
    }

    /// Never returns. Dropping it stops every reader.
    pub(crate) async fn run(mut self, registry: Option<Servers>) {
        let hub = self.hub.clone();
        for source in &hub.settings().sources {
            let target = Target::given(hub.settings(), source);
            hub.learn_service(target.key.service.clone());
            self.claim(target);
        }
        match registry {
            Some(registry) => registry::keep_following(&mut self, registry).await,
            None => std::future::pending().await,
        }
    }

    fn register(&mut self, service: &Arc<str>, instance: &Instance) {
        let target = Target::registered(self.hub.settings(), service, instance);
        let Some(target) = target.filter(|_| **service != *self.own_service) else {
            return self.deregister(service, &instance.id);
        };
        let (place, id) = (target.place(), target.key.id.clone());
        let known = self.registered.get(service).and_then(|instances| instances.get(&id));
        if known.is_some_and(|known| *known != place) {
            self.deregister(service, &id);
        }
        self.registered.entry(service.clone()).or_default().insert(id, place);
        self.claim(target);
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

    /// Deregisters the instances of `service` that `listed` does not accept.
    fn keep_only(&mut self, service: &Arc<str>, listed: impl Fn(&str) -> bool) {
        let ids = self.registered.get(service).into_iter().flat_map(HashMap::keys);
        let gone: Vec<_> = ids.filter(|id| !listed(id)).cloned().collect();
        gone.iter().for_each(|id| self.deregister(service, id));
    }

    fn claim(&mut self, target: Target) {
        self.change(target.place(), |targets| {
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
                (target.clone(), AbortOnDropHandle::new(tokio::spawn(reading)))
            });
        }
        if claims.targets.is_empty() {
            self.places.remove(&place);
        }
    }
}
