//! What a balancer has learnt about one instance: its load, its latency and whether it is ejected.

use std::time::Duration;

use muster_proto::turbine::Total;
use tokio::time::Instant;

use super::policy::Policy;

/// The age at which a latency estimate counts for half.
const LATENCY_HALF_LIFE: Duration = Duration::from_secs(1);
/// The least that one sample moves the estimate.
const SAMPLE_WEIGHT: f64 = 0.25;
/// A caller that leaves sooner than this did not wait for an answer.
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
/// An instance that answers nothing for less than this may only be pausing.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
/// Longer than any process runs, and short enough to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(1 << 32);

#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) in_flight: u32,
    /// The calls that have ended, and those of them that failed.
    pub(super) total: Total,
    /// Open streams, which are mostly idle, and so are load only for other streams.
    pub(super) streams: u32,
    /// Since when it has not even answered a new connection. It is ejected for as long as that lasts.
    pub(super) frozen_since: Option<Instant>,
    latency: Option<Estimate>,
    failures_in_a_row: u32,
    /// The last ejection, which may be over.
    ejection: Option<Ejection>,
    pub(super) last_answer: Option<Instant>,
    /// How many calls it has answered since one was last abandoned.
    answers_in_a_row: u32,
    silence: Option<Silence>,
}

/// The calls that began after the instance's last answer, and were abandoned.
#[derive(Clone, Copy, Debug)]
struct Silence {
    since: Instant,
    calls: u32,
}

#[derive(Clone, Copy, Debug)]
struct Estimate {
    seconds: f64,
    taken: Instant,
}

impl Estimate {
    /// From 1 when new, towards 0.
    fn freshness(self, now: Instant) -> f64 {
        LATENCY_HALF_LIFE.div_duration_f64(LATENCY_HALF_LIFE + (now - self.taken))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ejection {
    pub(super) since: Instant,
    pub(super) until: Instant,
    pub(super) unreachable: bool,
    pub(super) failures: u32,
    repeats: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EjectionRule {
    after: u32,
    first: Duration,
    at_most: Duration,
}

impl From<&Policy> for EjectionRule {
    fn from(policy: &Policy) -> Self {
        let at_most = policy.eject_for_at_most.max(policy.eject_for).min(FOREVER);
        Self { after: policy.eject_after, first: policy.eject_for, at_most }
    }
}

impl Health {
    pub(super) fn load(&mut self, of_streams: bool) -> &mut u32 {
        if of_streams { &mut self.streams } else { &mut self.in_flight }
    }

    pub(super) fn latency(&self) -> Option<Duration> {
        self.latency.map(|estimate| Duration::from_secs_f64(estimate.seconds))
    }

    /// The latency in seconds, fading while no call confirms it, so that an instance that was slow gets another chance.
    pub(super) fn faded_latency(&self, now: Instant) -> Option<f64> {
        self.latency.map(|estimate| estimate.seconds * estimate.freshness(now))
    }

    pub(super) fn took(&mut self, latency: Duration, now: Instant) {
        let sample = latency.as_secs_f64();
        let seconds = self.latency.map_or(sample, |old| {
            old.seconds + (sample - old.seconds) * (1.0 - old.freshness(now)).max(SAMPLE_WEIGHT)
        });
        self.latency = Some(Estimate { seconds, taken: now });
    }

    /// For a call that failed or was abandoned: it can show that the instance is slow, but never that it is fast.
    pub(super) fn took_at_least(&mut self, latency: Duration, now: Instant) {
        if self.latency().is_none_or(|known| known < latency) {
            self.took(latency, now);
        }
    }

    pub(super) fn answered(&mut self, now: Instant) {
        (self.last_answer, self.silence) = (Some(now), None);
        self.answers_in_a_row = self.answers_in_a_row.saturating_add(1);
    }

    /// Notes that the caller gave up on a call that began at `began`. If that has happened to so many in a row that the
    /// instance may be hung, returns since when it has been silent.
    pub(super) fn abandoned(
        &mut self,
        began: Instant,
        now: Instant,
        rule: EjectionRule,
    ) -> Option<Instant> {
        if now - began < SHORTEST_WAIT {
            return None;
        }
        self.answers_in_a_row = 0;
        if self.last_answer > Some(began) {
            return None;
        }
        let Silence { since, calls } =
            self.silence.get_or_insert(Silence { since: began, calls: 0 });
        (*since, *calls) = (began.min(*since), calls.saturating_add(1));
        (*calls >= rule.after && now - *since >= SHORTEST_SILENCE).then_some(*since)
    }

    pub(super) fn answers_steadily(&self, since: Instant, rule: EjectionRule) -> bool {
        self.answers_in_a_row >= rule.after && self.last_answer >= Some(since)
    }

    /// The abandoned calls turn out to be the instance's fault. The last of them has yet to be noted as a failure.
    pub(super) fn count_abandoned_as_failures(&mut self) {
        let earlier = self.silence.map_or(0, |silence| silence.calls - 1);
        self.failures_in_a_row = self.failures_in_a_row.max(earlier);
    }

    pub(super) fn ejection(&self, now: Instant) -> Option<Ejection> {
        let until = now + SHORTEST_SILENCE;
        let frozen = |since| Ejection { since, until, unreachable: true, failures: 0, repeats: 0 };
        self.frozen_since.map(frozen).or(self.ejection.filter(|ejection| now < ejection.until))
    }

    /// Notes the success of a call that began at `began`. Returns whether that ends an ejection early.
    pub(super) fn succeeded(&mut self, began: Instant) -> bool {
        self.total.calls += 1;
        match &mut self.ejection {
            // It says nothing about the instance as it is now.
            Some(ejection) if began < ejection.since => false,
            Some(ejection) if began < ejection.until => {
                ejection.until = began;
                self.failures_in_a_row = 0;
                true
            }
            _ => {
                self.failures_in_a_row = 0;
                false
            }
        }
    }

    /// Notes the failure of a call that began at `began`. Returns whether that ejects the instance.
    pub(super) fn failed(
        &mut self,
        unreachable: bool,
        began: Instant,
        now: Instant,
        rule: EjectionRule,
    ) -> bool {
        self.total += Total { calls: 1, failures: 1 };
        // Calls that were under way together fail together, and count for one ejection.
        let counted = |last: Ejection| began < last.until && (last.unreachable || !unreachable);
        if rule.after == 0 || self.ejection.is_some_and(counted) {
            return false;
        }
        // Only a success resets the count, so an instance that comes back still broken goes again at once.
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if !unreachable && self.failures_in_a_row < rule.after {
            return false;
        }
        let recent = self.ejection.filter(|last| now - last.until <= rule.at_most);
        let repeats = recent.map_or(0, |last| last.repeats.saturating_add(1));
        let length = rule.first.saturating_mul(2u32.saturating_pow(repeats)).min(rule.at_most);
        let failures = self.failures_in_a_row;
        self.ejection =
            Some(Ejection { since: now, until: now + length, unreachable, failures, repeats });
        true
    }
}
