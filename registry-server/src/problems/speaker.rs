//! The round in which the cluster's speaker looks at the view and at what is raised, and writes down what has changed.
//!
//! The other nodes follow along without writing, so that one of them can take over with nothing lost.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use muster_proto::{
    cluster::TrackedProblem,
    journal::{EVERY_SERVICE, Entry, EntryKind, Problem, Severity},
};
use tokio::{
    sync::broadcast::error::TryRecvError,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Policy, Problems,
    life::{self, MAX_OPEN},
    raised::Freshness,
    services::{self, SERVICE_DOWN, Services, is_gone},
};
use crate::{
    journal::{InstanceNews, Position, Query},
    model::{ServiceName, wire},
    sharing::Sharing,
    state::{Change, ChangeKind, Summary},
};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between rounds. It is also how long transitions wait to be read, so that a write wakes no task.
const PAUSE: Duration = Duration::from_millis(100);
/// Looking at a service costs in step with its instances, so a large registry looks less often.
const LOOK_PAUSE_PER_INSTANCE: Duration = Duration::from_micros(100);
const MAX_LOOK_PAUSE: Duration = Duration::from_secs(3);
/// How often every service is looked at, whether or not it has changed.
const FULL_ROUND_INTERVAL: Duration = Duration::from_secs(30);

/// After a start, every server that is alive has reported within this time.
const REPORTS_DUE: Duration = Duration::from_secs(15);
/// After a start, every instance that is alive has registered again within this time.
const INSTANCES_DUE: Duration = Duration::from_secs(60);
/// How long a node keeps entries that it takes the speaker to have written, in milliseconds.
const HANDOVER: u64 = 15_000;
/// Two nodes see one change within this many milliseconds.
const HANDOVER_SLACK: u64 = 250;

/// A problem is shown with this many changes, from this many milliseconds before it opened.
const MAX_CHANGES: usize = 5;
const CHANGES_BEFORE: u64 = 30 * 60 * 1000;
/// A change may be noted a moment after the problem that it caused, and be reported later still.
const CHANGES_AFTER: u64 = 2_000;
const CHANGES_DUE: u64 = 60_000;

struct Speaker {
    problems: Arc<Problems>,
    policy: Policy,
    started: Instant,
    freshness: Freshness,
    services: Services,
    news: InstanceNews,
    /// The entries that this node would have written lately, had it been the speaker.
    unwritten: Vec<Entry>,
    /// The version of the view that the records reflect, and when all of it was last looked at.
    seen: Option<(u64, Instant)>,
    next_look: Instant,
    /// The keys that have been raised during [`REPORTS_DUE`].
    raised_since_start: HashSet<String>,
    /// When each problem came back, for as long as [`CHANGES_DUE`]. One that had not closed yet is not opened again.
    relapses: HashMap<String, u64>,
}

pub(super) async fn run(
    problems: Arc<Problems>,
    sharing: Arc<Sharing>,
    policy: Policy,
    stopping: CancellationToken,
) {
    // What a starting node restores or is told by its peers is no news.
    let mut serving = problems.registry.serving();
    if stopping.run_until_cancelled(serving.wait_for(|serving| *serving)).await.is_none() {
        return;
    }
    let (mut transitions, mut changes) =
        (problems.registry.transitions(), problems.records.changes());
    let mut speaker = Speaker {
        problems,
        policy,
        started: Instant::now(),
        freshness: Freshness::default(),
        services: Services::default(),
        news: InstanceNews::default(),
        unwritten: Vec::new(),
        seen: None,
        next_look: Instant::now(),
        raised_since_start: HashSet::new(),
        relapses: HashMap::new(),
    };
    let mut first = None;
    loop {
        let is_caught_up = speaker.problems.records.is_caught_up();
        // A last round records the instances that stopped just before this node.
        let is_last = stopping.is_cancelled();
        let is_speaker = if is_last { speaker.seen.is_some() } else { sharing.is_speaker() };
        let now = speaker.problems.records.now();
        loop {
            match first.take().map_or_else(|| transitions.try_recv(), Ok) {
                Ok(change) => speaker.note(&change, now),
                Err(TryRecvError::Lagged(missed)) => speaker.news.note_missed(missed),
                Err(_) => break,
            }
        }
        if is_last {
            speaker.next_look = Instant::now();
            speaker.news.release();
        }
        speaker.round(is_speaker, now);
        if is_caught_up {
            _ = speaker.problems.ready.set(());
        }
        if is_last {
            return;
        }
        let next_round = async {
            sleep(PAUSE).await;
            if transitions.is_empty() {
                tokio::select! {
                    change = transitions.recv() => first = change.ok(),
                    _ = timeout(ROUND_INTERVAL - PAUSE, changes.changed()) => {}
                }
            }
        };
        stopping.run_until_cancelled(next_round).await;
    }
}

