//! The whole fleet's merged figures at one moment. A snapshot never changes, so readers use it without a lock.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use muster_proto::{
    ServiceName,
    turbine::{Figures, ServiceSummary},
};
use muster_server_kit::{Caller, Grant};

use crate::{
    merge::Merged,
    reading::{Pool, Share},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// A service that has not changed is shared with the last snapshot.
    pub(crate) services: BTreeMap<ServiceName, Arc<Service>>,
    pub(crate) registry_problem: String,
}

#[derive(Debug, Default)]
pub(crate) struct Service {
    /// In order of name.
    pub(crate) clusters: Vec<Cluster>,
    /// The calls to each other service.
    pub(crate) links: BTreeMap<ServiceName, Line>,
    pub(crate) served: Option<Line>,
    pub(crate) made: Option<Line>,
    /// The instances that its own eject, by service and id, with the reason that one of them gives.
    pub(crate) ejected: BTreeMap<(ServiceName, String), String>,
}

/// The instances of one service that are in one cluster. It outlasts them for as long as it has commands that are gone.
#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) service: ServiceName,
    pub(crate) name: Arc<str>,
    pub(crate) summary: ServiceSummary,
    /// In order of name, those that are gone included.
    pub(crate) commands: Vec<Command>,
    /// The sum of each pool's figures, and the number of hosts that have it.
    pub(crate) pools: BTreeMap<Arc<str>, (Pool, u32)>,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub(crate) name: Arc<str>,
    pub(crate) callee: Option<ServiceName>,
    /// Its part in its link, and in its service's calls made.
    pub(crate) share: Share,
    pub(crate) line: Line,
    /// How many of its instances are stale.
    pub(crate) stale: u32,
    /// Its event in `/turbine.stream`, written by the first reader that needs it.
    pub(crate) event: OnceLock<String>,
}

/// The figures of a command, a link or one side of a service, and since when they have been as they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub(crate) merged: Merged,
    /// When an instance was last heard from, if all are stale or gone.
    pub(crate) old_since: Option<SystemTime>,
    /// No instance has these calls any more, and `merged` is the last that was known.
    pub(crate) is_gone: bool,
    pub(crate) failing: Option<Failing>,
    pub(crate) open_since: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Failing {
    pub(crate) since: SystemTime,
    /// About how many of the calls fail. It moves only in large steps, since the registry is told of each.
    pub(crate) percent: u32,
}

impl Snapshot {
    /// Those that have instances.
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.all_clusters().filter(|cluster| cluster.has_instances())
    }

    pub(crate) fn all_clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.services.values().flat_map(|service| &service.clusters)
    }

    pub(crate) fn visible_to(&self, caller: &Caller) -> Vec<&Cluster> {
        self.clusters().filter(|cluster| caller.may(Grant::Discover, &cluster.service)).collect()
    }
}

impl Service {
    pub(crate) fn cluster(&self, name: &str) -> Option<&Cluster> {
        let index = self.clusters.binary_search_by(|cluster| (*cluster.name).cmp(name)).ok()?;
        Some(&self.clusters[index])
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &Line> {
        let commands = self.clusters.iter().flat_map(|cluster| &cluster.commands);
        let sides = self.served.iter().chain(&self.made);
        commands.map(|command| &command.line).chain(self.links.values()).chain(sides)
    }
}

impl Cluster {
    pub(crate) fn has_instances(&self) -> bool {
        let ServiceSummary { live, stale, silent, no_metrics, .. } = self.summary;
        live + stale + silent + no_metrics > 0
    }

    /// Those that are not gone.
    pub(crate) fn present(&self) -> impl Iterator<Item = &Command> + Clone {
        self.commands.iter().filter(|command| !command.line.is_gone)
    }

    pub(crate) fn command(&self, name: &str) -> Option<&Command> {
        let index = self.commands.binary_search_by(|command| (*command.name).cmp(name)).ok()?;
        Some(&self.commands[index])
    }
}

impl Line {
    /// A share of each line's calls, with only the mean of their latency. Lines that are gone count only if all are.
    pub(crate) fn sum<'a>(parts: impl Iterator<Item = (&'a Self, Share)> + Clone) -> Option<Self> {
        let is_gone = parts.clone().all(|(line, _)| line.is_gone);
        let parts = parts.filter(|(line, _)| line.is_gone == is_gone);
        let lines = parts.clone().map(|(line, _)| line);
        let last_heard =
            lines.clone().map(|line| line.old_since).reduce(|a, b| Some(a?.max(b?)))?;
        Some(Self {
            merged: Merged::sum(parts.map(|(line, share)| (&line.merged, share))),
            old_since: last_heard,
            is_gone,
            failing: lines.clone().filter_map(|line| line.failing).min_by_key(|it| it.since),
            open_since: lines.filter_map(|line| line.open_since).min(),
        })
    }

    pub(crate) fn figures(&self) -> Figures {
        Figures {
            old_since: self.old_since.map(Into::into),
            failing_since: self.failing.map(|failing| failing.since.into()),
            open_since: self.open_since.map(Into::into),
            ..self.merged.figures()
        }
    }
}
