//! Which instances may be called, and with what share of the calls. The table is rebuilt after each change, so that a
//! choice only has to draw from it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_net::Address;
use tokio::time::Instant;

use super::{
    BalancerState, Candidate, Reason, Rule, Skipped, Zones,
    candidate::Record,
    health::Ejection,
    policy::Policy,
    ring,
    rule::{Query, Tier},
    skipped,
};
use crate::discovery::{Instance, Problem, Roster, Status, View};

/// A zone takes all its own calls while this much of it is in service; services are sized with that much to spare.
const ZONE_ENOUGH: f64 = 0.7;
/// How many times shares are raised during a warm-up.
const WARM_UP_STEPS: u32 = 20;

/// The versions of everything that a table is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Inputs {
    pub(super) roster: u64,
    pub(super) policy: u64,
    pub(super) health: u64,
}

/// An instance that has restarted or moved is a new one, with a clean record.
type Identity = (String, Address, Option<SystemTime>);

#[derive(Debug, Default)]
pub(super) struct Table {
    inputs: Option<Inputs>,
    /// What it was built from.
    pub(super) roster: Option<Roster>,
    /// When an ejection ends or a warm-up takes its next step.
    expires: Option<Instant>,
    /// The instances in service, each tier with its share of calls. A retry falls through them in order.
    tiers: Vec<(f64, Tier)>,
    /// These are chosen only when no other is left.
    ejected: Option<Tier>,
    left_out: Vec<Skipped>,
    /// What the roster lists, in any status, ordered by id.
    listed: Vec<Arc<Instance>>,
    avoids_slow: bool,
    problem: Option<Problem>,
    records: HashMap<Identity, Arc<Record>>,
}

impl Table {
    pub(super) fn build(
        inputs: Inputs,
        view: &View,
        policy: &Policy,
        old: &Self,
        balancer: &Arc<BalancerState>,
        now: Instant,
    ) -> Self {
        let mut table = Self {
            inputs: Some(inputs),
            avoids_slow: matches!(policy.rule, Rule::BetterOfTwo),
            problem: view.problem().cloned(),
            listed: view.instances().to_vec(),
            ..Self::default()
        };
        for instance in view.instances().iter().filter(|instance| instance.status != Status::Up) {
            table.leave_out(instance, Reason::NotUp(instance.status));
        }
        let mut eligible = Vec::new();
        for member in view.members() {
            let instance = member.instance();
            if let Some(reason) = exclusion(instance, policy) {
                table.leave_out(instance, reason);
                continue;
            }
            let identity = (instance.id.clone(), instance.address.clone(), instance.up_since);
            let known = old.records.get(&identity).cloned();
            let record = known.unwrap_or_else(|| Record::new(instance, balancer, now).into());
            table.records.insert(identity, record.clone());
            eligible.push(Candidate::new(member.clone(), record, policy, now));
        }
        if eligible.iter().any(|candidate| candidate.warmth() < 1.0) {
            table.expire_by(now + (policy.warm_up / WARM_UP_STEPS).min(Duration::from_secs(60)));
        }
        let in_service = table.eject(eligible, policy, now);
        table.split(in_service, policy);
        table
    }

    /// Sets the ejected candidates aside, and returns the rest.
    fn eject(&mut self, eligible: Vec<Candidate>, policy: &Policy, now: Instant) -> Vec<Candidate> {
        let mut allowance = eligible.len() * usize::from(policy.eject_max_percent) / 100;
        let ejection = |candidate: &Candidate| {
            candidate.health().ejection(now).filter(|_| policy.eject_after > 0)
        };
        let mut ejections: Vec<(Option<Ejection>, Candidate)> =
            eligible.into_iter().map(|candidate| (ejection(&candidate), candidate)).collect();
        // The unreachable use up the allowance first, and then whoever failed first.
        ejections.sort_by_key(|(ejection, _)| ejection.map(|it| (!it.unreachable, it.since)));
        let (mut in_service, mut ejected) = (Vec::new(), Vec::new());
        for (ejection, candidate) in ejections {
            match ejection.filter(|ejection| ejection.unreachable || allowance > 0) {
                Some(Ejection { until, unreachable, failures, .. }) => {
                    allowance = allowance.saturating_sub(1);
                    self.expire_by(until);
                    let reason = match unreachable {
                        true => Reason::Unreachable { until },
                        false => Reason::Failing { failures, until },
                    };
                    self.leave_out(candidate.instance(), reason);
                    ejected.push(candidate);
                }
                None => in_service.push(candidate),
            }
        }
        self.ejected = Some(Tier::new(ejected, &policy.rule));
        in_service
    }

