//! Decides whether a rollout's canaries fail more of their calls than the other instances.
//!
//! The counts are looked at twice a second, so a test that is made for one look would raise false alarms. This is a
//! sequential one, a CUSUM of likelihood ratios. Each look asks how its failures fell between the two groups, given how
//! many there were (Fisher's noncentral hypergeometric distribution), so trouble that hits both alike is no evidence. If
//! the canaries' odds of failing are at most [`TOLERATED`] times the others', then by Ville's inequality each look has
//! at most one chance in [`THRESHOLD`], for each of the [`ALTERNATIVES`], to begin a sum that raises a suspicion.
//!
//! That takes calls to fail independently, while real ones fail in bursts. So a suspicion is dropped if the canaries'
//! next calls show that the trouble has passed. Canaries that get no more calls, having been ejected, stay guilty.
//!
//! An ejected canary gets one call in many looks, and a single look has too few of the others' calls to make much of that.
//! If its first failures were missed, the step would end before the sum had grown. So the looks since the canaries' last
//! success are also weighed as one.

use std::{
    collections::HashMap,
    ops::AddAssign,
    time::{Duration, Instant},
};

use muster_proto::turbine::{InstanceTotals, Total};

/// Healthy instances differ, and with enough calls any difference is significant.
const TOLERATED: f64 = 2.0;
/// Odds ratios to test for. A small one finds a slight fault in many calls, and a large one a gross fault in few.
const ALTERNATIVES: [f64; 4] = [3.0, 8.0, 64.0, 1000.0];
const THRESHOLD: f64 = 1e6;
/// Evidence of this strength is worth waiting for more.
const DOUBT: f64 = 1e3;
/// A suspicion is checked against the calls between these times after it. Earlier ones may be of the same burst.
const RECHECK_FROM: Duration = Duration::from_secs(2);
const RECHECK_UNTIL: Duration = Duration::from_secs(5);
/// After this many bursts in one step, it is the step's calls as a whole that count.
const MAX_BURSTS: u32 = 5;
/// Each group needs this many calls in a step, or they are said to be too few to judge.
const ENOUGH_CALLS: u64 = 50;
/// Larger counts are scaled down, which bounds the work and errs on the side of the commit.
const MAX_FAILURES: u64 = 2000;

/// How each kind of count is put into words.
const KINDS: [&str; 3] = ["that they served", "that they made", "that callers sent them"];

#[derive(Debug, Default)]
pub(super) struct Comparison {
    /// By id.
    instances: HashMap<String, Counted>,
    tests: [Test; 3],
    has_looked: bool,
}

#[derive(Debug)]
struct Counted {
    /// Its epoch and totals at the last look.
    epoch: u64,
    totals: [Total; 3],
    /// Its calls since the first.
    calls: [Calls; 3],
}

impl Comparison {
    /// Forgets the evidence, as when a step begins.
    pub(super) fn restart(&mut self) {
        (self.tests, self.has_looked) = Default::default();
    }

