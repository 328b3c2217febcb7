//! Prometheus metrics. They are read from the state at each scrape, so requests pay nothing for them.

use std::{fmt, sync::Arc};

use muster_proto::cluster::NodeState;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType::{Counter, Gauge},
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
        let whole = |value: usize| i64::try_from(value).unwrap_or(i64::MAX);
        let mut gauge = |name: &str, help: &str, value: usize| {
            encoder.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&whole(value))
        };
        gauge("services", "Services with a listed instance", figures.services)?;
        gauge(
            "suspect_instances",
            "Instances whose lease no node can confirm",
            figures.entries.suspect,
        )?;
        gauge("leases", "Leases that this node holds", figures.entries.leases)?;
        gauge(
            "preserved_leases",
            "Leases that self-preservation is keeping",
            figures.entries.preserved,
        )?;
        let help =
            "The largest difference between this node's clock and a peer's, or 0 if they agree";
        gauge("clock_skew_seconds", help, skew.try_into().unwrap_or(usize::MAX))?;
        gauge("watchers", "Open watch streams", figures.watchers)?;
        let is_failing = self.registry.storage_problem().is_some();
        gauge("storage_failing", "1 while the data folder cannot be written", is_failing.into())?;

        let mut instances =
            encoder.encode_descriptor("instances", "Listed instances", None, Gauge)?;
        for status in Status::ALL {
            let count = whole(figures.instances.of(status));
            instances.encode_family(&[("status", status.name())])?.encode_gauge(&count)?;
        }

        let nodes = self.cluster.nodes();
        let mut peers = encoder.encode_descriptor("peers", "Other nodes", None, Gauge)?;
        for state in
            [NodeState::Up, NodeState::CatchingUp, NodeState::Indirect, NodeState::Unreachable]
        {
            let count = nodes.iter().filter(|node| node.state() == state).count();
            peers.encode_family(&[("state", state_name(state))])?.encode_gauge(&whole(count))?;
        }

        let mut changes =
            encoder.encode_descriptor("changes", "Changes to the view", None, Counter)?;
        for kind in ChangeKind::ALL {
            changes
                .encode_family(&[("kind", kind.name())])?
                .encode_counter::<NoLabelSet, _, u64>(&figures.changes[kind as usize], None)?;
        }

        let help = "Changes that this node has sent its peers";
        encoder
            .encode_descriptor("facts_published", help, None, Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&self.cluster.facts_published(), None)
    }
}
