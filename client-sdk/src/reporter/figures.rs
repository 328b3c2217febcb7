//! Breakers, meters and balancers, as the aggregator's contract describes them.

use std::{collections::HashMap, sync::Arc};

use muster_proto::{ServiceName, intervals::WINDOW, turbine as proto};
use tokio::time::Instant;

use super::{
    Reported,
    calls::{Calls, Sample},
};
use crate::{
    balance::{Balancer, Reason},
    breaker::{Breaker, State},
    meter::Meter,
};

/// A caller of a large service may skip a whole zone, and nobody would read so long a list.
const MAX_SKIPPED: usize = 100;

/// What one aggregator has been sent so far, so that a report holds only the changes.
#[derive(Default)]
pub(super) struct Sent {
    /// With each breaker's callee. A client that is made for each call is gone between reports, and its callee stays.
    breakers: HashMap<Arc<str>, (Calls, String)>,
    meters: HashMap<Arc<str>, Calls>,
    served: Calls,
    skipped: Vec<proto::Skipped>,
    /// For each service whose attempts the aggregator wants, the totals last sent.
    attempts: HashMap<ServiceName, Option<Totals>>,
}

/// By instance, and by when they began.
type Totals = HashMap<(String, Instant), proto::Total>;

impl Sent {
    /// The next report will say everything. Calls that were sent before are still not sent twice.
    pub(super) fn begin_stream(&mut self) {
        let breakers = self.breakers.values_mut().map(|(calls, _)| calls);
        let all = breakers.chain(self.meters.values_mut()).chain([&mut self.served]);
        all.for_each(|calls| calls.idle_report = None);
        self.skipped.clear();
        self.attempts.clear();
    }

    pub(super) fn want_attempts_at(&mut self, services: &[String]) {
        let mut earlier = std::mem::take(&mut self.attempts);
        let services = services.iter().map(|service| ServiceName::new(service));
        self.attempts = services.map(|it| (it.clone(), earlier.remove(&it).flatten())).collect();
    }

    /// What has changed since the last call.
    pub(super) fn changes(&mut self, reported: &Reported) -> proto::ReportRequest {
        let balancers: Vec<_> =
            reported.balancers.lock().iter().filter_map(Balancer::upgrade).collect();
        let (mut request, now) = (proto::ReportRequest::default(), Instant::now());
        for breaker in reported.breakers.list() {
            request.commands.extend(self.breaker(&breaker, &balancers, now));
        }
        for meter in reported.meters.made() {
            let Some(mut sample) = sample(&meter) else { continue };
            // A report replaces any other of its name.
            if self.breakers.contains_key(meter.name()) {
                sample.report.name += " (meter)";
            }
            let calls = self.meters.entry(meter.name().clone()).or_default();
            request.commands.extend(calls.report(sample, now));
        }
        request.served = sample(&reported.meters.served).and_then(|it| self.served.report(it, now));
        request.attempts = self.attempts(&balancers);
        let skipped = skipped(&balancers);
        if skipped != self.skipped {
            self.skipped.clone_from(&skipped);
            request.skipped = Some(proto::SkippedList { instances: skipped });
        }
        request
    }

    fn breaker(
        &mut self,
        breaker: &Breaker,
        balancers: &[Balancer],
        now: Instant,
    ) -> Option<proto::CommandReport> {
        let reading = breaker.read();
        let (calls, callee) = self.breakers.entry(reading.name.clone()).or_default();
        let is_its_group = |it: &Balancer| it.service().eq_ignore_ascii_case(reading.group);
        if callee.is_empty() && balancers.iter().any(is_its_group) {
            *callee = ServiceName::new(reading.group).into();
        }
        let state = match breaker.state() {
            State::Closed => proto::BreakerState::Closed,
            State::Open => proto::BreakerState::Open,
            State::HalfOpen => proto::BreakerState::HalfOpen,
            State::ForcedOpen => proto::BreakerState::ForcedOpen,
            State::ForcedClosed => proto::BreakerState::ForcedClosed,
        };
        let report = proto::CommandReport {
            name: reading.name.to_string(),
            callee: callee.clone(),
            state: state.into(),
            in_flight: reading.in_flight,
            counted_elsewhere: reading.is_metered,
            ..Default::default()
        };
        let window = reading.window.max(WINDOW);
        calls.report(Sample { since: reading.built, total: reading.total, window, report }, now)
    }

    /// The first look at a service only notes its totals, since they reach back to before they were wanted.
    fn attempts(&mut self, balancers: &[Balancer]) -> Vec<proto::Attempts> {
        let mut all = Vec::new();
        for (service, sent) in &mut self.attempts {
            let own = balancers.iter().filter(|it| it.service().eq_ignore_ascii_case(service));
            let mut totals = HashMap::<_, proto::Total>::new();
            for candidate in own.flat_map(Balancer::candidates) {
                let (since, total) = candidate.total();
                *totals.entry((candidate.instance().id.clone(), since)).or_default() += total;
            }
            if let Some(sent) = sent {
                all.extend(totals.iter().filter_map(|(key, total)| {
                    let earlier = sent.get(key).copied().unwrap_or_default();
                    (total.calls > earlier.calls).then(|| proto::Attempts {
                        service: service.to_string(),
                        instance_id: key.0.clone(),
                        calls: (total.calls - earlier.calls) as u32,
                        failures: total.failures.saturating_sub(earlier.failures) as u32,
                    })
                }));
            }
            *sent = Some(totals);
        }
        all
    }
}

fn sample(meter: &Meter) -> Option<Sample> {
    let (since, total, in_flight) = meter.read()?;
    let report = proto::CommandReport {
        name: meter.name().to_string(),
        callee: meter.callee().map(ToString::to_string).unwrap_or_default(),
        in_flight,
        ..Default::default()
    };
    Some(Sample { since, total, window: WINDOW, report })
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
