//! The whole fleet's merged figures at one moment. A snapshot never changes, so readers use it without a lock.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
};

use muster_proto::{
    ServiceName,
    turbine::{ServiceSummary, SourceState},
};
use muster_server_kit::{Caller, Grant};

use crate::{
    merge::Merged,
    reading::{Group, Pool, Reading},
    sources::Source,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// Each service's clusters, in order of name. A service that has not changed shares them with the last snapshot.
    pub(crate) services: BTreeMap<ServiceName, Arc<[Cluster]>>,
    pub(crate) registry_problem: String,
}

/// The instances of one service that are in one cluster.
#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) service: ServiceName,
    pub(crate) name: Arc<str>,
    pub(crate) summary: ServiceSummary,
    /// In order of name.
    pub(crate) commands: Vec<Command>,
    /// The sum of each pool's figures, and the number of hosts that have it.
    pub(crate) pools: BTreeMap<Arc<str>, (Pool, u32)>,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub(crate) name: Arc<str>,
    pub(crate) callee: Option<ServiceName>,
    pub(crate) merged: Merged,
    pub(crate) stale: u32,
    /// Its event in `/turbine.stream`, written by the first reader that needs it.
    pub(crate) event: OnceLock<String>,
}

impl Snapshot {
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.services.values().flat_map(|clusters| clusters.iter())
    }

    pub(crate) fn visible_to(&self, caller: &Caller) -> Vec<&Cluster> {
        self.clusters().filter(|cluster| caller.may(Grant::Discover, &cluster.service)).collect()
    }
}

/// Merges one service's instances. `known` holds the names of the fleet's services.
pub(crate) fn clusters_of(
    service: &ServiceName,
    sources: &[Arc<Source>],
    known: &HashSet<ServiceName>,
) -> Arc<[Cluster]> {
    let mut sources: Vec<_> = sources.iter().map(|source| &**source).collect();
    sources.sort_by_key(|source| &source.cluster);
    let clusters = sources.chunk_by(|a, b| a.cluster == b.cluster);
    clusters.map(|sources| Cluster::merge(service, sources, known)).collect()
}

impl Cluster {
    fn merge(service: &ServiceName, sources: &[&Source], known: &HashSet<ServiceName>) -> Self {
        let name = sources[0].cluster.clone();
        let count = |state| sources.iter().filter(|source| source.state == state).count() as u32;
        let summary = ServiceSummary {
            service: service.to_string(),
            cluster: name.to_string(),
            live: count(SourceState::Live),
            stale: count(SourceState::Stale),
            silent: count(SourceState::Silent),
            no_metrics: count(SourceState::NoMetrics),
            problems: sources.iter().filter_map(|source| source.problem()).count() as u32,
        };
        let mut commands = BTreeMap::<_, (Vec<_>, u32)>::new();
        let mut pools = BTreeMap::<_, (Pool, u32)>::new();
        for source in sources.iter().filter(|source| source.is_counted()) {
            for (name, reading) in source.commands.iter() {
                let (readings, stale) = commands.entry(name).or_default();
                readings.push(reading);
                *stale += u32::from(source.state == SourceState::Stale);
            }
            for (name, pool) in source.pools.iter() {
                let (sum, hosts) = pools.entry(name.clone()).or_default();
                sum.0.iter_mut().zip(pool.0).for_each(|(sum, one)| *sum = sum.saturating_add(one));
                *hosts += 1;
            }
        }
        let commands = commands.into_iter().map(|(name, (readings, stale))| Command {
            name: name.clone(),
            callee: callee(name, &readings, known),
            merged: Merged::of(&readings),
            stale,
            event: OnceLock::new(),
        });
        Self { service: service.clone(), name, summary, commands: commands.collect(), pools }
    }

    pub(crate) fn command(&self, name: &str) -> Option<&Command> {
        let index = self.commands.binary_search_by(|command| (*command.name).cmp(name)).ok()?;
        Some(&self.commands[index])
    }
}

/// A Java application does not say whom a command calls, but often names its group or the command after that service.
fn callee(
    command: &str,
    readings: &[&Reading],
    known: &HashSet<ServiceName>,
) -> Option<ServiceName> {
    let group = readings.iter().map(|reading| &reading.group).find(|group| **group != Group::None);
    match group? {
        Group::Callee(service) => Some(service.clone()),
        Group::Label(label) => [label.as_str(), command]
            .into_iter()
            .map(ServiceName::new)
            .find(|name| known.contains(name)),
        Group::None => None,
    }
}
