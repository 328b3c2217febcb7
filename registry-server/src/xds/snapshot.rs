//! What clients are told of one version of a service. It is worked out and encoded once, for all who share a zone.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use muster_proto::journal::{Problem, Severity};
use muster_server_kit::Caller;
use parking_lot::Mutex;

use super::{
    endpoints,
    messages::Typed,
    policy::Policy,
    problems::{Problems, Raised},
};
use crate::{
    edge::{Api, Edition, Listing, Rejection, Resolved},
    model::ServiceName,
};

pub(super) struct Snapshot {
    pub(super) policy: Policy,
    /// A `ClusterLoadAssignment`, as a resource.
    pub(super) endpoints: Bytes,
    /// Why some instance is left out, or its metadata ignored.
    _fault: Option<Raised>,
}

type ServiceAndZone = (ServiceName, Arc<str>);

pub(super) struct Snapshots {
    pub(super) api: Api,
    pub(super) problems: Problems,
    /// The newest of each. The streams own them, so none outlasts its last client.
    shared: Mutex<HashMap<ServiceAndZone, (Edition, Weak<Snapshot>)>>,
}

impl Snapshots {
    pub(super) fn new(api: Api, problems: Problems) -> Self {
        Self { api, problems, shared: Mutex::default() }
    }

    /// The service as it is now, for a caller in `zone`.
    pub(super) fn current(
        &self,
        caller: &Caller,
        service: &ServiceName,
        zone: &Arc<str>,
    ) -> Result<Arc<Snapshot>, Rejection> {
        let key = (service.clone(), zone.clone());
        let kept = self.shared.lock().get(&key).and_then(|(of, it)| Some((*of, it.upgrade()?)));
        match self.api.read(caller, Some(service), |view| view.resolve(service, kept))? {
            Resolved::Kept(snapshot) => Ok(snapshot),
            Resolved::Fresh(listings, edition) => {
                let snapshot = Arc::new(self.make(service, zone, &listings));
                if let Some(edition) = edition {
                    let mut shared = self.shared.lock();
                    if shared.len() == shared.capacity() {
                        shared.retain(|_, (_, snapshot)| snapshot.strong_count() > 0);
                    }
                    shared.insert(key, (edition, Arc::downgrade(&snapshot)));
                }
                Ok(snapshot)
            }
        }
    }

    /// A service with no instances. A client fails its calls at once on that, but waits 15 s for one that is absent.
    pub(super) fn empty(&self, service: &ServiceName) -> Arc<Snapshot> {
        Arc::new(self.make(service, "", &[]))
    }

    fn make(&self, service: &ServiceName, zone: &str, listings: &[Listing]) -> Snapshot {
        let mut fault = None;
        let policy = Policy::of(listings, |listing, why| {
            let cause =
                format!("xDS clients get no timeout and no retries, for a bad value of {why}");
            fault = Some((listing.id.clone(), cause));
        });
        let is_lost =
            |listing: &&Listing| listing.takes_calls() && endpoints::address(listing).is_none();
        if let Some(listing) = listings.iter().find(is_lost) {
            let cause =
                "xDS clients cannot call an instance that registered no IP address or no port";
            fault = Some((listing.id.clone(), cause.into()));
        }
        let fault = fault.and_then(|(id, cause)| {
            let problem = Problem::new(Severity::Warning, "xds_instance_unfit", service, cause);
            self.problems.raise(problem.in_service(service).at_instance(id))
        });
        let endpoints = endpoints::assignment(service, listings, zone).to_resource();
        Snapshot { policy, endpoints, _fault: fault }
    }
}
