//! Pushes an application's figures to every registered aggregator.
//!
//! Nothing happens until the application has a breaker or a client, or has served a call. From then it follows the
//! aggregators' service in the registry, and while that is empty it runs no timer and reads no statistics.

mod calls;
mod figures;
mod stream;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use muster_net::{Address, Dialer, Link, ServerUrl};
use muster_proto::turbine as proto;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::{
    balance::{Balancer, BalancerState},
    breaker::Breakers,
    discovery::{Discovery, RegistryWatcher, Status},
    meter::Meters,
    task,
};

/// The service that aggregators register as.
const AGGREGATORS: &str = "muster-turbine";

/// Reports until it is stopped, or until it and the balancers that it was given are dropped.
pub(crate) struct Reporter {
    reported: Arc<Reported>,
    running: Arc<DropGuard>,
}

/// The application and the parts of it that reports describe.
struct Reported {
    identity: watch::Sender<proto::Reporter>,
    breakers: Breakers,
    meters: Meters,
    balancers: Mutex<Vec<Weak<BalancerState>>>,
}

impl Reporter {
    pub(crate) fn new(identity: proto::Reporter, breakers: Breakers) -> Self {
        let reported = Reported {
            identity: watch::Sender::new(identity),
            meters: Meters::new(breakers.in_use().clone()),
            breakers,
            balancers: Mutex::default(),
        };
        Self {
            reported: Arc::new(reported),
            running: Arc::new(CancellationToken::new().drop_guard()),
        }
    }

    /// The aggregators that the registry vouches for are shown the credentials of `registry`.
    pub(crate) fn start(&self, watcher: Arc<RegistryWatcher>, registry: ServerUrl, dialer: Dialer) {
        let reporting = report_to_all(self.reported.clone(), watcher, registry, dialer);
        let stopped = self.running.token().clone();
        task::spawn("finds the aggregators", stopped.run_until_cancelled_owned(reporting));
    }

    pub(crate) fn stop(&self) {
        self.running.token().cancel();
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.reported.meters
    }

    pub(crate) fn add_balancer(&self, balancer: &Balancer) {
        let mut balancers = self.reported.balancers.lock();
        if balancers.len() == balancers.capacity() {
            balancers.retain(|balancer| balancer.strong_count() > 0);
        }
        balancers.push(balancer.reported_by(self.running.clone()));
        self.reported.breakers.in_use().cancel();
    }

    /// Reports under the id that the registry lists, so that an aggregator sees one instance and not two.
    pub(crate) fn registered_as(&self, id: &str) {
        self.reported.identity.send_if_modified(|identity| {
            std::mem::replace(&mut identity.instance_id, id.into()) != id
        });
    }

    #[cfg(feature = "server")]
    pub(crate) fn process_id(&self) -> String {
        self.reported.identity.borrow().process_id.clone()
    }
}

async fn report_to_all(
    reported: Arc<Reported>,
    discovery: Arc<dyn Discovery>,
    registry: ServerUrl,
    dialer: Dialer,
) {
    reported.breakers.in_use().cancelled().await;
    let aggregators = discovery.roster(AGGREGATORS);
    let report_to = |(address, vouched): &(Address, bool)| {
        let url =
            ServerUrl::from(address.clone()).listed_by(&registry, *vouched, registry.credentials());
        let link = Link::new(url, dialer.clone());
        let reporting = stream::keep_reporting(reported.clone(), link);
        AbortOnDropHandle::new(task::spawn("reports to an aggregator", reporting))
    };
    let mut streams = HashMap::new();
    let mut view = aggregators.view();
    loop {
        let mut earlier = std::mem::take(&mut streams);
        for instance in view.instances().iter().filter(|instance| instance.status == Status::Up) {
            let aggregator = (instance.address.clone(), instance.vouched);
            streams.entry(aggregator).or_insert_with_key(|aggregator| {
                earlier.remove(aggregator).unwrap_or_else(|| report_to(aggregator))
            });
        }
        drop(earlier);
        view = aggregators.newer_than(view.version()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        time::Duration,
    };

    use futures_util::{FutureExt, future::poll_fn};

    use super::*;
    use crate::{breaker::Breaker, discovery::Roster};
    use muster_net::MemoryNetwork;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn nothing_runs_until_there_is_a_breaker_and_an_aggregator() {
        let (network, address) = (MemoryNetwork::default(), Address::new("turbine", 1, false));
        let mut connections = network.listen(address.clone());
        let (aggregators, breakers) = (Roster::fixed(Vec::<Address>::new()), Breakers::default());
        let (lookups, polls) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (roster, looked_up, polled) = (aggregators.clone(), lookups.clone(), polls.clone());
        let discovery = move |_: &str| {
            looked_up.fetch_add(1, Relaxed);
            roster.clone()
        };
        let mut reporting = Box::pin(report_to_all(
            Reporter::new(proto::Reporter::default(), breakers.clone()).reported,
            Arc::new(discovery),
            "http://registry:1".parse().unwrap(),
            Dialer::in_memory(network),
        ));
        tokio::spawn(poll_fn(move |context| {
            polled.fetch_add(1, Relaxed);
            reporting.poll_unpin(context)
        }));
        let activity = || {
            let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
            (lookups.load(Relaxed), polls.load(Relaxed), tasks)
        };

        tokio::time::sleep(HOUR).await;
        assert_eq!(activity(), (0, 1, 1));
        breakers.insert(&Breaker::builder("rank").build().unwrap());
        tokio::time::sleep(HOUR).await;
        assert_eq!(activity(), (1, 2, 1));
        aggregators.replace([address]);
        assert!(tokio::time::timeout(HOUR, connections.recv()).await.unwrap().is_some());
    }
}
