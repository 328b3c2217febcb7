//! The part of a snapshot that one reader asked for and may see.

mod links;
mod page;

use std::{sync::Arc, time::Duration};

use muster_proto::{
    ServiceName,
    turbine::{self as proto, Figures, SourceState, View, ViewRequest},
};
use muster_server_kit::{Caller, Denied, Grant};
use tokio::time::Instant;

use crate::{
    history::Subject,
    hub::Hub,
    merge::Merged,
    reading::Share,
    snapshot::{Cluster, Command, Line, Snapshot},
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
        let selected = snapshot.all_clusters().filter(|it| {
            selects(service, &it.service) && selects(cluster, &it.name) && self.may_see(&it.service)
        });
        let mut clusters: Vec<_> = selected.collect();
        let commands = clusters
            .iter()
            .flat_map(|&cluster| cluster.commands.iter().map(move |command| (cluster, command)))
            .filter(|(_, it)| selects(&self.request.command, &it.name) && self.shows(&it.line));
        let edges = self.edges(snapshot, commands.clone());
        let (listed, commands_found) =
            page::of_commands(commands, self.request.command_page.as_ref());
        clusters.retain(|cluster| cluster.has_instances());
        let (instances, instances_omitted) = self.instances(hub, &clusters);
        View {
            services: clusters.iter().map(|cluster| cluster.summary.clone()).collect(),
            edges,
            commands: self.commands(hub, &listed),
            commands_found,
            instances,
            instances_omitted,
            registry_problem: snapshot.registry_problem.clone(),
            traffic: self.traffic(snapshot),
        }
    }

    fn may_see(&self, service: &str) -> bool {
        self.caller.may(Grant::Discover, service)
    }

    fn shows(&self, line: &Line) -> bool {
        self.request.with_old || !line.is_gone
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
            figures: Some(command.line.figures()),
            stale: command.stale,
            sparkline: history.as_ref().map_or_else(Vec::new, |history| {
                let subject =
                    Subject::Command { cluster: cluster.name.clone(), name: command.name.clone() };
                history.sparkline(&cluster.service, &subject)
            }),
        };
        listed.iter().map(describe).collect()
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
        let mut readings =
            source.commands.iter().filter(|(name, _)| selects(&self.request.command, name));
        match source.state {
            _ if source.problem().is_some() => 0,
            SourceState::Stale | SourceState::Silent => 1,
            _ if readings.any(|(_, reading)| reading.is_open()) => 2,
            _ if source.skipped.iter().any(|skipped| skipped.unhealthy) => 3,
            _ => 4,
        }
    }

    fn instance(&self, cluster: &Cluster, source: &Source) -> proto::Instance {
        let command = &self.request.command;
        // Among all its commands, those whose calls others count too are left out.
        let counts = |name: &str| match command.is_empty() {
            true => cluster.command(name).is_none_or(|it| it.share == Share::All),
            false => command == name,
        };
        let readings = source.commands.iter().filter(|(name, _)| counts(name));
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
            served: source
                .served()
                .filter(|_| source.is_counted())
                .map(|it| Merged::of(&[it]).figures()),
        }
    }
}

fn selects(wanted: &str, name: &str) -> bool {
    wanted.is_empty() || wanted == name
}
