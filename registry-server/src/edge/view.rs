//! Reading the registry on a caller's behalf. What its grants do not cover is left out here, so that no edge can forget to.

use std::time::Duration;

use muster_server_kit::{Caller, Grant};

use crate::{
    model::{InstanceKey, Listing, Now, ServiceName, StatusCounts},
    state::{ChangeKind, LeaseInfo, RecentChanges, Service, State},
};

/// The registry at one instant, as one caller may see it.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub(super) state: &'a State,
    /// `None` is the node itself, which sees everything.
    pub(super) caller: Option<&'a Caller>,
}

/// Names one state of the instances that a name stands for. All who are given the same one see the same instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edition {
    own: u64,
    aliased: u64,
}

/// The instances that a name stands for, for an edge that keeps what it makes of them.
#[derive(Debug)]
pub enum Resolved<T> {
    /// They have not changed since this was made of them.
    Kept(T),
    /// With the edition to keep the result under, or `None` if this caller's grants hide some of them.
    Fresh(Vec<Listing>, Option<Edition>),
}

impl<'a> View<'a> {
    /// The services that have a listed instance, by name.
    pub fn services(self) -> impl Iterator<Item = (&'a ServiceName, &'a Service)> {
        self.state.services().filter(move |(name, _)| self.may(Grant::Discover, name))
    }

    /// One service, if it has a listed instance.
    pub fn service(self, name: &ServiceName) -> Option<&'a Service> {
        self.state.service(name).filter(|_| self.may(Grant::Discover, name))
    }

    /// The instances of other services that callers also know by this name, such as by Eureka's `vipAddress`.
    pub fn aliased(self, name: &ServiceName) -> Vec<Listing> {
        self.state.aliased(name, |service| self.may(Grant::Discover, service))
    }

    /// What a caller of `name` may call: the service's own instances, and then the [aliased](Self::aliased) ones.
    /// Nothing is copied if `kept`, which is what the edge made of them before, is still current.
    pub fn resolve<T>(self, name: &ServiceName, kept: Option<(Edition, T)>) -> Resolved<T> {
        let sees_all = self.caller.is_none_or(|caller| caller.may_all(Grant::Discover))
            || self.state.alias_owners(name).all(|owner| self.may(Grant::Discover, owner));
        let aliased = sees_all.then(|| self.state.alias_version(name));
        self.resolve_with(name, kept, aliased, || self.aliased(name))
    }

    /// The same for the service's own instances alone.
    pub(crate) fn resolve_own<T>(
        self,
        name: &ServiceName,
        kept: Option<(Edition, T)>,
    ) -> Resolved<T> {
        self.resolve_with(name, kept, Some(0), Vec::new)
    }

    fn resolve_with<T>(
        self,
        name: &ServiceName,
        kept: Option<(Edition, T)>,
        alias_version: Option<u64>,
        aliased: impl FnOnce() -> Vec<Listing>,
    ) -> Resolved<T> {
        let service = self.service(name);
        let own = service.map_or(0, Service::version);
        let edition = alias_version.map(|aliased| Edition { own, aliased });
        match kept {
            Some((made_from, kept)) if Some(made_from) == edition => Resolved::Kept(kept),
            _ => {
                let own = service.into_iter().flat_map(|it| it.listings().cloned());
                Resolved::Fresh(own.chain(aliased()).collect(), edition)
            }
        }
    }

    /// How much longer live instances may be missing, because this node began without them. A caller that has a list from
    /// before this node started is better off with that.
    pub fn refill_left(self) -> Option<Duration> {
        self.state.refill_left()
    }

    /// Whether this node is [refilling](Self::refill_left), and has seen proof that this is not the fleet's first start.
    pub fn has_forgotten(self) -> bool {
        self.state.has_forgotten()
    }

    /// Rises with every change of the registry.
    pub fn version(self) -> u64 {
        self.state.version()
    }

    pub(crate) fn now(self) -> Now {
        self.state.now()
    }

    /// For an index that all callers share.
    pub(crate) fn unfiltered(self) -> Self {
        Self { caller: None, ..self }
    }

    pub(crate) fn counts(self) -> StatusCounts {
        if self.caller.is_none_or(|caller| caller.may_all(Grant::Discover)) {
            return self.state.counts();
        }
        self.services()
            .fold(StatusCounts::default(), |sum, (_, service)| sum.plus(service.counts()))
    }

    pub(crate) fn recent_changes(self) -> RecentChanges {
        let mut recent = self.state.recent_changes();
        recent.changes.retain(|change| self.may(Grant::Discover, &change.service));
        recent
    }

    pub(crate) fn listing(self, key: &InstanceKey) -> Option<&'a Listing> {
        self.state_for(key)?.listing(key)
    }

    pub(crate) fn lease_info(self, key: &InstanceKey) -> Option<LeaseInfo> {
        self.state_for(key)?.lease_info(key)
    }

    pub(crate) fn removal_within(
        self,
        key: &InstanceKey,
        span: Duration,
    ) -> Option<(&'a Listing, ChangeKind)> {
        self.state_for(key)?.removal_within(key, span)
    }

    /// A caller that may register an instance may also read it back.
    fn state_for(self, key: &InstanceKey) -> Option<&'a State> {
        let may = |grant| self.may(grant, &key.service);
        (may(Grant::Discover) || may(Grant::Register)).then_some(self.state)
    }

    fn may(self, grant: Grant, service: &str) -> bool {
        self.caller.is_none_or(|caller| caller.may(grant, service))
    }
}
