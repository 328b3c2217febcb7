//! The part of a snapshot that one reader asked for and may see.

mod page;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_proto::{
    ServiceName,
    turbine::{self as proto, BreakerState, Counts, Edge, Figures, SourceState, View, ViewRequest},
};
use muster_server_kit::{Caller, Denied, Grant};
use tokio::time::Instant;

use crate::{
    hub::Hub,
    merge::Merged,
    reading::{error_percent, zip_counts},
    snapshot::{Cluster, Command, Snapshot},
    sources::Source,
};

const MAX_INSTANCES_LISTED: u32 = 10_000;

/// A command, with the cluster that it is in.
type Placed<'a> = (&'a Cluster, &'a Command);

#[derive(Debug)]
pub(crate) struct Selection {
    caller: Caller,
    request: ViewRequest,
}

impl Selection {
    pub(crate) fn new(caller: Caller, mut request: ViewRequest) -> Result<Self, Denied> {
        request.service = ServiceName::new(&request.service).into();
        request.cluster = request.cluster.to_lowercase();
        match &*request.service {
            "" => caller.require_any(Grant::Discover)?,
            service => caller.require(Grant::Discover, service)?,
        }
        Ok(Self { caller, request })
    }

    pub(crate) fn view(&self, hub: &Hub, snapshot: &Snapshot) -> View {
        let ViewRequest { service, cluster, .. } = &self.request;
        let mut clusters = snapshot.visible_to(&self.caller);
        clusters.retain(|it| selects(service, &it.service) && selects(cluster, &it.name));
        let commands = clusters
            .iter()
            .flat_map(|&cluster| cluster.commands.iter().map(move |command| (cluster, command)))
            .filter(|(_, command)| selects(&self.request.command, &command.name));
        let edges =
            if self.request.without_edges { Vec::new() } else { self.edges(commands.clone()) };
        let (listed, commands_found) =
            page::of_commands(commands, self.request.command_page.as_ref());
        let (instances, instances_omitted) = self.instances(hub, &clusters);
        View {
            services: clusters.iter().map(|cluster| cluster.summary.clone()).collect(),
            edges,
            commands: self.commands(hub, &listed),
            commands_found,
            instances,
            instances_omitted,
            registry_problem: snapshot.registry_problem.clone(),
            traffic: Vec::new(),
        }
    }

    fn may_see(&self, service: &str) -> bool {
        self.caller.may(Grant::Discover, service)
    }

    fn callee<'a>(&self, command: &'a Command) -> Option<&'a str> {
        command.callee.as_deref().filter(|callee| self.may_see(callee))
    }

    fn commands(&self, hub: &Hub, listed: &[Placed<'_>]) -> Vec<proto::Command> {
        let history = self.request.sparklines.then(|| hub.history.read());
        let describe = |&(cluster, command): &Placed<'_>| proto::Command {
            service: cluster.service.to_string(),
            cluster: cluster.name.to_string(),
            name: command.name.to_string(),
            callee: self.callee(command).unwrap_or_default().to_owned(),
            figures: Some(command.merged.figures()),
            stale: command.stale,
            sparkline: history
                .as_ref()
                .map_or_else(Vec::new, |history| history.sparkline(cluster, &command.name)),
        };
        listed.iter().map(describe).collect()
    }

    fn edges<'a>(&self, commands: impl Iterator<Item = Placed<'a>>) -> Vec<Edge> {
        let mut edges = BTreeMap::<_, (Edge, Counts)>::new();
        for (cluster, command) in commands {
            let Some(callee) = self.callee(command) else { continue };
            let (edge, counts) = edges.entry((&*cluster.service, callee)).or_default();
            *counts = zip_counts(counts, &command.merged.counts, |a, b| a + b);
            edge.rate += command.merged.rate;
            edge.breakers += command.merged.states.total();
            edge.open_breakers += command.merged.open();
        }
        let edges = edges.into_iter().map(|((caller, callee), (edge, counts))| Edge {
            caller: caller.to_owned(),
            callee: callee.to_owned(),
            error_percent: error_percent(&counts),
            ..edge
        });
        edges.collect()
    }

    /// Also returns how many are left out.
    fn instances(&self, hub: &Hub, clusters: &[&Cluster]) -> (Vec<proto::Instance>, u32) {
        let ViewRequest { command, instance_id, instance_limit, .. } = &self.request;
        if *instance_limit == 0 {
            return (Vec::new(), 0);
        }
        let mut found: Vec<(&Cluster, Arc<Source>)> = Vec::new();
        for clusters in clusters.chunk_by(|a, b| a.service == b.service) {
            let sources = hub.sources.lock().of(&clusters[0].service);
            found.extend(sources.into_iter().filter_map(|source| {
                let index = clusters.binary_search_by(|it| it.name.cmp(&source.cluster)).ok()?;
                let wanted = selects(instance_id, &source.id)
                    && (command.is_empty() || source.commands.get(command).is_some());
                wanted.then_some((clusters[index], source))
            }));
        }
        found.sort_by_cached_key(|(_, source)| self.rank(source));
        let size = (*instance_limit).min(MAX_INSTANCES_LISTED);
        let listed = &found[page::range(found.len(), size, self.request.instance_page)];
        let instances =
            listed.iter().map(|(cluster, source)| self.instance(cluster, source)).collect();
        (instances, (found.len() - listed.len()) as u32)
    }

    /// Lowest for what most needs a look.
    fn rank(&self, source: &Source) -> u8 {
        let open = |state| {
            matches!(state, BreakerState::Open | BreakerState::HalfOpen | BreakerState::ForcedOpen)
        };
        let mut readings =
            source.commands.iter().filter(|(name, _)| selects(&self.request.command, name));
        match source.state {
            _ if source.problem().is_some() => 0,
            SourceState::Stale | SourceState::Silent => 1,
            _ if readings.any(|(_, reading)| open(reading.state)) => 2,
            _ if source.skipped.iter().any(|skipped| skipped.unhealthy) => 3,
            _ => 4,
        }
    }

    fn instance(&self, cluster: &Cluster, source: &Source) -> proto::Instance {
        let command = &self.request.command;
        let readings = source.commands.iter().filter(|(name, _)| selects(command, name));
        let readings: Vec<_> = readings.map(|(_, reading)| reading).collect();
        let callee = cluster.command(command).and_then(|command| command.callee.as_deref());
        let skipped = source.skipped.iter().filter(|skipped| {
            (command.is_empty() || callee == Some(&*skipped.service))
                && self.may_see(&skipped.service)
        });
        // In whole seconds, so that a view in which nothing else changed equals the last.
        let silence = |heard: Instant| Duration::from_secs(heard.elapsed().as_secs());
        proto::Instance {
            service: cluster.service.to_string(),
            cluster: cluster.name.to_string(),
            id: source.id.to_string(),
            kind: source.kind.into(),
            state: source.state.into(),
            silent_for: source.heard.and_then(|heard| silence(heard).try_into().ok()),
            problem: source.problem().cloned(),
            figures: (source.is_counted() && !readings.is_empty())
                .then(|| Figures { instances: 1, ..Merged::of(&readings).figures() }),
            skipped: skipped.cloned().collect(),
            served: None,
        }
    }
}

fn selects(wanted: &str, name: &str) -> bool {
    wanted.is_empty() || wanted == name
}
