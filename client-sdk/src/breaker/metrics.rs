//! The breakers' figures for Prometheus.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::{Breaker, Breakers, Latency, State, Stats};

/// Upper bounds in seconds.
const BOUNDS: [f64; 15] = [
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    30.0,
    f64::INFINITY,
];

impl Collector for Breakers {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};

        let mut page = Page { encoder, stats: self.list().iter().map(Breaker::stats).collect() };
        page.family("calls", "Calls by how they ended", Counter, |series, Stats { total, .. }| {
            series.counters(&[
                ("success", total.success),
                ("failure", total.failure),
                ("timeout", total.timeout),
                ("rejected", total.rejected),
                ("ignored", total.ignored),
                ("cancelled", total.cancelled),
                ("short-circuited", total.short_circuited),
            ])
        })?;
        page.family(
            "fallbacks",
            "Fallbacks by how they ended",
            Counter,
            |series, Stats { total, .. }| {
                series.counters(&[
                    ("success", total.fallback_success),
                    ("failure", total.fallback_failure),
                ])
            },
        )?;
        page.family(
            "slow_calls",
            "Calls over the slow-call threshold",
            Counter,
            |series, stats| {
                series.with(None, |mut one| {
                    one.encode_counter::<NoLabelSet, _, u64>(&stats.total.slow, None)
                })
            },
        )?;
        page.family("in_flight", "Calls that have not ended", Gauge, |series, stats| {
            series.with(None, |mut one| one.encode_gauge(&stats.in_flight))
        })?;
        page.family(
            "state",
            "1 for the breaker's state, 0 for the others",
            Gauge,
            |series, stats| {
                State::ALL.into_iter().try_for_each(|state| {
                    let value = i64::from(state == stats.state);
                    series.with(Some(("state", &state.to_string())), |mut one| {
                        one.encode_gauge(&value)
                    })
                })
            },
        )?;
        page.family("call_duration_seconds", "How long calls ran", Histogram, |series, stats| {
            let latency = &stats.total_latency;
            let (sum, count) = (latency.sum().as_secs_f64(), latency.count());
            series.with(None, |mut one| {
                one.encode_histogram::<NoLabelSet>(sum, count, &coarse(latency), None)
            })
        })
    }
}

fn coarse(latency: &Latency) -> [(f64, u64); BOUNDS.len()] {
    let mut buckets = BOUNDS.map(|bound| (bound, 0));
    for (time, count) in latency.buckets() {
        buckets[BOUNDS.partition_point(|bound| *bound < time.as_secs_f64())].1 += count;
    }
    buckets
}

struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    stats: Vec<Stats>,
}

impl Page<'_> {
    fn family(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        write: impl Fn(&mut Series<'_, '_>, &Stats) -> fmt::Result,
    ) -> fmt::Result {
        if self.stats.is_empty() {
            return Ok(());
        }
        let name = format!("muster_breaker_{name}");
        let mut family = self.encoder.encode_descriptor(&name, help, None, kind)?;
        self.stats
            .iter()
            .try_for_each(|stats| write(&mut Series { family: &mut family, stats }, stats))
    }
}

/// One breaker's part of a family.
struct Series<'a, 'b> {
    family: &'a mut MetricEncoder<'b>,
    stats: &'a Stats,
}

impl Series<'_, '_> {
    fn with(
        &mut self,
        label: Option<(&str, &str)>,
        write: impl FnOnce(MetricEncoder<'_>) -> fmt::Result,
    ) -> fmt::Result {
        let mut labels = vec![("name", &*self.stats.name), ("group", &*self.stats.group)];
        labels.extend(label);
        write(self.family.encode_family(&labels)?)
    }

    fn counters(&mut self, outcomes: &[(&str, u64)]) -> fmt::Result {
        outcomes.iter().try_for_each(|(outcome, count)| {
            self.with(Some(("outcome", outcome)), |mut one| {
                one.encode_counter::<NoLabelSet, _, u64>(count, None)
            })
        })
    }
}
