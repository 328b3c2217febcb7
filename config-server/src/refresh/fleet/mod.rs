//! Every Spring instance in the registry, and whose turn it is to refresh. It has no I/O and is handed the time.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
};

use muster_proto::{
    config::{RefreshState, SpringInstance},
    registry::Listing,
};
use tokio::time::Instant;

use super::{
    instance::{Instance, Outcome, Progress, Registration},
    readers::Reads,
};

/// Each instance's progress, by service and address.
pub(super) type SavedFleet = BTreeMap<String, BTreeMap<String, Progress>>;

#[derive(Debug)]
pub(super) struct Fleet {
    services: BTreeMap<String, Service>,
    at_once: usize,
    /// `None` until the registry first answers or fails to, and then why it cannot be followed.
    pub(super) registry: Option<Result<(), tonic::Status>>,
}

#[derive(Debug, Default)]
struct Service {
    /// By the host and port of their management endpoints.
    instances: BTreeMap<String, Instance>,
    /// The address of each id.
    addresses: HashMap<String, String>,
}

/// The right to refresh one instance now.
#[derive(Debug)]
pub(super) struct Turn {
    pub(super) service: String,
    pub(super) registration: Registration,
    /// If it takes traffic, how many of its service's instances may be refreshing at once.
    pub(super) limit: Option<usize>,
}

fn address_of(registration: &Registration) -> String {
    registration.management.address().to_string()
}

impl Fleet {
    pub(super) fn new(saved: SavedFleet, at_once: usize, now: Instant) -> Self {
        let services = saved.into_iter().map(|(name, instances)| {
            let instances = instances.into_iter().map(|(at, it)| (at, Instance::new(it, now)));
            (name, Service { instances: instances.collect(), ..Service::default() })
        });
        Self { services: services.collect(), at_once, registry: None }
    }

    pub(super) fn to_saved(&self) -> SavedFleet {
        let progress = |(address, it): (&String, &Instance)| (address.clone(), it.progress.clone());
        let services = self.services.iter();
        services
            .map(|(name, it)| (name.clone(), it.instances.iter().map(progress).collect()))
            .collect()
    }

    /// Whether it is up to date with the registry.
    pub(super) fn is_current(&self) -> bool {
        matches!(self.registry, Some(Ok(())))
    }

    pub(super) fn has(&self, service: &str) -> bool {
        self.services.contains_key(service)
    }

    /// Applies a change in the registry.
    pub(super) fn update(
        &mut self,
        name: &str,
        (listed, removed): (&[Listing], &[String]),
        reads: impl FnOnce() -> Reads,
        now: Instant,
    ) {
        let (service, reads) =
            (self.services.entry(name.into()).or_default(), LazyCell::new(reads));
        let listed =
            listed.iter().filter_map(|it| Some((&it.instance.as_ref()?.id, Registration::of(it))));
        for (id, registration) in removed.iter().map(|id| (id, None)).chain(listed) {
            let address = registration.as_ref().map(address_of);
            let earlier = service.addresses.remove(id).filter(|it| Some(it) != address.as_ref());
            if let Some(instance) = earlier.and_then(|it| service.instances.get_mut(&it)) {
                instance.register(id, None, now);
            }
            if let Some(address) = address {
                service.addresses.insert(id.clone(), address.clone());
                let instance = service.instances.entry(address);
                let instance = instance.or_insert_with(|| Instance::arriving(&reads, now));
                instance.register(id, registration, now);
            }
        }
    }

    /// Has the `chosen` instances of a service refreshed, or without a name those of every service. Returns the service
    /// and address of each.
    pub(super) fn queue(
        &mut self,
        service: Option<&str>,
        chosen: impl Fn(&Progress) -> bool,
        now: Instant,
    ) -> Vec<(String, String)> {
        let mut queued = Vec::new();
        let named = |name: &String| service.is_none_or(|wanted| wanted == name);
        for (name, service) in self.services.iter_mut().filter(|(name, _)| named(name)) {
            if !service.instances.values().any(|instance| chosen(&instance.progress)) {
                continue;
            }
            for (address, instance) in &mut service.instances {
                instance.stop_waiting_if_away(now);
                if chosen(&instance.progress) {
                    instance.mark_outdated(now);
                    queued.push((name.clone(), address.clone()));
                }
            }
        }
        queued
    }