    /// Shares the calls out between the canaries and the rest, and within each between the caller's zone and the rest.
    fn split(&mut self, in_service: Vec<Candidate>, policy: &Policy) {
        let is_canary = |candidate: &Candidate| {
            !policy.canary.is_everything() && policy.canary.contains(candidate.instance())
        };
        let zoned = policy.zones == Zones::Prefer
            && !policy.zone.is_empty()
            && !matches!(policy.rule, Rule::ConsistentHash);
        let is_near = |candidate: &Candidate| !zoned || is_in_zone(candidate.instance(), policy);

        let (canaries, regular): (Vec<_>, Vec<_>) = in_service.into_iter().partition(is_canary);
        let canary_share = share_of(&canaries, &regular, policy.canary_percent / 100.0);
        let sides = [(false, regular, 1.0 - canary_share), (true, canaries, canary_share)];
        for (canary, side, share) in sides {
            let (near, far): (Vec<_>, Vec<_>) = side.into_iter().partition(is_near);
            let ejected = self.ejected.iter().flat_map(|tier| &tier.candidates);
            let lost = ejected.filter(|it| is_canary(it) == canary && is_near(it)).count();
            let needed =
                ((near.len() + lost) as f64 * ZONE_ENOUGH).max(policy.zone_min_instances.into());
            let near_share = share_of(&near, &far, (near.len() as f64 / needed).min(1.0));
            for (tier, zone_share) in [(near, near_share), (far, 1.0 - near_share)] {
                if share * zone_share == 0.0 {
                    let reason = if share == 0.0 { Reason::CanarySplit } else { Reason::OtherZone };
                    tier.iter().for_each(|it| self.leave_out(it.instance(), reason.clone()));
                }
                if !tier.is_empty() {
                    self.tiers.push((share * zone_share, Tier::new(tier, &policy.rule)));
                }
            }
        }
    }

    fn leave_out(&mut self, instance: &Arc<Instance>, reason: Reason) {
        self.left_out.push(Skipped { instance: instance.clone(), reason });
    }

    fn expire_by(&mut self, time: Instant) {
        self.expires = Some(self.expires.map_or(time, |expires| expires.min(time)));
    }

    /// The roster that it was built from, and the version that this had.
    pub(super) fn source(&self) -> Option<(Roster, u64)> {
        self.roster.clone().zip(self.inputs.map(|inputs| inputs.roster))
    }

    pub(super) fn is_current(&self, inputs: Inputs, now: Instant) -> bool {
        self.inputs == Some(inputs) && self.expires.is_none_or(|expires| now < expires)
    }

    /// `None` if every candidate has been tried.
    pub(super) fn select(&self, query: &Query<'_>) -> Option<&Candidate> {
        let tiers = self.tiers.iter().map(|(_, tier)| tier);
        let mut in_order = self.draw_tier(query.key).into_iter().chain(tiers).chain(&self.ejected);
        in_order.find_map(|tier| tier.select(query))
    }

    fn draw_tier(&self, key: Option<&[u8]>) -> Option<&Tier> {
        if self.tiers.len() < 2 {
            return None;
        }
        let of_key = |key| ring::rehash(ring::hash(key), 0) as f64 / u64::MAX as f64;
        let mut draw = key.map_or_else(fastrand::f64, of_key);
        self.tiers.iter().find_map(|(share, tier)| {
            draw -= share;
            (draw < 0.0).then_some(tier)
        })
    }

    pub(super) fn in_service(&self) -> impl Iterator<Item = &Candidate> {
        self.tiers.iter().flat_map(|(_, tier)| &tier.candidates)
    }

    pub(super) fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.in_service().chain(self.ejected.iter().flat_map(|tier| &tier.candidates))
    }

    pub(super) fn lists(&self, id: &str) -> bool {
        self.listed.binary_search_by(|listed| listed.id.as_str().cmp(id)).is_ok()
    }

    pub(super) fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }

    pub(super) fn skipped(&self) -> Vec<Skipped> {
        let compared = self.tiers.iter().filter(|(share, _)| self.avoids_slow && *share > 0.0);
        let slow = compared.flat_map(|(_, tier)| skipped::slow(&tier.candidates));
        self.left_out.iter().cloned().chain(slow).collect()
    }
}

fn exclusion(instance: &Instance, policy: &Policy) -> Option<Reason> {
    // A fixed address has no version or zone, and was named in order to be called.
    if !policy.addresses.is_empty() {
        None
    } else if instance.weight == 0 {
        Some(Reason::ZeroWeight)
    } else if !policy.subset.contains(instance) || !(policy.filter)(instance) {
        Some(Reason::OutsideSubset)
    } else if policy.zones == Zones::Only && !is_in_zone(instance, policy) {
        Some(Reason::OtherZone)
    } else {
        None
    }
}

fn is_in_zone(instance: &Instance, policy: &Policy) -> bool {
    instance.zone.eq_ignore_ascii_case(&policy.zone)
}

/// The share of calls for `these`: what is `wanted`, unless one side has nobody to take its own.
fn share_of(these: &[Candidate], others: &[Candidate], wanted: f64) -> f64 {
    match (these, others) {
        ([], _) => 0.0,
        (_, []) => 1.0,
        _ => wanted,
    }
}
