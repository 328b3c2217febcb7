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
    edge::{Api, Listing, Rejection},
    model::ServiceName,
};

pub(super) struct Snapshot {
    /// The service's version, or `None` if it has no instance of its own.
    version: Option<u64>,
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
    shared: Mutex<HashMap<ServiceAndZone, Weak<Snapshot>>>,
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
        enum Found {
            Known(Arc<Snapshot>),
            New { listings: Vec<Listing>, version: Option<u64>, is_shared: bool },
        }
        let key = (service.clone(), zone.clone());
        let known = self.shared.lock().get(&key).and_then(Weak::upgrade);
        let found = self.api.read(caller, Some(service), |view| {
            let (mut listings, own) = (view.aliased(service), view.service(service));
            // Which instances of other services a caller is told of depends on its grants.
            let (is_shared, version) = (listings.is_empty(), own.map(|own| own.version()));
            if let Some(known) = known.as_ref().filter(|it| is_shared && it.version == version) {
                return Found::Known(known.clone());
            }
            listings.extend(own.into_iter().flat_map(|own| own.listings().cloned()));
            Found::New { listings, version, is_shared }
        })?;
        match found {
            Found::Known(snapshot) => Ok(snapshot),
            Found::New { listings, version, is_shared } => {
                let snapshot = Arc::new(self.make(service, zone, &listings, version));
                if is_shared {
                    let mut shared = self.shared.lock();
                    if shared.len() == shared.capacity() {
                        shared.retain(|_, snapshot| snapshot.strong_count() > 0);
                    }
                    shared.insert(key, Arc::downgrade(&snapshot));
                }
                Ok(snapshot)
            }
        }
    }

    /// A service with no instances. A client fails its calls at once on that, but waits 15 s for one that is absent.
    pub(super) fn empty(&self, service: &ServiceName) -> Arc<Snapshot> {
        Arc::new(self.make(service, "", &[], None))
    }

    fn make(
        &self,
        service: &ServiceName,
        zone: &str,
        listings: &[Listing],
        version: Option<u64>,
    ) -> Snapshot {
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
        Snapshot { version, policy, endpoints, _fault: fault }
    }
}
