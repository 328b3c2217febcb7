//! One server's verdicts on the rollout of one generation.
//!
//! It times everything by what it has seen itself. So servers need no common clock, and one that has just started
//! neither advances a commit that it has not watched, nor blames it for instances that have yet to reconnect.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use muster_proto::{
    rollout::{
        Canary, Report, Rollout, RolloutState, Track,
        report::{Standing, Watcher},
    },
    turbine::InstanceTotals,
};

use super::{
    comparison::Comparison,
    report::{MAX_CANARIES, MAX_NAMED, MAX_RESTART_KEYS, hash},
    track::{Verdict, trial},
};

/// How long the other servers are given to report before the first canary is chosen.
const GATHER: Duration = Duration::from_secs(1);
/// How long watchers are given to find a server again.
const RECONNECT: Duration = Duration::from_secs(30);
/// The same while instances are up, which may be watching at a server that is cut off from the registry.
const UNSEEN: Duration = Duration::from_secs(600);
/// How long a canary may be down, or have neither a lease nor a watch.
const DOWN: Duration = Duration::from_secs(3);
/// How long a canary may take to accept or reject. A Spring application rebinds its beans first.
const ANSWER: Duration = Duration::from_secs(60);
/// How much longer a step may last while its calls leave a doubt. Callers try an ejected instance again within that.
const DOUBT: Duration = Duration::from_secs(60);
/// One canary may be replaced or scaled away by chance, but not so many in turn.
const MAX_ATTEMPTS: u32 = 3;

/// What the registry says of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Up,
    Down,
    /// It is starting, draining or out of service, or has deregistered. None of that is a failure.
    Out,
    /// Its lease ran out.
    Lapsed,
}

pub(crate) struct Facts<'a> {
    /// This server's report, and the others' fresh ones.
    pub(crate) reports: Vec<&'a Report>,
    /// Whether the registry is being heard. If not, a canary that no report names may be well.
    pub(crate) is_connected: bool,
    /// By hash. An instance need not be registered.
    pub(crate) health: &'a HashMap<u64, Health>,
    /// Absent if no aggregator answered.
    pub(crate) totals: Option<&'a [InstanceTotals]>,
}

#[derive(Debug, Default)]
pub(crate) struct Judge {
    /// Since when the registry has been heard without a break.
    connected_since: Option<Instant>,
    unwatched_since: Option<Instant>,
    /// The step and attempt that `accepted_at` and `comparison` are about.
    round: (u32, u32),
    /// When every canary had first accepted.
    accepted_at: Option<Instant>,
    comparison: Comparison,
    canaries: HashMap<(u64, u32), Seen>,
    /// For operators, as in `Rollout`.
    pub(crate) waiting_for: String,
    pub(crate) instances: usize,
    pub(crate) wait_left: Option<Duration>,
}

/// What has been seen of one canary.
#[derive(Debug)]
struct Seen {
    state: (Option<Standing>, Option<Health>),
    since: Instant,
    has_had_commit: bool,
    /// It was chosen before this judge's eyes. A commit can crash it before any report says that it had that.
    was_seen_chosen: bool,
}

