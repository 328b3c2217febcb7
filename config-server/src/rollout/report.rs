//! What each watcher is served during a rollout, and how servers tell each other of that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{Context, SHA256};
use muster_proto::rollout::{
    Pin, Report, Rollout, Track,
    report::{Standing, Watcher},
};

use super::track::trial;

/// The most instances that a step before the last covers.
pub(super) const MAX_CANARIES: usize = 1000;
/// Only so many instances are named, which keeps records small.
pub(super) const MAX_NAMED: usize = 50;
pub(super) const MAX_RESTART_KEYS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const MAX_REJECTIONS: usize = 3;
/// A server that has not reported for this long is taken to be gone, with its watchers.
const FRESH_FOR: Duration = Duration::from_secs(6);

/// An instance's place in the order of a rollout. It depends on the commit, so that the fix for one that failed is seldom
/// tried on an instance that has yet to recover.
pub(crate) fn hash(rollout: &Rollout, instance: &str) -> u64 {
    let mut hash = Context::new(&SHA256);
    rollout.to.iter().map(Pin::id).chain([instance]).for_each(|it| hash.update(it.as_bytes()));
    hash.finish().as_ref().iter().take(8).fold(0, |sum, byte| (sum << 8) | u64::from(*byte))
}

/// One watcher's part in rollouts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    instance: String,
    /// Its id before the last, under which it may have been chosen.
    former: Option<String>,
    /// The track's generation and revision when its process started, if that was during a rollout.
    started_in: Option<(u32, u32)>,
    /// The generation whose commit on trial it was last served.
    trying: Option<u32>,
    /// The version that it was last sent, and what it made of that.
    offered: String,
    answer: Option<Result<(), String>>,
    restart_keys: Vec<String>,
    has_answered: bool,
}

impl Seat {
    /// For a watcher that subscribes with `version`. `has_values` says that it was already running.
    pub(crate) fn new(
        instance: &str,
        version: &str,
        has_values: bool,
        track: Option<&Track>,
    ) -> Self {
        let is_news = |track: &&Track| {
            trial(track).is_some_and(|it| !it.to.iter().all(|pin| version.contains(pin.id())))
        };
        let started_in = track.filter(|_| !has_values).filter(is_news);
        let started_in = started_in.map(|track| (track.generation, track.revision));
        Self { instance: instance.to_owned(), started_in, ..Self::default() }
    }

    pub(crate) fn rename(&mut self, instance: &str) {
        if self.instance != instance {
            self.former = Some(std::mem::replace(&mut self.instance, instance.to_owned()));
        }
    }

    /// Whether it is to be served the commit on trial.
    pub(crate) fn is_canary(&self, track: &Track) -> bool {
        let Some(rollout) = trial(track) else { return false };
        let own = hash(rollout, &self.instance);
        rollout.canaries.iter().any(|canary| {
            canary.hash == own
                && self.started_in.is_none_or(|at| at < (track.generation, canary.chosen_in))
        })
    }

    /// Notes a read for it. `trying` is the generation, if that was of a commit on trial, and `offered` the version, if it
    /// is sent new values.
    pub(crate) fn served(&mut self, trying: Option<u32>, offered: Option<String>) {
        self.trying = trying;
        if let Some(offered) = offered {
            (self.offered, self.answer) = (offered, None);
        }
    }

    pub(crate) fn answered(
        &mut self,
        version: &str,
        answer: Result<(), String>,
        restart_keys: &[String],
    ) {
        self.has_answered = true;
        if version == self.offered {
            let kept = restart_keys.iter().take(MAX_RESTART_KEYS).map(|key| cut(key));
            (self.answer, self.restart_keys) = (Some(answer), kept.collect());
        }
    }

    /// One server's report on a track that is on trial.
    pub(crate) fn report<'a>(seats: impl Iterator<Item = &'a Self>, track: &Track) -> Report {
        let (selector, generation) = (track.selector.clone(), track.generation);
        let mut report = Report { selector, generation, ..Report::default() };
        let Some(rollout) = trial(track) else { return report };
        let chosen: BTreeSet<_> = rollout.canaries.iter().map(|canary| canary.hash).collect();
        let (mut canaries, mut others) = (Vec::new(), BTreeMap::new());
        let (mut restart_keys, mut earlier_keys) = (BTreeSet::new(), BTreeSet::new());
        for seat in seats {
            let own = hash(rollout, &seat.instance);
            let former = seat.former.as_ref().map(|former| hash(rollout, former));
            if let Some(former) = former.filter(|former| chosen.contains(former)) {
                canaries.push((Standing::Renamed, former, seat));
            }
            if chosen.contains(&own) {
                canaries.push((seat.standing(track), own, seat));
                restart_keys.extend(&seat.restart_keys);
            } else if seat.has_answered && !seat.instance.is_empty() {
                // A tool that only listens would never accept a commit.
                others.insert(own, seat);
                earlier_keys.extend(&seat.restart_keys);
            }
        }
        canaries.sort_by_key(|&(standing, hash, _)| (std::cmp::Reverse(standing), hash));
        report.instances = (canaries.len() + others.len()) as u32;
        let others = others.into_iter().map(|(hash, seat)| (Standing::Settled, hash, seat));
        let canaries = canaries.into_iter().take(2 * MAX_CANARIES).enumerate();
        for (index, (standing, hash, seat)) in canaries.chain(others.take(MAX_CANARIES).enumerate())
        {
            let rejection = seat.answer.clone().and_then(Result::err);
            let is_told = standing == Standing::Rejected && index < MAX_REJECTIONS;
            report.watchers.push(Watcher {
                instance: if index < MAX_NAMED { cut(&seat.instance) } else { String::new() },
                hash,
                standing: standing.into(),
                rejection: rejection.filter(|_| is_told).unwrap_or_default(),
            });
        }
        let untested = restart_keys.difference(&earlier_keys).take(MAX_RESTART_KEYS);
        Report { restart_keys: untested.map(|key| (*key).clone()).collect(), ..report }
    }

    /// For one that has a canary's id.
    fn standing(&self, track: &Track) -> Standing {
        match &self.answer {
            _ if self.trying != Some(track.generation) => {
                if self.is_canary(track) {
                    Standing::Settled
                } else {
                    Standing::Restarted
                }
            }
            None => Standing::Offered,
            Some(Ok(())) => Standing::Accepted,
            Some(Err(_)) => Standing::Rejected,
        }
    }
}

fn cut(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

/// Each server's latest report on one track, and when it came.
#[derive(Debug, Default)]
pub(crate) struct Reports(BTreeMap<u64, (Instant, Report)>);

impl Reports {
    pub(crate) fn insert(&mut self, report: Report, now: Instant) {
        self.0.retain(|_, (at, _)| now - *at < FRESH_FOR);
        self.0.insert(report.server, (now, report));
    }

    /// Those that still say something about `generation`.
    pub(crate) fn fresh(&self, generation: u32, now: Instant) -> impl Iterator<Item = &Report> {
        let fresh = self.0.values().filter(move |(at, _)| now - *at < FRESH_FOR);
        fresh.map(|(_, report)| report).filter(move |report| report.generation == generation)
    }
}