impl Speaker {
    fn note(&mut self, change: &Change, now: u64) {
        self.news.note(change, now);
        if change.kind == ChangeKind::Lapsed {
            self.services.note_loss(&change.service, now);
        }
    }

    fn round(&mut self, is_speaker: bool, now: u64) {
        self.freshness.review(&self.problems.raised, is_speaker);
        self.services.forget_old_losses(now);
        let entries = self.news.take_entries(now);
        if !is_speaker {
            self.unwritten.retain(|entry| now < Position::of(entry).time + HANDOVER);
            self.unwritten.extend(entries);
            self.seen = None;
            return;
        }
        let (missed, deploys) = (self.missed_entries(), self.expect_services(now));
        self.problems.log.record(missed.into_iter().chain(entries).chain(deploys), now);
        let raised = self.raised(now);
        self.track(&raised, now);
    }

    /// What happened between the last speaker's last entry and this node's taking over.
    fn missed_entries(&mut self) -> Vec<Entry> {
        let mut missed = std::mem::take(&mut self.unwritten);
        if let Some(since) = missed.iter().map(|entry| Position::of(entry).time).min() {
            let query = Query::own(&[EntryKind::Instance], since.saturating_sub(HANDOVER_SLACK), 1);
            let last =
                self.problems.log.find(&query).0.first().map_or(0, |it| Position::of(it).time);
            missed.retain(|entry| Position::of(entry).time > last + HANDOVER_SLACK);
        }
        missed
    }

    fn expect_services(&mut self, now: u64) -> Vec<Entry> {
        let Problems { registry, expected, .. } = &*self.problems;
        if Instant::now() < self.next_look {
            return Vec::new();
        }
        let pause = LOOK_PAUSE_PER_INSTANCE * registry.with(|state| state.size());
        self.next_look = Instant::now() + pause.min(MAX_LOOK_PAUSE);
        let since = self.seen.map_or(0, |(version, _)| version);
        let last_full = self.seen.map(|(_, at)| at).filter(|at| at.elapsed() < FULL_ROUND_INTERVAL);
        let (version, mut summaries) =
            registry.with(|state| (state.version(), state.summaries(since, last_full.is_none())));
        if last_full.is_none() && self.started.elapsed() >= INSTANCES_DUE {
            // These left no trace in the view, so they went while the registry was away, and did not deregister.
            let known: HashSet<_> = summaries.iter().map(|(name, _)| name.clone()).collect();
            let vanished = expected.select(|name, it| {
                (it.gone_at == 0 && !known.contains(name)).then(|| ServiceName::new(name))
            });
            summaries
                .extend(vanished.into_iter().map(|name| (name, Summary::Gone { lapsed: true })));
        }
        self.seen = Some((version, last_full.unwrap_or_else(Instant::now)));
        services::expect(expected, summaries, now)
    }