    /// The services that have an instance whose profiles and label are unknown.
    pub(super) fn unfollowed(&self) -> Vec<String> {
        let has_one =
            |service: &Service| service.instances.values().any(|it| !it.progress.followed);
        self.services.iter().filter(|(_, it)| has_one(it)).map(|(name, _)| name.clone()).collect()
    }

    /// Moves time on, and hands out the turns that have come. Each must be [ended](Self::end_turn).
    pub(super) fn advance(&mut self, now: Instant) -> Vec<Turn> {
        let mut turns = Vec::new();
        // Without the registry, nothing shows whether an instance has come back.
        if self.is_current() {
            self.services.retain(|name, service| {
                service.instances.retain(|_, instance| instance.advance(now));
                service.take_turns(name, self.at_once, now, &mut turns);
                !service.instances.is_empty()
            });
        }
        turns
    }

    pub(super) fn end_turn(&mut self, turn: &Turn, outcome: Outcome, reads: &Reads, now: Instant) {
        let service = self.services.get_mut(&turn.service);
        let address = address_of(&turn.registration);
        if let Some(instance) = service.and_then(|it| it.instances.get_mut(&address)) {
            instance.end_call(outcome, reads, now);
        }
    }

    /// In order of service and address.
    pub(super) fn report(&self, wanted: impl Fn(&str, &str) -> bool) -> Vec<SpringInstance> {
        let mut report = Vec::new();
        for (name, service) in &self.services {
            let is_halted = service.is_halted(self.at_once);
            for (address, instance) in service.instances.iter().filter(|it| wanted(name, it.0)) {
                let Some(mut state) = instance.state() else { continue };
                let Progress { id, versions, refreshed, mut failure, .. } =
                    instance.progress.clone();
                if is_halted && state == RefreshState::Pending && !instance.is_away() {
                    state = RefreshState::Failed;
                    failure = Some(
                        "it is not refreshed, since others did not come back from their refresh"
                            .into(),
                    );
                }
                report.push(SpringInstance {
                    service: name.clone(),
                    id,
                    address: address.clone(),
                    state: state.into(),
                    versions,
                    refreshed: refreshed.map(Into::into),
                    failure: failure.unwrap_or_default(),
                });
            }
        }
        report
    }

    /// How many instances could not be refreshed.
    pub(super) fn failed(&self) -> usize {
        let instances = self.services.values().flat_map(|service| service.instances.values());
        instances.filter(|instance| instance.state() == Some(RefreshState::Failed)).count()
    }
}

impl Service {
    fn count(&self, test: fn(&Instance) -> bool) -> usize {
        self.instances.values().filter(|instance| test(instance)).count()
    }

    /// How many of the instances that take traffic may be away at once: never all, unless there is only one.
    fn limit(&self, at_once: usize) -> usize {
        at_once.min(self.count(|it| it.serves).saturating_sub(1)).max(1)
    }

    fn is_halted(&self, at_once: usize) -> bool {
        self.count(Instance::is_lost) >= self.limit(at_once)
    }

    fn take_turns(&mut self, name: &str, at_once: usize, now: Instant, turns: &mut Vec<Turn>) {
        if self.instances.values().all(|instance| instance.due(now).is_none()) {
            return;
        }
        let limit = self.limit(at_once);
        let (mut away, mut refreshing) =
            (self.count(Instance::is_away), self.count(Instance::is_refreshing));
        let mut due: Vec<_> =
            self.instances.values_mut().filter(|it| it.due(now).is_some()).collect();
        // Those that keep failing go last. Otherwise every config server goes in the same order.
        due.sort_by_key(|instance| instance.due(now));
        for instance in due {
            let goes_away = instance.serves && !instance.is_away();
            if refreshing >= at_once || (goes_away && away >= limit) {
                continue;
            }
            let Some(registration) = instance.registration().cloned() else { continue };
            instance.begin_call(now);
            (away, refreshing) = (away + usize::from(goes_away), refreshing + 1);
            let limit = goes_away.then_some(limit);
            turns.push(Turn { service: name.to_owned(), registration, limit });
        }
    }
}

#[cfg(test)]
mod tests;
