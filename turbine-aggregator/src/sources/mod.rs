//! Every instance and its latest figures. It has no I/O and is handed the time.
//!
//! An instance has at most one *feed*, the stream or poll that its figures come by, and a process feeds at most one
//! instance. That is why nothing is counted twice.

mod ledger;
mod source;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use muster_proto::{
    ServiceName,
    turbine::{Attempts, InstanceTotals, Problem, SourceKind, SourceState},
};
pub(crate) use source::{Source, too_many_commands};
use tokio::time::Instant;

use self::ledger::Ledger;
use crate::{
    quotas::{Reservation, out_of_memory},
    reading::{Batch, Share},
    step::Step,
};

/// Past this many instances, reports from further ones are refused.
const MAX_INSTANCES: usize = 100_000;
/// The same for one service, so that a reporter whose id keeps changing leaves room for others.
const MAX_INSTANCES_OF_A_SERVICE: usize = MAX_INSTANCES / 2;
/// How long an instance that no registry lists is shown as silent.
const SILENT_SHOWN_FOR: Duration = Duration::from_secs(60);

/// Names an instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) service: ServiceName,
    pub(crate) id: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FeedId(u64);

/// What opens a feed.
#[derive(Debug)]
pub(crate) struct Origin<'a> {
    pub(crate) key: &'a Key,
    pub(crate) kind: SourceKind,
    /// Only SDK applications send it.
    pub(crate) process: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FeedError {
    /// The instance's figures come some other way.
    #[error("a later stream reports for this instance")]
    Taken,
    #[error(
        "the aggregator has reached its limit of {MAX_INSTANCES} instances, or {MAX_INSTANCES_OF_A_SERVICE} of one service"
    )]
    Full,
    /// Its party has used up its quota of memory.
    #[error("{}", out_of_memory().message)]
    OverQuota,
}

#[derive(Debug)]
pub(crate) struct Sources {
    services: BTreeMap<ServiceName, Service>,
    stale_after: Duration,
    drop_after: Duration,
    instances: usize,
    feeds: u64,
}

#[derive(Debug, Default)]
struct Service {
    entries: BTreeMap<Arc<str>, Entry>,
    /// The instance that each process feeds, or last fed.
    processes: HashMap<Arc<str>, Arc<str>>,
    changed: bool,
}

#[derive(Debug)]
struct Entry {
    /// Shared with whoever is merging or listing it, and copied if it changes meanwhile.
    source: Arc<Source>,
    ledger: Ledger,
    listing: Listing,
    feed: Option<FeedId>,
    process: Option<Arc<str>>,
    /// What its figures take of the quota of whoever last fed it.
    memory: Option<Reservation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listing {
    /// It only reports, so only its silence tells that it has gone.
    Never,
    Listed,
    /// It has left, and is kept for as long as its feed is open.
    Gone,
}

impl Entry {
    fn restart(&mut self, kind: SourceKind) {
        Arc::make_mut(&mut self.source).restart(kind);
        self.ledger.restart();
    }
}

/// The steps of a service's commands, by cluster and name.
pub(crate) type CommandSteps = HashMap<(Arc<str>, Arc<str>), Step>;

impl Sources {
    pub(crate) fn new(stale_after: Duration, drop_after: Duration) -> Self {
        Self { services: BTreeMap::new(), stale_after, drop_after, instances: 0, feeds: 0 }
    }

    /// The registry or the settings name this instance.
    pub(crate) fn list(&mut self, key: &Key, cluster: &str) {
        let entry = self.add(key, cluster);
        entry.listing = Listing::Listed;
        if *entry.source.cluster != *cluster {
            Arc::make_mut(&mut entry.source).cluster = cluster.into();
        }
    }

    pub(crate) fn unlist(&mut self, key: &Key) {
        self.change(key, |entry| {
            entry.listing = Listing::Gone;
            false
        });
    }