    /// Takes the latest totals, and returns the evidence if the canaries do fail more.
    pub(super) fn look(
        &mut self,
        totals: &[InstanceTotals],
        is_canary: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<String> {
        let (earlier, mut splits) = (std::mem::take(&mut self.instances), [Split::default(); 3]);
        for InstanceTotals { instance_id: id, epoch, served, made, called, .. } in totals {
            let latest = [served, made, called].map(|total| total.unwrap_or_default());
            let mut counted = Counted { epoch: *epoch, totals: latest, calls: Default::default() };
            if let Some(known) = earlier.get(id).filter(|known| known.epoch == *epoch) {
                let is_canary = is_canary(id);
                counted.calls = known.calls;
                for (kind, split) in splits.iter_mut().enumerate() {
                    let (latest, before) = (latest[kind], known.totals[kind]);
                    let calls = latest.calls.saturating_sub(before.calls);
                    let failures = latest.failures.saturating_sub(before.failures).min(calls);
                    let group = if is_canary { &mut split.canaries } else { &mut split.others };
                    *group += Calls { calls, failures };
                    counted.calls[kind] += Calls { calls, failures };
                }
            }
            self.instances.insert(id.clone(), counted);
        }
        self.has_looked = true;
        let mut tests = self.tests.iter_mut().zip(splits).zip(KINDS);
        tests.find_map(|((test, split), kind)| Some(test.look(split, now)?.in_words(kind)))
    }

    /// The instances that fail far more than the rest. As canaries, they would have a harmless commit blamed.
    pub(super) fn ailing(&self) -> impl Iterator<Item = &str> {
        let mut all = [Calls::default(); 3];
        for counted in self.instances.values() {
            all.iter_mut().zip(counted.calls).for_each(|(all, own)| *all += own);
        }
        let stands_out = |(own, all): (&Calls, Calls)| {
            let rest =
                Calls { calls: all.calls - own.calls, failures: all.failures - own.failures };
            own.failures >= 3 && own.share() > 0.05 + TOLERATED * rest.share()
        };
        let ailing =
            self.instances.iter().filter(move |(_, it)| it.calls.iter().zip(all).any(stands_out));
        ailing.map(|(id, _)| id.as_str())
    }

    /// Evidence against the canaries that more calls would settle, if there is any.
    pub(super) fn doubt(&self) -> Option<String> {
        self.tests.iter().zip(KINDS).find_map(|(test, kind)| {
            let (sum, evidence) = test.strongest();
            (sum > DOUBT.ln()).then(|| evidence.in_words(kind))
        })
    }

    /// Why this step's calls say nothing, if they do not.
    pub(super) fn shortfall(&self) -> Option<&'static str> {
        let is_enough = |it: &Test| it.all.canaries.calls.min(it.all.others.calls) >= ENOUGH_CALLS;
        match self.has_looked {
            false => Some("no aggregator gave figures"),
            true if self.tests.iter().any(is_enough) => None,
            true => Some("there was too little traffic to compare"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Calls {
    calls: u64,
    failures: u64,
}

impl Calls {
    fn share(self) -> f64 {
        self.failures as f64 / self.calls.max(1) as f64
    }
}

impl AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.failures = self.failures.saturating_add(other.failures);
    }
}

/// The calls of both groups within some time.
#[derive(Clone, Copy, Debug, Default)]
struct Split {
    canaries: Calls,
    others: Calls,
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        self.canaries += other.canaries;
        self.others += other.others;
    }
}

impl Split {
    fn in_words(self, kind: &str) -> String {
        let Self { canaries, others } = self;
        format!(
            "its canaries failed {} of the {} calls {kind} ({:.1} %), and the other instances {} of {} ({:.1} %)",
            canaries.failures,
            canaries.calls,
            100.0 * canaries.share(),
            others.failures,
            others.calls,
            100.0 * others.share(),
        )
    }

    fn excess(self) -> f64 {
        self.canaries.share() - self.others.share()
    }

    /// The logarithm of the likelihood ratio of each alternative to what is tolerated.
    fn evidence(self) -> [f64; 4] {
        let most = self.canaries.failures.max(self.others.failures);
        let scale = most.div_ceil(MAX_FAILURES).max(1);
        let Self { canaries, others } = self;
        let counts = [canaries.calls, canaries.failures, others.calls, others.failures];
        let counts = counts.map(|count| count / scale);
        let tolerated = log_likelihood(counts, TOLERATED);
        ALTERNATIVES.map(|odds| log_likelihood(counts, odds) - tolerated)
    }
}

/// How likely the canaries' share of all failures is at an odds ratio, but for a factor that does not depend on that.
fn log_likelihood([calls, failures, other_calls, other_failures]: [u64; 4], odds: f64) -> f64 {
    let all = failures + other_failures;
    let (fewest, most) = (all.saturating_sub(other_calls), all.min(calls));
    // The weights of each number of failures that the canaries could have had, as logarithms.
    let (mut weight, mut sum) = (0.0_f64, 0.0_f64);
    for count in fewest..most {
        let ways = (calls - count) as f64 * (all - count) as f64;
        let others_successes = other_calls - (all - count);
        weight += (odds * ways / ((count + 1) as f64 * (others_successes as f64 + 1.0))).ln();
        sum = sum.max(weight) + (-(sum - weight).abs()).exp().ln_1p();
    }
    (failures - fewest) as f64 * odds.ln() - sum
}

/// The test of one kind of count.
#[derive(Debug, Default)]
struct Test {
    /// For each alternative, the evidence since that last stood at nothing, and the calls that gave it.
    sums: [(f64, Split); 4],
    /// The calls since one of the canaries' last succeeded.
    streak: Split,
    suspicion: Option<Suspicion>,
    bursts: u32,
    all: Split,
}

#[derive(Debug)]
struct Suspicion {
    raised: Instant,
    /// By how much the canaries' share of failures was above the others'.
    excess: f64,
    evidence: Split,
    recheck: Split,
}

impl Test {
    fn strongest(&self) -> (f64, Split) {
        let of_streak = self.streak.evidence().map(|evidence| (evidence, self.streak));
        self.sums
            .into_iter()
            .chain(of_streak)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or_default()
    }