enum Finding {
    Well,
    /// The step waits for it.
    Pending(&'static str),
    /// It is no canary any more, through no fault of the commit.
    Left,
    Failed(String),
}

impl Judge {
    /// Looks at a track that is on trial. A verdict that could not be stored is given again.
    pub(crate) fn judge(
        &mut self,
        track: &Track,
        facts: &Facts<'_>,
        now: Instant,
    ) -> Option<Verdict> {
        let rollout = trial(track)?;
        if self.round != (rollout.step, track.attempts) {
            (self.round, self.accepted_at) = ((rollout.step, track.attempts), None);
            self.comparison.restart();
        }
        self.connected_since = facts.is_connected.then(|| self.connected_since.unwrap_or(now));
        self.wait_left = None;
        let mut watchers = BTreeMap::<u64, &Watcher>::new();
        for watcher in facts.reports.iter().flat_map(|report| &report.watchers) {
            let known = watchers.entry(watcher.hash).or_insert(watcher);
            if watcher.standing > known.standing {
                *known = watcher;
            }
        }
        // One that has moved is in two reports for a while.
        let unlisted = |it: &&Report| (it.instances as usize).saturating_sub(it.watchers.len());
        self.instances = watchers.len() + facts.reports.iter().map(unlisted).sum::<usize>();

        let chosen: HashSet<_> = rollout.canaries.iter().map(|canary| canary.hash).collect();
        // One whose server is cut off may still run an earlier commit that failed.
        let given = self.canaries.iter().filter(|(_, seen)| seen.has_had_commit);
        // Its first failures must count, since callers soon eject it, and then send it few calls.
        let has_it = |hash: &u64| has_commit(watchers.get(hash).map(|watcher| watcher.standing()));
        let given = given.map(|((hash, _), _)| *hash).chain(chosen.iter().copied().filter(has_it));
        let given: HashSet<_> = given.collect();
        let is_canary = |id: &str| given.contains(&hash(rollout, id));
        if let Some(evidence) = facts.totals.and_then(|it| self.comparison.look(it, is_canary, now))
        {
            return Some(Verdict::TakeBack(evidence));
        }
        // What takes most of the others down too is not the commit's doing.
        let others = facts.health.iter().filter(|(hash, _)| !chosen.contains(hash));
        let count = |wanted| others.clone().filter(|(_, health)| **health == wanted).count();
        let are_others_down = count(Health::Down) > count(Health::Up);
        let (mut left, mut pending) = (Vec::new(), None);
        for canary in &rollout.canaries {
            let watcher = watchers.get(&canary.hash).copied();
            let names = [&canary.instance].into_iter().chain(watcher.map(|it| &it.instance));
            let name = names.map(String::as_str).find(|it| !it.is_empty()).unwrap_or("a canary");
            match self.examine(canary, watcher, facts, are_others_down, now) {
                Finding::Well => {}
                Finding::Pending(why) => {
                    pending = pending.or_else(|| Some(format!("{name} {why}")))
                }
                Finding::Left => left.push(canary.hash),
                Finding::Failed(why) => return Some(Verdict::TakeBack(format!("{name} {why}"))),
            }
        }
        self.canaries.retain(|(hash, _), _| chosen.contains(hash));

        let Some(connected_since) = self.connected_since else {
            return self.wait("the registry cannot be reached");
        };
        if now - connected_since < GATHER {
            return self.wait("the config servers are listing their watchers");
        }
        if !left.is_empty() && left.len() == chosen.len() && track.attempts + 1 >= MAX_ATTEMPTS {
            let evidence = format!("its canaries left {MAX_ATTEMPTS} times in a row");
            return Some(Verdict::TakeBack(evidence));
        }
        let staying = chosen.len() - left.len();
        watchers.retain(|hash, it| !chosen.contains(hash) && it.standing() == Standing::Settled);
        let wanted = size(rollout, rollout.step as usize, self.instances).saturating_sub(staying);
        let ailing = self.comparison.ailing().map(|id| hash(rollout, id)).collect();
        let added = choose(watchers.into_values(), facts.health, &ailing, wanted, staying);
        if !left.is_empty() || !added.is_empty() {
            return Some(Verdict::Choose { left, chosen: added });
        }
        let is_unwatched = chosen.is_empty() && self.instances == 0;
        self.unwatched_since = is_unwatched.then(|| self.unwatched_since.unwrap_or(now));
        if chosen.is_empty() {
            return self.without_canaries(rollout, facts, connected_since, now);
        }
        let keys = facts.reports.iter().flat_map(|report| &report.restart_keys);
        let keys: BTreeSet<_> = keys.chain(&rollout.untested_keys).collect();
        if keys.len().min(MAX_RESTART_KEYS) > rollout.untested_keys.len() {
            return Some(Verdict::Untested(
                keys.into_iter().take(MAX_RESTART_KEYS).cloned().collect(),
            ));
        }
        match pending {
            Some(reason) => self.wait(&reason),
            None => self.advance(rollout, count(Health::Up) + chosen.len(), now),
        }
    }

    /// Why calls have told nothing in this step so far.
    pub(crate) fn note(&self, rollout: &Rollout) -> Option<String> {
        let (cause, step) = (self.comparison.shortfall()?, rollout.step + 1);
        Some(format!("in step {step} {cause}, so only acceptance and health were judged"))
    }