    /// A report takes over from any other feed, since it holds the most. A read yields to any.
    pub(crate) fn open(
        &mut self,
        origin: &Origin<'_>,
        cluster: &str,
        mut memory: Reservation,
    ) -> Result<FeedId, FeedError> {
        let Origin { key, kind, process } = *origin;
        let service = self.services.get(&key.service);
        let own = service.and_then(|service| service.entries.get(&key.id));
        let same_process =
            service.and_then(|service| service.entries.get(service.processes.get(process?)?));
        if kind != SourceKind::Sdk
            && (own.is_none()
                || own.into_iter().chain(same_process).any(|entry| entry.feed.is_some()))
        {
            return Err(FeedError::Taken);
        }
        let siblings = service.map_or(0, |service| service.entries.len());
        if own.is_none() {
            if self.instances >= MAX_INSTANCES || siblings >= MAX_INSTANCES_OF_A_SERVICE {
                return Err(FeedError::Full);
            }
            let empty = Source::new(key.id.clone(), cluster.into());
            memory.resize(empty.bytes()).map_err(|_| FeedError::OverQuota)?;
        }
        let same_process =
            same_process.map(|entry| entry.source.id.clone()).filter(|id| *id != key.id);
        if let Some(id) = same_process {
            self.change(&Key { service: key.service.clone(), id }, |entry| {
                entry.restart(SourceKind::Unspecified);
                (entry.feed, entry.process, entry.memory) = (None, None, None);
                true
            });
        }

        self.feeds += 1;
        let (feed, process) = (FeedId(self.feeds), process.map(Arc::<str>::from));
        let entry = self.add(key, cluster);
        entry.restart(kind);
        (entry.feed, entry.memory) = (Some(feed), Some(memory));
        let earlier = std::mem::replace(&mut entry.process, process.clone());
        let processes = &mut self.services.entry(key.service.clone()).or_default().processes;
        if let Some(earlier) = earlier {
            processes.remove(&earlier);
        }
        processes.extend(process.map(|process| (process, key.id.clone())));
        Ok(feed)
    }

    /// Fails if another feed has taken over. Figures that do not fit their quota are all dropped, and it fails too.
    pub(crate) fn apply(
        &mut self,
        key: &Key,
        feed: FeedId,
        mut batch: Batch,
        now: Instant,
    ) -> Result<(), FeedError> {
        let (mut outcome, attempts) = (Err(FeedError::Taken), std::mem::take(&mut batch.attempts));
        self.change(key, |entry| {
            let Some(memory) = entry.memory.as_mut().filter(|_| entry.feed == Some(feed)) else {
                return false;
            };
            let source = Arc::make_mut(&mut entry.source);
            entry.ledger.take_intervals(&mut batch, source.kind);
            let changed = source.apply(batch, now);
            outcome = memory
                .resize(source.bytes() + entry.ledger.bytes())
                .map_err(|_| FeedError::OverQuota);
            if outcome.is_err() {
                source.restart(source.kind);
                entry.ledger.restart();
                source.apply(Batch { problem: Some(out_of_memory()), ..Batch::default() }, now);
                _ = memory.resize(source.bytes());
            }
            changed || outcome.is_err()
        });
        outcome.map(|()| attempts.iter().for_each(|attempts| self.add_attempts(attempts)))
    }

    /// Attempts at an instance that is not known are dropped, so a reporter cannot make one up.
    fn add_attempts(&mut self, attempts: &Attempts) {
        let service = self.services.get_mut(&*attempts.service);
        if let Some(entry) = service.and_then(|it| it.entries.get_mut(&*attempts.instance_id)) {
            entry.ledger.add_attempts(attempts);
        }
    }

    /// The calls of a service's commands in the step that ends now, and those that it served. `share` knows each command's.
    pub(crate) fn end_step(
        &mut self,
        service: &str,
        share: impl Fn(&str, &str) -> Option<Share>,
    ) -> (CommandSteps, Step) {
        let (mut commands, mut served) = (CommandSteps::new(), Step::default());
        let entries =
            self.services.get_mut(service).into_iter().flat_map(|it| it.entries.values_mut());
        for Entry { source, ledger, feed, .. } in entries {
            if feed.is_none() || source.state != SourceState::Live {
                continue;
            }
            for (name, _) in source.commands.iter() {
                let Some(share) = share(&source.cluster, name) else { continue };
                let sum = commands.entry((source.cluster.clone(), name.clone())).or_default();
                ledger.end_step(source, name, share, sum);
            }
            ledger.end_served_step(source, &mut served);
        }
        (commands, served)
    }

    /// In order of id.
    pub(crate) fn totals(&self, service: &str) -> Vec<InstanceTotals> {
        let entries = self.services.get(service).into_iter().flat_map(|it| &it.entries);
        entries.map(|(id, entry)| entry.ledger.totals(id, entry.source.state)).collect()
    }

