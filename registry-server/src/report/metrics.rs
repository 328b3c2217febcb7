//! Prometheus metrics, read from the state at each scrape.

use std::{fmt, sync::Arc};

use muster_proto::cluster::NodeState;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::page::state_name;
use crate::{cluster::Cluster, model::Status, registry::Registry, state::ChangeKind};

pub(super) struct Metrics {
    pub(super) registry: Registry,
    pub(super) cluster: Arc<Cluster>,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (figures, skews) = self.registry.with(|state| (state.figures(), state.skewed_peers()));
        let skew = skews.values().map(|skew| skew.size().as_secs()).max().unwrap_or(0);
        let gauge = |value: usize| i64::try_from(value).unwrap_or(i64::MAX);
        for (name, help, value) in [
            ("muster_registry_services", "Services with a listed instance", figures.services),
            (
                "muster_registry_suspect_instances",
                "Instances whose lease no node can confirm",
                figures.suspect,
            ),
            ("muster_registry_leases", "Leases that this node holds", figures.leases),
            (
                "muster_registry_preserved_leases",
                "Leases that self-preservation is keeping",
                figures.preserved,
            ),
            (
                "muster_registry_clock_skew_seconds",
                "The largest difference between this node's clock and a peer's, or 0 if they agree",
                skew.try_into().unwrap_or(usize::MAX),
            ),
            ("muster_registry_watchers", "Open watch streams", figures.watchers),
            (
                "muster_registry_storage_failing",
                "1 while the data folder cannot be written",
                self.registry.storage_problem().is_some().into(),
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&gauge(value))?;
        }

        let mut instances = encoder.encode_descriptor(
            "muster_registry_instances",
            "Listed instances",
            None,
            MetricType::Gauge,
        )?;
        for status in Status::ALL {
            instances
                .encode_family(&[("status", status.name())])?
                .encode_gauge(&gauge(figures.instances.of(status)))?;
        }

        let nodes = self.cluster.nodes();
        let mut peers = encoder.encode_descriptor(
            "muster_registry_peers",
            "Other nodes",
            None,
            MetricType::Gauge,
        )?;
        for state in
            [NodeState::Up, NodeState::CatchingUp, NodeState::Indirect, NodeState::Unreachable]
        {
            let count = nodes.iter().filter(|node| node.state() == state).count();
            peers.encode_family(&[("state", state_name(state))])?.encode_gauge(&gauge(count))?;
        }

        let mut changes = encoder.encode_descriptor(
            "muster_registry_changes",
            "Changes to the view",
            None,
            MetricType::Counter,
        )?;
        for kind in ChangeKind::ALL {
            let count = self.registry.change_count(kind);
            changes
                .encode_family(&[("kind", kind.name())])?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }

        encoder
            .encode_descriptor(
                "muster_registry_facts_published",
                "Changes that this node has sent its peers",
                None,
                MetricType::Counter,
            )?
            .encode_counter::<NoLabelSet, _, u64>(&self.cluster.facts_published(), None)
    }
}