    fn examine(
        &mut self,
        canary: &Canary,
        watcher: Option<&Watcher>,
        facts: &Facts<'_>,
        are_others_down: bool,
        now: Instant,
    ) -> Finding {
        use Standing::{Accepted, Offered, Rejected, Renamed, Restarted};
        let state = (watcher.map(Watcher::standing), facts.health.get(&canary.hash).copied());
        let was_seen_chosen = self.connected_since.is_some_and(|since| since < now);
        let new = Seen { state, since: now, has_had_commit: false, was_seen_chosen };
        let seen = self.canaries.entry((canary.hash, canary.chosen_in)).or_insert(new);
        if seen.state != state || (state.0.is_none() && !facts.is_connected) {
            (seen.state, seen.since) = (state, now);
        }
        seen.has_had_commit |= has_commit(state.0);
        let (lasted, had_it) = (now - seen.since, seen.has_had_commit);
        let may_have_had_it = had_it || seen.was_seen_chosen;
        let failed = |why: &str| Finding::Failed(why.to_owned());
        match state {
            (Some(Rejected), _) => {
                Finding::Failed(format!("rejected it: {}", watcher.map_or("", |it| &it.rejection)))
            }
            (Some(Renamed), _) | (_, Some(Health::Out)) => Finding::Left,
            (Some(Restarted), _) if may_have_had_it => failed("restarted after it got the commit"),
            (Some(Restarted), _) => Finding::Left,
            (None, Some(Health::Lapsed)) if lasted >= DOWN && may_have_had_it => {
                failed("was lost after it got the commit, without deregistering")
            }
            (None, None) if lasted >= RECONNECT && had_it => {
                failed("stopped watching after it got the commit, and did not come back")
            }
            (None, _) | (_, Some(Health::Lapsed)) if lasted >= RECONNECT => Finding::Left,
            (None, _) => Finding::Pending("is not watching"),
            (_, Some(Health::Lapsed)) => Finding::Pending("has lost its lease"),
            (_, Some(Health::Down)) if lasted >= DOWN && had_it && !are_others_down => {
                failed("went down after it got the commit")
            }
            (_, Some(Health::Down)) => Finding::Pending("is down"),
            (Some(Offered), _) if lasted >= ANSWER => {
                failed("neither accepted nor rejected it within a minute")
            }
            (Some(Offered), _) => Finding::Pending("has not accepted it yet"),
            (Some(Accepted), _) => Finding::Well,
            _ => Finding::Pending("has not been sent it yet"),
        }
    }

    fn without_canaries(
        &mut self,
        rollout: &Rollout,
        facts: &Facts<'_>,
        connected_since: Instant,
        now: Instant,
    ) -> Option<Verdict> {
        let Some(since) = self.unwatched_since else {
            return self.wait("no instance that watches is up");
        };
        let is_any_up = facts.health.values().any(|health| *health == Health::Up);
        let is_over =
            now - since.max(connected_since) >= if is_any_up { UNSEEN } else { RECONNECT };
        if is_over && rollout.state() == RolloutState::Rolling {
            return Some(Verdict::NoWatchers);
        }
        self.wait("no instance watches")
    }

    /// Once every canary is well. `registered` instances are up, some of which no report may have told of.
    fn advance(&mut self, rollout: &Rollout, registered: usize, now: Instant) -> Option<Verdict> {
        let tried_for = now - *self.accepted_at.get_or_insert(now);
        if rollout.state() == RolloutState::Paused {
            return self.wait(&format!("{} paused it", rollout.by));
        }
        if tried_for < wait(rollout) {
            self.wait_left = Some(wait(rollout) - tried_for);
            return self.wait("its canaries have accepted it, and are being watched");
        }
        if let Some(evidence) = self.comparison.doubt() {
            if tried_for < wait(rollout) + DOUBT {
                return self.wait("its canaries may be failing more calls than the others");
            }
            // Good calls would have cleared them by now. Canaries that stay ejected get too few to convict them.
            return Some(Verdict::TakeBack(evidence));
        }
        // A step that would add no instance would show nothing new.
        let last = rollout.steps.len().saturating_sub(1);
        let mut later = rollout.step as usize + 1..last;
        let step = later.find(|&step| {
            size(rollout, step, self.instances.max(registered)) > rollout.canaries.len()
        });
        Some(Verdict::Advance { step: step.unwrap_or(last), note: self.note(rollout) })
    }

    fn wait(&mut self, reason: &str) -> Option<Verdict> {
        reason.clone_into(&mut self.waiting_for);
        None
    }
}

fn size(rollout: &Rollout, step: usize, instances: usize) -> usize {
    rollout.steps.get(step).map_or(0, |step| step.of(instances)).min(MAX_CANARIES)
}

fn wait(rollout: &Rollout) -> Duration {
    rollout.wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default()
}

/// The first of `watchers` that are well. Ailing ones go last, and before them those that are not registered, of which less
/// can be seen.
fn choose<'a>(
    watchers: impl Iterator<Item = &'a Watcher>,
    health: &HashMap<u64, Health>,
    ailing: &HashSet<u64>,
    wanted: usize,
    staying: usize,
) -> Vec<Canary> {
    let is_well = |it: &&Watcher| matches!(health.get(&it.hash), None | Some(Health::Up));
    let mut watchers: Vec<_> = watchers.filter(is_well).collect();
    watchers.sort_by_key(|it| (ailing.contains(&it.hash), !health.contains_key(&it.hash)));
    let canary = |(watcher, index): (&Watcher, usize)| Canary {
        instance: if index < MAX_NAMED { watcher.instance.clone() } else { String::new() },
        hash: watcher.hash,
        chosen_in: 0,
    };
    watchers.into_iter().take(wanted).zip(staying..).map(canary).collect()
}

/// Whether a canary runs the commit, or may: it has been sent it, and has not refused it.
fn has_commit(standing: Option<Standing>) -> bool {
    matches!(standing, Some(Standing::Offered | Standing::Accepted))
}
