//! The metrics of an application's clients: their calls, their further attempts, and the instances that they call.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use muster_proto::ServiceName;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::recorder::{Labels, Limit, Recorder, Recorders, Side, encode_durations};
use crate::{
    balance::{Balancer, BalancerState},
    route::Route,
};

const MAX_SERVICES: usize = 500;

/// The metrics of all the clients that a [`Muster`](crate::Muster) has made. It is a [`Collector`] for Prometheus, and
/// clones share it.
#[derive(Clone, Debug, Default)]
pub struct CallMetrics {
    services: Arc<Mutex<BTreeMap<String, Arc<ServiceMetrics>>>>,
    limit: Arc<Limit>,
}

/// What all the clients of one service record in. It outlives them, so that its counts never fall.
#[derive(Debug)]
pub(crate) struct ServiceMetrics {
    recorders: Recorders,
    ejections: Arc<AtomicU64>,
    balancers: Mutex<Vec<Weak<BalancerState>>>,
}

impl CallMetrics {
    /// Takes in a new client, by its balancer.
    pub(crate) fn add(&self, balancer: &Balancer) -> Arc<ServiceMetrics> {
        let (mut name, mut services) =
            (String::from(ServiceName::new(balancer.service())), self.services.lock());
        if services.len() >= MAX_SERVICES && !services.contains_key(&name) {
            name = "_OTHER".into();
        }
        let service = services.entry(name).or_insert_with_key(|name| {
            let recorders = Recorders::new(Side::Client, name, &self.limit);
            Arc::new(ServiceMetrics {
                recorders,
                ejections: Arc::default(),
                balancers: Mutex::default(),
            })
        });
        let mut balancers = service.balancers.lock();
        if balancers.len() == balancers.capacity() {
            balancers.retain(|balancer| balancer.strong_count() > 0);
        }
        balancers.push(balancer.counting_ejections_in(service.ejections.clone()));
        service.clone()
    }
}

impl ServiceMetrics {
    pub(crate) fn of(&self, route: Route<'_>) -> Arc<Recorder> {
        self.recorders.of(route)
    }

    /// How many instances are in service, and how many are ejected by any of the clients. `None` with no client.
    fn instances(&self) -> Option<[u64; 2]> {
        let balancers: Vec<_> =
            self.balancers.lock().iter().filter_map(Balancer::upgrade).collect();
        let mut ejected = HashMap::new();
        for (instance, is_ejected) in balancers.iter().flat_map(Balancer::callable) {
            *ejected.entry(instance.id.clone()).or_insert(false) |= is_ejected;
        }
        let count = |wanted| ejected.values().filter(|it| **it == wanted).count() as u64;
        (!balancers.is_empty()).then(|| [false, true].map(count))
    }
}

impl Collector for CallMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let services = self.services.lock().clone();
        let recorders: Vec<_> =
            services.values().flat_map(|it| it.recorders.by_route.values()).collect();
        encode_durations(&mut encoder, Side::Client, &recorders, &self.limit)?;

        let resends = recorders.iter().flat_map(|recorder| recorder.resends()).collect();
        let (mut ejections, mut instances) = (Vec::new(), Vec::new());
        for (name, service) in &services {
            let callee = || ("server_address", name.clone());
            ejections.push((vec![callee()], service.ejections.load(Relaxed)));
            for (count, state) in
                service.instances().into_iter().flatten().zip(["in_service", "ejected"])
            {
                instances.push((vec![callee(), ("state", state.into())], count));
            }
        }
        let families: [(_, _, _, Vec<(Labels, u64)>); 3] = [
            (
                "muster_client_retries",
                "Attempts after a call's first",
                MetricType::Counter,
                resends,
            ),
            (
                "muster_client_ejections",
                "Times that an instance was ejected",
                MetricType::Counter,
                ejections,
            ),
            (
                "muster_client_instances",
                "Instances that may be called",
                MetricType::Gauge,
                instances,
            ),
        ];
        for (name, help, kind, series) in families.into_iter().filter(|it| !it.3.is_empty()) {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in &series {
                let mut one = family.encode_family(labels)?;
                match kind {
                    MetricType::Gauge => one.encode_gauge(value)?,
                    _ => one.encode_counter::<NoLabelSet, _, u64>(value, None)?,
                }
            }
        }
        Ok(())
    }
}
