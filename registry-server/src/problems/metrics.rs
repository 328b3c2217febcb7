//! Prometheus metrics for each service and each problem. Every node has the same ones.

use std::{fmt, sync::Arc};

use muster_proto::journal::Severity;
use muster_server_kit::Caller;
use prometheus_client::{
    collector::Collector, encoding::DescriptorEncoder, metrics::MetricType::Gauge,
};

use super::Problems;
use crate::model::{ServiceName, Status, StatusCounts};

pub(super) struct Metrics(pub(super) Arc<Problems>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Problems { registry, expected, ready, .. } = &*self.0;
        // A node that is starting would report every service as empty, and no problem.
        if !ready.initialized() {
            return Ok(());
        }
        let whole = |value: usize| i64::try_from(value).unwrap_or(i64::MAX);
        let remembered =
            expected.select(|name, it| (!it.forgotten).then(|| ServiceName::new(name)));
        let services: Vec<_> = registry.with(|state| {
            let gone = remembered.into_iter().filter(|name| state.service(name).is_none());
            let listed = state.services().map(|(name, service)| (name.clone(), service.counts()));
            listed.chain(gone.map(|name| (name, StatusCounts::default()))).collect()
        });
        for (name, help, status) in [
            ("muster_service_instances", "A service's listed instances", None),
            ("muster_service_up_instances", "A service's instances that are up", Some(Status::Up)),
        ] {
            let mut gauge = encoder.encode_descriptor(name, help, None, Gauge)?;
            for (service, counts) in &services {
                let count = whole(status.map_or(counts.total(), |status| counts.of(status)));
                gauge.encode_family(&[("service", service.as_str())])?.encode_gauge(&count)?;
            }
        }

        let open = self.0.overview(&Caller::administrator("metrics")).open;
        let mut gauge =
            encoder.encode_descriptor("muster_problems", "Open problems", None, Gauge)?;
        for severity in [Severity::Critical, Severity::Warning] {
            let count = whole(open.iter().filter(|problem| problem.severity() == severity).count());
            gauge.encode_family(&[("severity", severity.name())])?.encode_gauge(&count)?;
        }
        let help = "When an open problem began, in seconds since the Unix epoch";
        let mut gauge =
            encoder.encode_descriptor("muster_problem_start_time_seconds", help, None, Gauge)?;
        for problem in &open {
            let labels = [
                ("key", problem.key.as_str()),
                ("kind", problem.kind.as_str()),
                ("severity", problem.severity().name()),
                ("service", problem.service.as_str()),
            ];
            gauge
                .encode_family(&labels)?
                .encode_gauge(&problem.started_at.unwrap_or_default().seconds)?;
        }
        Ok(())
    }
}
