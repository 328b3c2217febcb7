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
