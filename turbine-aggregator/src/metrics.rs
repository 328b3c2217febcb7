//! The merged figures for Prometheus. All are gauges: a Hystrix stream has rolling windows and no totals.

use std::{fmt, sync::Arc};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{hub::Hub, merge::Merged};

/// A gauge's values, each with that of its extra label.
type Values = Vec<(&'static str, f64)>;

#[derive(Debug)]
pub(crate) struct Metrics(pub(crate) Arc<Hub>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let snapshot = self.0.snapshot();
        let mut commands = |name, help, label: Option<&str>, values: fn(&Merged) -> Values| {
            let name = format!("muster_turbine_{name}");
            let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
            for cluster in snapshot.clusters() {
                for command in cluster.present() {
                    for (extra, value) in values(&command.line.merged) {
                        let mut labels = vec![
                            ("service", &*cluster.service),
                            ("cluster", &*cluster.name),
                            ("command", &*command.name),
                            ("callee", command.callee.as_deref().unwrap_or_default()),
                        ];
                        labels.extend(label.map(|label| (label, extra)));
                        family.encode_family(&labels)?.encode_gauge(&value)?;
                    }
                }
            }
            fmt::Result::Ok(())
        };
        commands("calls_per_second", "Calls, the short-circuited included", None, |it| {
            vec![("", it.rate)]
        })?;
        commands("error_ratio", "The share of calls that failed or were refused", None, |it| {
            vec![("", it.error_percent() / 100.0)]
        })?;
        commands("window_calls", "Calls in the rolling window", Some("outcome"), |it| {
            let outcomes = [
                ("success", it.counts.success),
                ("failure", it.counts.failure),
                ("timeout", it.counts.timeout),
                ("rejected", it.counts.rejected),
                ("short-circuited", it.counts.short_circuited),
                ("ignored", it.counts.ignored),
            ];
            outcomes.map(|(outcome, count)| (outcome, count as f64)).into()
        })?;
        commands("in_flight", "Calls that have not ended", None, |it| {
            vec![("", it.in_flight as f64)]
        })?;
        commands("breakers", "Instances by their breaker's state", Some("state"), |it| {
            if it.states.total() == 0 {
                return Vec::new();
            }
            let states = [
                ("closed", it.states.closed),
                ("open", it.states.open),
                ("half-open", it.states.half_open),
                ("forced-open", it.states.forced_open),
                ("forced-closed", it.states.forced_closed),
            ];
            states.map(|(state, count)| (state, count.into())).into()
        })?;
        commands("latency_seconds", "How long calls ran", Some("percentile"), |it| {
            let wanted = [("50", 50.0), ("90", 90.0), ("99", 99.0), ("99.5", 99.5), ("100", 100.0)];
            let seconds = |percent| Some(f64::from(it.latency.as_ref()?.at(percent)?.value) / 1e3);
            wanted.into_iter().filter_map(|(label, at)| Some((label, seconds(at)?))).collect()
        })?;

        let (name, help) = ("muster_turbine_instances", "Instances by when they were last heard");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for it in snapshot.all_clusters().map(|cluster| &cluster.summary) {
            for (state, count) in [
                ("live", it.live),
                ("stale", it.stale),
                ("silent", it.silent),
                ("no-metrics", it.no_metrics),
            ] {
                let labels =
                    [("service", &*it.service), ("cluster", &*it.cluster), ("state", state)];
                family.encode_family(&labels)?.encode_gauge(&i64::from(count))?;
            }
        }
        let (name, help) = ("muster_turbine_problems", "Instances that cannot be read in full");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        snapshot.all_clusters().map(|cluster| &cluster.summary).try_for_each(|it| {
            let labels = [("service", &*it.service), ("cluster", &*it.cluster)];
            family.encode_family(&labels)?.encode_gauge(&i64::from(it.problems))
        })
    }
}