    /// Returns the calls that convict the canaries, if there are such.
    fn look(&mut self, split: Split, now: Instant) -> Option<Split> {
        self.all += split;
        self.streak += split;
        if split.canaries.failures < split.canaries.calls {
            self.streak = Split::default();
        }
        let Some(suspicion) = &mut self.suspicion else {
            for ((sum, calls), evidence) in self.sums.iter_mut().zip(split.evidence()) {
                *sum += evidence;
                *calls += split;
                if *sum <= 0.0 {
                    (*sum, *calls) = Default::default();
                }
            }
            let (sum, evidence) = self.strongest();
            self.suspicion = (sum > THRESHOLD.ln()).then(|| Suspicion {
                raised: now,
                excess: evidence.excess(),
                evidence,
                recheck: Split::default(),
            });
            return None;
        };
        suspicion.evidence += split;
        if now - suspicion.raised > RECHECK_FROM {
            suspicion.recheck += split;
        }
        if now - suspicion.raised < RECHECK_UNTIL {
            return None;
        }
        let Suspicion { excess, evidence, recheck, .. } = self.suspicion.take()?;
        if recheck.canaries.calls == 0 || recheck.excess() > excess / 2.0 {
            return Some(evidence);
        }
        (self.sums, self.streak) = Default::default();
        self.bursts += 1;
        let is_significant = || self.all.evidence().iter().any(|it| *it > THRESHOLD.ln());
        (self.bursts >= MAX_BURSTS && is_significant()).then_some(self.all)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const LOOK: Duration = Duration::from_millis(500);

    fn draw(rng: &mut Rng, calls: u64, share: f64) -> Calls {
        Calls { calls, failures: (0..calls).filter(|_| rng.f64() < share).count() as u64 }
    }

    /// How long it takes to convict one canary among 20, within two minutes. `traffic` gives a look's calls for each
    /// instance, and the shares that fail for the canary and for the others.
    fn conviction(seed: u64, mut traffic: impl FnMut(u32) -> (u64, f64, f64)) -> Option<Duration> {
        let (mut rng, mut test, start) = (Rng::with_seed(seed), Test::default(), Instant::now());
        let convicted = (1..=240).find(|&look| {
            let (calls, canary, other) = traffic(look);
            let canaries = draw(&mut rng, calls, canary);
            let split = Split { canaries, others: draw(&mut rng, 19 * calls, other) };
            test.look(split, start + look * LOOK).is_some()
        });
        convicted.map(|look| look * LOOK)
    }

    /// This is what the bound on false alarms rests on.
    #[test]
    fn the_likelihood_ratio_averages_one_at_the_tolerated_odds_and_less_below() {
        let choose =
            |n: u64, k: u64| (0..k).map(|i| (n - i) as f64 / (i + 1) as f64).product::<f64>();
        for (calls, other_calls, all) in
            [(5_u64, 95_u64, 3_u64), (10, 10, 14), (40, 3, 20), (1, 19, 1)]
        {
            let possible = all.saturating_sub(other_calls)..=all.min(calls);
            let mean = |odds: f64, alternative: usize| {
                let weight =
                    |k| choose(calls, k) * choose(other_calls, all - k) * odds.powi(k as i32);
                let ratio = |failures| {
                    let others = Calls { calls: other_calls, failures: all - failures };
                    Split { canaries: Calls { calls, failures }, others }.evidence()[alternative]
                        .exp()
                };
                possible.clone().map(|k| weight(k) * ratio(k)).sum::<f64>()
                    / possible.clone().map(weight).sum::<f64>()
            };
            for alternative in 0..ALTERNATIVES.len() {
                assert!((mean(TOLERATED, alternative) - 1.0).abs() < 1e-9);
                assert!(mean(1.0, alternative) < 1.0);
            }
        }
    }

    #[test]
    fn a_canary_that_fails_twice_as_often_is_tolerated() {
        for seed in 0..50 {
            assert_eq!(conviction(seed, |_| (10, 0.0198, 0.01)), None, "seed {seed}");
        }
    }

    #[test]
    fn a_short_burst_and_a_shared_outage_are_forgiven() {
        let burst = |look| (20, if (50..54).contains(&look) { 1.0 } else { 0.01 }, 0.01);
        // The canary's figures come a second before the others'.
        let outage = |look: u32| {
            let share = |look| if (50..150).contains(&look) { 0.6 } else { 0.01 };
            (20, share(look + 2), share(look))
        };
        for seed in 0..10 {
            assert_eq!((conviction(seed, burst), conviction(seed, outage)), (None, None));
        }
    }

    /// It has one call for a thousand of the others', as an instance in a far zone may.
    #[test]
    fn a_healthy_canary_that_is_seldom_called_is_not_blamed() {
        for seed in 0..200 {
            let (mut rng, mut test, start) =
                (Rng::with_seed(seed), Test::default(), Instant::now());
            for look in 1..=240 {
                let share = if (100..120).contains(&look) { 1.0 } else { 0.01 };
                let calls = u64::from(rng.u32(..20) == 0);
                let canaries = draw(&mut rng, calls, share);
                let split = Split { canaries, others: draw(&mut rng, 50, share) };
                assert!(test.look(split, start + look * LOOK).is_none(), "seed {seed}");
            }
        }
    }

    #[test]
    fn faults_are_found_in_a_time_that_fits_their_size() {
        type Traffic = fn(u32) -> (u64, f64, f64);
        let cases: [(&str, Traffic, u64); 7] = [
            ("every call", |_| (10, 1.0, 0.01), 6),
            ("every call of few", |_| (1, 1.0, 0.01), 10),
            ("a tenth", |_| (25, 0.1, 0.01), 30),
            ("every call, where half fail anyway", |_| (10, 1.0, 0.5), 12),
            ("until it is ejected", |look| (if look == 1 { 10 } else { 0 }, 1.0, 0.01), 6),
            ("only after a while", |look| (10, if look > 200 { 1.0 } else { 0.01 }, 0.01), 106),
            ("one second in ten", |look| (10, if look % 20 < 2 { 1.0 } else { 0.01 }, 0.01), 60),
        ];
        for (fault, traffic, seconds) in cases {
            for seed in 0..10 {
                let took = conviction(seed, traffic);
                let is_in_time = took.is_some_and(|took| took.as_secs() <= seconds);
                assert!(is_in_time, "{fault}, seed {seed}: {took:?}");
            }
        }
    }

    #[test]
    fn counts_of_any_size_give_finite_evidence() {
        let sizes = [0, 1, 1999, 2001, 1 << 40, u64::MAX];
        let groups =
            sizes.map(|calls| [0, calls / 2, calls].map(|failures| Calls { calls, failures }));
        for &canaries in groups.as_flattened() {
            for &others in groups.as_flattened() {
                let split = Split { canaries, others };
                assert!(split.evidence().iter().all(|it| it.is_finite()), "{split:?}");
            }
        }
    }
}
