//! Counts a route's calls for the aggregator, whether or not the route has a breaker.

use std::{collections::HashMap, sync::OnceLock};

use http::StatusCode;
use muster_proto::ServiceName;
use muster_sdk::{
    breaker::Outcome,
    meter::{Meter, MeteredCall},
};
use parking_lot::RwLock;

use crate::{
    client::{Backend, Unavailable, is_clients_fault},
    exchange::Exchange,
    refusal::{Refusal, Reply},
    resources::Resources,
};

/// Services come and go, and those that are still called are soon found again.
const MAX_CACHED: usize = 10_000;

/// Each is made by its first call, since reading a table has no side effects.
pub(super) enum Meters {
    One {
        name: String,
        callee: Option<ServiceName>,
        meter: OnceLock<Meter>,
    },
    /// For a route that leaves the service to the request.
    ByService(RwLock<HashMap<String, Meter>>),
}

impl Meters {
    pub(super) fn new(backend: &Backend) -> Self {
        let callee = match backend {
            Backend::Captured => return Self::ByService(RwLock::default()),
            Backend::Service(name) => Some(name.clone()),
            Backend::Addresses(_) => None,
        };
        // A client may choose the URL of a backend that no route names, so that is no part of the name.
        Self::One { name: "other URLs".to_owned(), callee, meter: OnceLock::new() }
    }

    pub(super) fn belong_to(&mut self, route: &str) {
        if let Self::One { name, .. } = self {
            *name = format!("route {route}");
        }
    }

    /// `None` if the request's service may be any word that a client sent.
    pub(super) fn with<T>(
        &self,
        resources: &Resources,
        exchange: &Exchange,
        count: impl FnOnce(&Meter) -> T,
    ) -> Option<T> {
        let meters = match self {
            Self::One { name, callee, meter } => {
                let make = || resources.muster.meter(name, callee.as_deref());
                return Some(count(meter.get_or_init(make)));
            }
            Self::ByService(meters) => meters,
        };
        let service = exchange.captured_service();
        if let Some(meter) = meters.read().get(service) {
            return Some(count(meter));
        }
        if !(resources.services.are_listed() && resources.services.contain(service)) {
            return None;
        }
        let meter = resources.muster.meter(&format!("lb://{service}"), Some(service));
        let mut meters = meters.write();
        if meters.len() >= MAX_CACHED {
            meters.clear();
        }
        Some(count(meters.entry(service.to_owned()).or_insert(meter)))
    }
}

/// Counts a call by what the backend did, before any fallback or filter changes the answer.
pub(super) fn finish(call: MeteredCall, reply: &Reply) {
    let outcome = match reply {
        _ if is_clients_fault(reply) => Outcome::Ignored,
        Ok(response) => return call.answered(response),
        Err(Refusal::Unavailable(cause))
            if matches!(cause.downcast_ref(), Some(Unavailable::Full(_))) =>
        {
            Outcome::Rejected
        }
        Err(refusal) => match refusal.status() {
            StatusCode::GATEWAY_TIMEOUT => Outcome::Timeout,
            status if status.is_server_error() => Outcome::Failure,
            _ => Outcome::Ignored,
        },
    };
    call.finish(outcome);
}