    /// Everything that is wrong now, by key.
    fn raised(&mut self, now: u64) -> BTreeMap<String, Problem> {
        let Problems { registry, raised, expected, tracked, .. } = &*self.problems;
        let gone = expected.select(|name, it| is_gone(it).then(|| (name.to_owned(), it.lapsed)));
        let gone = gone.into_iter().collect();
        let open = tracked.select(|_, record| {
            let is_open = |it: &&Problem| it.kind == SERVICE_DOWN && it.ended_at.is_none();
            Some(record.problem.as_ref().filter(is_open)?.service.clone())
        });
        let open = open.into_iter().collect();
        let mut all = registry.with(|state| self.services.problems(state, &gone, &open, now));
        all.extend(raised.all().into_iter().flat_map(|(_, set)| set.problems));
        // Where several servers raise one key, the worst of them describes it.
        all.sort_by(|a, b| (Reverse(a.severity), &a.key).cmp(&(Reverse(b.severity), &b.key)));
        let mut keys = HashSet::new();
        all.retain(|problem| keys.insert(problem.key.clone()));
        if all.len() > MAX_OPEN {
            let more = all.split_off(MAX_OPEN - 1).len();
            let cause = format!("There are {more} more problems than are listed");
            all.push(Problem::new(Severity::Warning, "too_many_problems", "registry", cause));
        }
        all.into_iter().map(|problem| (problem.key.clone(), problem)).collect()
    }

    fn track(&mut self, raised: &BTreeMap<String, Problem>, now: u64) {
        let Problems { tracked, log, .. } = &*self.problems;
        let awaits_reports = self.started.elapsed() < REPORTS_DUE;
        match awaits_reports {
            true => self.raised_since_start.extend(raised.keys().cloned()),
            false => self.raised_since_start = HashSet::new(),
        }
        let ended = tracked.select(|key, it| {
            let is_open = |it: &Problem| it.ended_at.is_none() && it.kind != SERVICE_DOWN;
            let may_yet_be_raised = awaits_reports
                && !self.raised_since_start.contains(key)
                && it.problem.as_ref().is_some_and(is_open);
            (!it.closed && !raised.contains_key(key) && !may_yet_be_raised).then(|| key.to_owned())
        });
        self.relapses.retain(|_, at| now < *at + CHANGES_DUE);
        let (mut entries, mut recent) = (Vec::new(), None);
        for key in ended.iter().chain(raised.keys()) {
            let mut entry = None;
            let updated = tracked.update(key, |old| {
                let stepped = self.policy.step(old, raised.get(key), now);
                entry = stepped.as_ref().and_then(|new| life::entry(old, new));
                let had_ended = old.and_then(|old| old.problem.as_ref()?.ended_at).is_some();
                if had_ended && raised.contains_key(key) {
                    self.relapses.insert(key.clone(), now);
                }
                let explained = stepped.as_ref().or(old).and_then(|record| {
                    let began = self.relapses.get(key).copied().unwrap_or(record.opened_at);
                    let began = Some(began).filter(|began| now < began + CHANGES_DUE)?;
                    let since = now.saturating_sub(CHANGES_DUE + CHANGES_BEFORE);
                    let find = || log.find(&Query::own(&EntryKind::CHANGES, since, 1000)).0;
                    with_changes(record, began, recent.get_or_insert_with(find))
                });
                explained.or(stepped)
            });
            entries.extend(entry.filter(|_| updated.is_ok()));
        }
        log.record(entries, now);
    }
}

/// The record with those of the `recent` changes that may explain why its problem last `began`, unless it has them already.
fn with_changes(record: &TrackedProblem, began: u64, recent: &[Entry]) -> Option<TrackedProblem> {
    let problem = record.problem.as_ref()?;
    let services =
        || problem.related_services.iter().chain([&problem.service]).filter(|it| !it.is_empty());
    let span = began.saturating_sub(CHANGES_BEFORE)..began + CHANGES_AFTER;
    let explains = |entry: &&Entry| {
        entry.time.is_some_and(|time| span.contains(&wire::read_time(time)))
            && services().any(|service| entry.touches(service))
    };
    let mut changes: Vec<_> = recent.iter().filter(explains).take(MAX_CHANGES).cloned().collect();
    // What came before its first start still explains a problem that has flapped for hours.
    let earlier = problem.changes.iter().filter(|entry| Position::of(entry).time < span.start);
    changes.extend(earlier.take(MAX_CHANGES - changes.len()).cloned());
    for change in &mut changes {
        change.services.retain(|name| name == EVERY_SERVICE || services().any(|it| it == name));
    }
    (changes != problem.changes).then(|| TrackedProblem {
        revision: record.revision + 1,
        problem: Some(Problem { changes, ..problem.clone() }),
        ..record.clone()
    })
}
