//! The rules that choose among the instances that may be called, such as round robin and the better of two.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde::Deserialize;
use tokio::time::Instant;

use super::{
    Candidate,
    alias::AliasTable,
    ring::{self, Ring},
};
use crate::boilerplate::partial_debug;

/// How often to draw again in the hope of a different instance.
const DRAWS: u64 = 4;
/// The second of two must be this many times better. Between equals the first wins, which keeps to their weights.
const CLEARLY_BETTER: f64 = 1.5;
/// Added to every latency, in seconds, because smaller differences are noise.
const LATENCY_FLOOR: f64 = 0.001;

/// How a balancer chooses. No rule chooses an instance of weight 0.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub enum Rule {
    /// Draws two instances by weight, and takes the one with the lower latency times load.
    BetterOfTwo,
    /// Each in turn.
    RoundRobin,
    /// Any, with equal chances.
    Random,
    /// Any, with chances in proportion to its weight.
    Weighted,
    /// The same instance for the same key, in every caller. When an instance comes or goes, only its keys move. Keys
    /// are shared out by weight, with no warm-up. A call without a key goes as with [`Weighted`](Self::Weighted).
    ConsistentHash,
    /// Your own; see [`Rule::custom`].
    #[serde(skip)]
    Custom(CustomRule),
}

type Choose = dyn Fn(&[Candidate], Option<&[u8]>) -> usize + Send + Sync;

/// A rule made by [`Rule::custom`].
#[derive(Clone)]
pub struct CustomRule(Arc<Choose>);

partial_debug!(CustomRule);

impl Rule {
    /// A rule of your own. It is given at least one candidate and the call's key, and returns an index, which wraps
    /// around. On a retry it sees only the candidates that have not been tried.
    ///
    /// ```
    /// # use muster_sdk::balance::Rule;
    /// let least_busy = Rule::custom(|candidates, _key| {
    ///     (0..candidates.len()).min_by_key(|&index| candidates[index].in_flight()).unwrap_or(0)
    /// });
    /// ```
    pub fn custom(
        choose: impl Fn(&[Candidate], Option<&[u8]>) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(CustomRule(Arc::new(choose)))
    }
}

/// What one choice depends on.
pub(super) struct Query<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) tried: &'a [Candidate],
    pub(super) is_stream: bool,
    pub(super) now: Instant,
    pub(super) turn: &'a AtomicUsize,
}

/// Candidates that are equally preferred, indexed for their rule.
#[derive(Debug)]
pub(super) struct Tier {
    pub(super) candidates: Vec<Candidate>,
    rule: Rule,
    /// Each candidate's share of calls, where the average is 1.
    shares: Vec<f64>,
    by_share: AliasTable,
    ring: Ring,
}

impl Tier {
    pub(super) fn new(candidates: Vec<Candidate>, rule: &Rule) -> Self {
        let share = |candidate: &Candidate| match rule {
            Rule::RoundRobin | Rule::Random => candidate.warmth(),
            _ => candidate.warmth() * f64::from(candidate.instance().weight),
        };
        let mean = candidates.iter().map(share).sum::<f64>() / candidates.len() as f64;
        let shares: Vec<_> = candidates.iter().map(|candidate| share(candidate) / mean).collect();
        let ring = match rule {
            Rule::ConsistentHash => Ring::new(&candidates),
            _ => Ring::default(),
        };
        Self { by_share: AliasTable::new(&shares), candidates, rule: rule.clone(), shares, ring }
    }

    /// `None` if every candidate has been tried.
    pub(super) fn select(&self, query: &Query<'_>) -> Option<&Candidate> {
        let all = &self.candidates;
        if all.is_empty() {
            return None;
        }
        let untried = |candidate: &&Candidate| !query.tried.contains(candidate);
        if let Rule::Custom(CustomRule(choose)) = &self.rule {
            if query.tried.is_empty() {
                return all.get(choose(all, query.key) % all.len());
            }
            let left: Vec<_> = all.iter().filter(untried).cloned().collect();
            let chosen =
                (!left.is_empty()).then(|| &left[choose(&left, query.key) % left.len()])?;
            return all.iter().find(|candidate| *candidate == chosen);
        }
        let mut last = 0;
        let drawn = (0..DRAWS).find_map(|round| {
            last = self.draw(query, round);
            Some(&all[last]).filter(untried)
        });
        drawn.or_else(|| all[last..].iter().chain(&all[..last]).find(untried))
    }

    fn draw(&self, query: &Query<'_>, round: u64) -> usize {
        match (&self.rule, query.key) {
            (Rule::BetterOfTwo, _) if self.candidates.len() == 1 => 0,
            (Rule::BetterOfTwo, _) => self.better_of_two(query),
            (Rule::RoundRobin, _) => self.next_in_turn(query.turn),
            (Rule::ConsistentHash, Some(key)) => {
                // Counted down, so that a key that equals an instance's id does not retrace that instance's points.
                self.ring.owner(ring::rehash(ring::hash(key), !round))
            }
            _ => self.by_share.draw(),
        }
    }

    fn next_in_turn(&self, turn: &AtomicUsize) -> usize {
        loop {
            let index = turn.fetch_add(1, Ordering::Relaxed) % self.candidates.len();
            // An instance that is warming up passes on some of its turns.
            let warmth = self.candidates[index].warmth();
            if warmth >= 1.0 || fastrand::f64() < warmth {
                return index;
            }
        }
    }

    fn better_of_two(&self, &Query { is_stream, now, .. }: &Query<'_>) -> usize {
        let first = self.by_share.draw();
        // When every draw is the same, which is rare, the call doubles as a probe of an instance that would lose.
        let Some(second) = (0..DRAWS).map(|_| self.by_share.draw()).find(|&other| other != first)
        else {
            return first;
        };
        let [(first_load, first_latency), (second_load, second_latency)] =
            [first, second].map(|index| {
                let mut health = self.candidates[index].health();
                let load = 1.0 + f64::from(*health.load(is_stream)) / self.shares[index];
                (load, health.faded_latency(now).map(|latency| latency + LATENCY_FLOOR))
            });
        // An instance that has not answered yet is taken to be as fast as the other.
        let slower =
            first_latency.zip(second_latency).map_or(1.0, |(first, second)| first / second);
        if slower * first_load > CLEARLY_BETTER * second_load { second } else { first }
    }
}