    /// The figures stay until they are too old, unless the instance `left` and no registry says otherwise.
    pub(crate) fn close(&mut self, key: &Key, feed: FeedId, left: bool) {
        self.change(key, |entry| {
            if entry.feed.take_if(|open| *open == feed).is_some()
                && left
                && entry.listing == Listing::Never
            {
                entry.listing = Listing::Gone;
            }
            false
        });
    }

    pub(crate) fn is_fed(&self, key: &Key) -> bool {
        let entry = self.services.get(&key.service).and_then(|it| it.entries.get(&key.id));
        entry.is_some_and(|entry| entry.feed.is_some())
    }

    /// Says why an instance without a feed cannot be read, or that nothing is wrong. Returns whether that has changed.
    pub(crate) fn set_problem(
        &mut self,
        key: &Key,
        problem: Option<Problem>,
        now: Instant,
    ) -> bool {
        self.change(key, |entry| {
            let source = Arc::make_mut(&mut entry.source);
            entry.feed.is_none()
                && match problem {
                    Some(problem) => source.raise(problem, now),
                    None => source.problem.take().is_some(),
                }
        })
    }

    /// Ages the instances, and returns the services that have changed since the last call.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<ServiceName> {
        let (stale_after, drop_after) = (self.stale_after, self.drop_after);
        let mut changed = Vec::new();
        self.instances = 0;
        self.services.retain(|name, service| {
            service.entries.retain(|_, entry| {
                let silence = entry.source.heard.map(|heard| now - heard);
                let state = match silence {
                    None => SourceState::NoMetrics,
                    Some(silence) if silence < stale_after => SourceState::Live,
                    Some(silence) if silence < drop_after => SourceState::Stale,
                    Some(_) => SourceState::Silent,
                };
                if state != entry.source.state {
                    Arc::make_mut(&mut entry.source).state = state;
                    service.changed = true;
                }
                let keep = entry.feed.is_some()
                    || match entry.listing {
                        Listing::Never => {
                            silence.is_some_and(|it| it < drop_after + SILENT_SHOWN_FOR)
                        }
                        Listing::Listed => true,
                        Listing::Gone => false,
                    };
                if !keep {
                    service.changed = true;
                    entry.process.iter().for_each(|process| _ = service.processes.remove(process));
                }
                keep
            });
            if std::mem::take(&mut service.changed) {
                changed.push(name.clone());
            }
            self.instances += service.entries.len();
            !service.entries.is_empty()
        });
        changed
    }

    /// A Hystrix stream repeats every record, so one that it has stopped sending is over.
    pub(crate) fn expire_records(&mut self, now: Instant) {
        let age = self.drop_after;
        for service in self.services.values_mut() {
            for Entry { source, .. } in service.entries.values_mut() {
                if source.kind == SourceKind::Hystrix
                    && (source.commands.has_older(age, now)
                        || source.served.has_older(age, now)
                        || source.pools.has_older(age, now))
                {
                    let source = Arc::make_mut(source);
                    source.commands.expire(age, now);
                    source.served.expire(age, now);
                    source.pools.expire(age, now);
                    service.changed = true;
                }
            }
        }
    }

    /// A service's instances, in order of id.
    pub(crate) fn of(&self, service: &str) -> Vec<Arc<Source>> {
        let entries = self.services.get(service).into_iter().flat_map(|it| it.entries.values());
        entries.map(|entry| entry.source.clone()).collect()
    }

    fn add(&mut self, key: &Key, cluster: &str) -> &mut Entry {
        let service = self.services.entry(key.service.clone()).or_default();
        service.changed = true;
        service.entries.entry(key.id.clone()).or_insert_with(|| {
            self.instances += 1;
            let source = Arc::new(Source::new(key.id.clone(), cluster.into()));
            Entry {
                source,
                ledger: Ledger::new(),
                listing: Listing::Never,
                feed: None,
                process: None,
                memory: None,
            }
        })
    }

    /// `change` returns whether a reader would see a difference, and so does this.
    fn change(&mut self, key: &Key, change: impl FnOnce(&mut Entry) -> bool) -> bool {
        let Some(service) = self.services.get_mut(&key.service) else { return false };
        let changed = service.entries.get_mut(&key.id).is_some_and(change);
        service.changed |= changed;
        changed
    }
}
