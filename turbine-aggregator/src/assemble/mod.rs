//! Makes one service's part of a snapshot from its instances, and from its part of the last snapshot.

mod callee;
mod verdict;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

pub(crate) use callee::KnownServices;
use muster_proto::{
    ServiceName,
    turbine::{ServiceSummary, Side, SourceState},
};
use tokio::time::Instant;

use crate::{
    history::{History, Subject},
    merge::Merged,
    reading::{Group, MAX_COMMANDS, Pool, Reading, Share},
    snapshot::{Cluster, Command, Line, Service},
    sources::Source,
};

/// The most lines that a service keeps once they are gone, or one whose names keep changing would pile them up.
const MAX_GONE: usize = 2 * MAX_COMMANDS;

/// One instance's reading of a line.
type Part<'a> = (&'a Source, &'a Reading);

/// What a service is assembled with.
pub(crate) struct Assembly<'a> {
    pub(crate) service: &'a ServiceName,
    pub(crate) known: &'a KnownServices,
    pub(crate) history: &'a History,
    pub(crate) now: SystemTime,
    /// Lines that were last heard of before this are forgotten.
    pub(crate) forget_before: SystemTime,
}

impl Assembly<'_> {
    pub(crate) fn run(mut self, sources: &[Arc<Source>], earlier: &Service) -> Service {
        let gone = earlier.lines().filter(|line| line.is_gone).filter_map(|line| line.old_since);
        self.forget_before = oldest_kept(gone, MAX_GONE, self.forget_before);

        let mut by_cluster = BTreeMap::<_, Vec<&Source>>::new();
        by_cluster.extend(earlier.clusters.iter().map(|cluster| (&cluster.name, Vec::new())));
        sources.iter().for_each(|it| by_cluster.entry(&it.cluster).or_default().push(it));
        let clusters = by_cluster.iter().map(|(name, sources)| {
            self.cluster(name, sources, earlier.cluster(name).unwrap_or(&Cluster::default()))
        });
        let clusters: Vec<_> =
            clusters.filter(|it| it.has_instances() || !it.commands.is_empty()).collect();

        let counted = sources.iter().map(|source| &**source).filter(|source| source.is_counted());
        let served: Vec<_> = counted.clone().filter_map(|it| Some((it, it.served()?))).collect();
        let served = (!served.is_empty()).then(|| self.merge(&served));
        let commands = clusters.iter().flat_map(Cluster::present);
        let made = Line::sum(commands.map(|command| (&command.line, command.share)));
        let ejected = counted.flat_map(|source| &source.skipped).filter(|skipped| skipped.ejected);
        Service {
            links: self.links(&clusters, &by_cluster, &earlier.links),
            served: self.follow(served, earlier.served.as_ref(), || Subject::Side(Side::Served)),
            made: self.follow(made, earlier.made.as_ref(), || Subject::Side(Side::Made)),
            ejected: ejected
                .map(|it| {
                    ((ServiceName::new(&it.service), it.instance_id.clone()), it.reason.clone())
                })
                .collect(),
            clusters,
        }
    }

    fn cluster(&self, name: &Arc<str>, sources: &[&Source], earlier: &Cluster) -> Cluster {
        let count = |state| sources.iter().filter(|source| source.state == state).count() as u32;
        let summary = ServiceSummary {
            service: self.service.to_string(),
            cluster: name.to_string(),
            live: count(SourceState::Live),
            stale: count(SourceState::Stale),
            silent: count(SourceState::Silent),
            no_metrics: count(SourceState::NoMetrics),
            problems: sources.iter().filter_map(|source| source.problem()).count() as u32,
        };
        let mut parts = BTreeMap::<_, Vec<Part<'_>>>::new();
        parts.extend(earlier.commands.iter().map(|command| (&command.name, Vec::new())));
        let mut pools = BTreeMap::<_, (Pool, u32)>::new();
        for &source in sources.iter().filter(|source| source.is_counted()) {
            for (name, reading) in source.commands.iter() {
                parts.entry(name).or_default().push((source, reading));
            }
            for (name, pool) in source.pools.iter() {
                let (sum, hosts) = pools.entry(name.clone()).or_default();
                sum.0.iter_mut().zip(pool.0).for_each(|(sum, one)| *sum = sum.saturating_add(one));
                *hosts += 1;
            }
        }
        let commands = parts.iter().filter_map(|(&command, parts)| {
            self.command(name, command, parts, earlier.command(command))
        });
        let mut commands: Vec<_> = commands.collect();
        count_once(&mut commands, |command| parts[&command.name].first().map(|(_, it)| &it.group));
        Cluster { service: self.service.clone(), name: name.clone(), summary, commands, pools }
    }

    fn command(
        &self,
        cluster: &Arc<str>,
        name: &Arc<str>,
        parts: &[Part<'_>],
        earlier: Option<&Command>,
    ) -> Option<Command> {
        let subject = || Subject::Command { cluster: cluster.clone(), name: name.clone() };
        let line = (!parts.is_empty()).then(|| self.merge(parts));
        let line = self.follow(line, earlier.map(|earlier| &earlier.line), subject)?;
        let mut readings = parts.iter().map(|(_, reading)| *reading);
        let (callee, share) = match earlier.filter(|_| line.is_gone) {
            Some(earlier) => (earlier.callee.clone(), earlier.share),
            None => (
                self.known.callee(
                    name,
                    readings.clone().map(|reading| &reading.group),
                    earlier.and_then(|it| it.callee.as_ref()),
                ),
                if readings.all(|it| it.counted_elsewhere) { Share::State } else { Share::All },
            ),
        };
        let stale = parts.iter().filter(|(it, _)| it.state == SourceState::Stale).count() as u32;
        Some(Command { name: name.clone(), callee, share, line, stale, event: OnceLock::new() })
    }

    fn links(
        &self,
        clusters: &[Cluster],
        sources: &BTreeMap<&Arc<str>, Vec<&Source>>,
        earlier: &BTreeMap<ServiceName, Line>,
    ) -> BTreeMap<ServiceName, Line> {
        let mut links: BTreeMap<_, _> = earlier.keys().map(|callee| (callee, Vec::new())).collect();
        for cluster in clusters {
            for (command, callee) in
                cluster.present().filter_map(|it| Some((it, it.callee.as_ref()?)))
            {
                links.entry(callee).or_default().push((cluster, command));
            }
        }
        let links = links.into_iter().filter_map(|(callee, commands)| {
            let mut line = Line::sum(commands.iter().map(|(_, it)| (&it.line, it.share)));
            let timed: Vec<_> = commands.iter().filter(|(_, it)| it.share == Share::All).collect();
            if let Some(Line { merged, .. }) = &mut line {
                // Percentiles do not add up, so those of several commands are worked out afresh.
                merged.latency = match timed[..] {
                    [(_, only)] => only.line.merged.latency.clone(),
                    _ => {
                        let readings = timed.iter().flat_map(|(cluster, command)| {
                            let counted =
                                sources[&cluster.name].iter().filter(|it| it.is_counted());
                            counted.filter_map(|source| source.commands.get(&command.name))
                        });
                        Merged::of(&readings.collect::<Vec<_>>()).latency
                    }
                };
            }
            let line = self.follow(line, earlier.get(callee), || Subject::Link(callee.clone()));
            Some((callee.clone(), line?))
        });
        links.collect()
    }

    fn merge(&self, parts: &[Part<'_>]) -> Line {
        let readings: Vec<_> = parts.iter().map(|(_, reading)| *reading).collect();
        let is_old = parts.iter().all(|(source, _)| source.state == SourceState::Stale);
        let heard = parts.iter().filter_map(|(source, _)| source.heard).max().filter(|_| is_old);
        let old_since = heard.map(|heard| self.now - (Instant::now() - heard));
        Line { merged: Merged::of(&readings), old_since, ..Line::default() }
    }

    /// Carries on what `earlier` knew: since when the line is as it is, or all of it if there is no `line` any more.
    fn follow(
        &self,
        line: Option<Line>,
        earlier: Option<&Line>,
        subject: impl FnOnce() -> Subject,
    ) -> Option<Line> {
        let Some(Line { merged, old_since, .. }) = line else {
            let Line { merged, old_since, .. } = earlier?.clone();
            let old_since = old_since.or(Some(self.now)).filter(|it| *it >= self.forget_before);
            return old_since.map(|_| Line { merged, old_since, is_gone: true, ..Line::default() });
        };
        let (failing, open_since) = earlier.map_or((None, None), |it| (it.failing, it.open_since));
        let past = || {
            let subject = subject();
            self.history.latest(self.service, &subject).take(verdict::MAX_STEPS).collect()
        };
        Some(Line {
            failing: verdict::failing(&merged, past, failing, self.now),
            open_since: (merged.open() > 0).then(|| open_since.unwrap_or(self.now)),
            old_since: old_since.and(earlier.and_then(|it| it.old_since)).or(old_since),
            is_gone: false,
            merged,
        })
    }
}

/// The time before which all but the newest `count` of `times` lie, or `at_least` if that is later.
pub(crate) fn oldest_kept(
    times: impl Iterator<Item = SystemTime>,
    count: usize,
    at_least: SystemTime,
) -> SystemTime {
    let mut times = Vec::from_iter(times);
    let Some(last_dropped) = times.len().checked_sub(count + 1) else { return at_least };
    at_least.max(*times.select_nth_unstable(last_dropped).1 + std::time::Duration::from_nanos(1))
}

/// A Java application's breakers and its HTTP clients may both count the calls to one service. The clients' count stands,
/// with the breakers' refusals added, unless the breakers clearly see more calls, as around a client that has no timer.
fn count_once<'a>(commands: &mut [Command], group: impl Fn(&Command) -> Option<&'a Group>) {
    let mut rates = BTreeMap::<ServiceName, (Option<f64>, f64)>::new();
    for command in commands.iter() {
        let (Some(callee), rate) = (&command.callee, command.line.merged.admitted_rate()) else {
            continue;
        };
        match group(command) {
            Some(Group::Client(_)) => {
                *rates.entry(callee.clone()).or_default().0.get_or_insert_default() += rate;
            }
            Some(Group::Label(_)) => rates.entry(callee.clone()).or_default().1 += rate,
            _ => {}
        }
    }
    for command in commands {
        let rates = command.callee.as_ref().and_then(|callee| rates.get(callee));
        let Some(&(Some(clients), breakers)) = rates else { continue };
        match (group(command), breakers > 1.25 * clients) {
            (Some(Group::Client(_)), true) => command.share = Share::State,
            (Some(Group::Label(_)), false) => command.share = Share::Refusals,
            _ => {}
        }
    }
}
