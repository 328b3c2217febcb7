//! The server's Prometheus metrics. Requests are counted by the server kit.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    fetch_seconds: Histogram,
    fetch_failures: Counter,
    pub(crate) failing_remotes: Gauge,
    pub(crate) loads: Counter,
    pub(crate) faults: Gauge,
    pub(crate) watchers: Gauge,
    pub(crate) rejections: Counter,
    pub(crate) refreshes: Counter,
    pub(crate) refresh_failures: Counter,
    pub(crate) failed_instances: Gauge,
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let r = registry.sub_registry_with_prefix("muster_config");
        let fetch_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 9));
        r.register("fetch_duration_seconds", "How long fetches took", fetch_seconds.clone());
        Self {
            fetch_seconds,
            fetch_failures: add(r, "fetch_failures", "Fetches that failed"),
            failing_remotes: add(r, "failing_remotes", "Remotes whose last fetch failed"),
            loads: add(r, "loads", "Reads that the cache could not answer"),
            faults: add(r, "faults", "Applications whose newest files do not load"),
            watchers: add(r, "watchers", "Open watches"),
            rejections: add(r, "rejections", "Changes that watchers rejected"),
            refreshes: add(r, "refreshes", "Spring instances that were refreshed"),
            refresh_failures: add(
                r,
                "refresh_failures",
                "Calls to refresh a Spring instance that failed",
            ),
            failed_instances: add(
                r,
                "refresh_failed_instances",
                "Spring instances whose last refresh failed",
            ),
        }
    }

    pub(crate) fn fetched(&self, duration: Duration, succeeded: bool) {
        self.fetch_seconds.observe(duration.as_secs_f64());
        self.fetch_failures.inc_by(u64::from(!succeeded));
    }
}
