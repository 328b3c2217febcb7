//! Breakers and balancers, as the aggregator's contract describes them.

use std::{collections::HashMap, sync::Arc};

use muster_proto::{ServiceName, turbine as proto};

use super::Reported;
use crate::{
    balance::{Balancer, Reason},
    breaker::{Latency, State, Stats},
};

/// A caller of a large service may skip a whole zone, and nobody would read so long a list.
const MAX_SKIPPED: usize = 100;

/// What one stream has sent so far, so that a report holds only the changes.
#[derive(Default)]
pub(super) struct Sent {
    commands: HashMap<Arc<str>, proto::CommandReport>,
    skipped: Vec<proto::Skipped>,
}

impl Sent {
    /// What has changed since the last call.
    pub(super) fn changes(&mut self, reported: &Reported) -> proto::ReportRequest {
        let balancers: Vec<_> =
            reported.balancers.lock().iter().filter_map(Balancer::upgrade).collect();
        let mut request = proto::ReportRequest::default();
        for breaker in reported.breakers.list() {
            let stats = breaker.stats();
            let sent = self.commands.entry(stats.name.clone()).or_default();
            // A client that is made for each call is gone between reports, and its callee stays the same.
            let calls_a_service = !sent.callee.is_empty()
                || balancers.iter().any(|it| it.service().eq_ignore_ascii_case(&stats.group));
            let report = command(&stats, calls_a_service);
            if report != *sent {
                sent.clone_from(&report);
                request.commands.push(report);
            }
        }
        let skipped = skipped(&balancers);
        if skipped != self.skipped {
            self.skipped.clone_from(&skipped);
            request.skipped = Some(proto::SkippedList { instances: skipped });
        }
        request
    }
}

fn command(stats: &Stats, calls_a_service: bool) -> proto::CommandReport {
    let state = match stats.state {
        State::Closed => proto::BreakerState::Closed,
        State::Open => proto::BreakerState::Open,
        State::HalfOpen => proto::BreakerState::HalfOpen,
        State::ForcedOpen => proto::BreakerState::ForcedOpen,
        State::ForcedClosed => proto::BreakerState::ForcedClosed,
    };
    proto::CommandReport {
        name: stats.name.to_string(),
        callee: if calls_a_service { ServiceName::new(&stats.group).into() } else { String::new() },
        state: state.into(),
        counts: Some(stats.recent.into()),
        window_ms: saturate(stats.window.as_millis()),
        in_flight: stats.in_flight,
        latency: Some(histogram(&stats.recent_latency)),
        ..Default::default()
    }
}

fn histogram(latency: &Latency) -> proto::Histogram {
    let buckets = latency.buckets().iter();
    let (micros, counts) =
        buckets.map(|(time, count)| (saturate(time.as_micros()), saturate(*count))).unzip();
    proto::Histogram { micros, counts, sum_micros: latency.sum().as_micros() as u64 }
}

fn saturate(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn skipped(balancers: &[Balancer]) -> Vec<proto::Skipped> {
    let mut all = Vec::new();
    for balancer in balancers {
        all.extend(balancer.skipped().into_iter().map(|skipped| {
            let healthy = !matches!(
                skipped.reason,
                Reason::Unreachable { .. } | Reason::Failing { .. } | Reason::Slow { .. }
            );
            (healthy, balancer.service(), skipped)
        }));
    }
    all.sort_by(|a, b| (a.0, a.1, &a.2.instance.id).cmp(&(b.0, b.1, &b.2.instance.id)));
    all.dedup_by(|a, b| a.1 == b.1 && a.2.instance.id == b.2.instance.id);
    let first = all.into_iter().take(MAX_SKIPPED);
    first
        .map(|(healthy, service, skipped)| proto::Skipped {
            service: ServiceName::new(service).into(),
            instance_id: skipped.instance.id.clone(),
            reason: skipped.reason.to_string(),
            unhealthy: !healthy,
            ejected: matches!(skipped.reason, Reason::Unreachable { .. } | Reason::Failing { .. }),
        })
        .collect()
}
