//! What a snapshot says is wrong, as problems for the registry's list.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use muster_proto::{
    ServiceName,
    journal::{Problem, Severity},
};
use tokio::time::Instant;

use crate::{
    reading::Share,
    snapshot::{Cluster, Command, Failing, Line, Service, Snapshot},
};

/// A balancer ejects an instance for a second at first, and for longer each time. One ejection is no problem.
const EJECTED_FOR: Duration = Duration::from_secs(3);
/// Between ejections an instance is tried again, which may take its callers a while.
const EJECTION_REMEMBERED: Duration = Duration::from_secs(10);
/// The two ends of a link report at different moments. Failures that no link explains wait this long for one that does.
const LINK_AWAITED: Duration = Duration::from_secs(1);

/// Finds the problems of successive snapshots.
#[derive(Debug, Default)]
pub(crate) struct Problems {
    /// By the instance's service and id.
    ejections: BTreeMap<(ServiceName, String), Ejection>,
    /// Since when each service has had failures that no link explains.
    unexplained_since: BTreeMap<ServiceName, Instant>,
}

#[derive(Debug)]
struct Ejection {
    first_seen: Instant,
    last_seen: Instant,
    reason: String,
}

impl Problems {
    pub(crate) fn of(&mut self, snapshot: &Snapshot, now: Instant) -> Vec<Problem> {
        let (mut problems, mut on_a_link) = (Vec::new(), HashSet::new());
        let callees = |service: &str| {
            snapshot.services.get(service).into_iter().flat_map(|service| service.links.keys())
        };
        for (caller, service) in &snapshot.services {
            for (callee, line) in &service.links {
                let Some(Failing { percent, .. }) = line.failing else { continue };
                on_a_link.extend([caller, callee]);
                let cause =
                    format!("About {percent} % of the calls from {caller} to {callee} fail");
                let problem = critical("link_failing", format!("{caller}/{callee}"), cause, line);
                let related = [caller].into_iter().chain(callees(callee));
                problems
                    .push(problem.in_service(callee).with("caller", caller).related_to(related));
            }
        }
        let earlier = std::mem::take(&mut self.unexplained_since);
        for (name, service) in &snapshot.services {
            // Where a link fails, other failures at either end are most likely the same ones.
            let unexplained = (!on_a_link.contains(name)).then(|| unexplained(name, service));
            let unexplained = unexplained.filter(|found| !found.is_empty()).filter(|_| {
                let since = earlier.get(name).copied().unwrap_or(now);
                self.unexplained_since.insert(name.clone(), since);
                now - since >= LINK_AWAITED
            });
            let open = commands(service).filter_map(|(cluster, it)| open_breaker(cluster, it));
            let own = unexplained.into_iter().flatten().chain(open);
            problems.extend(own.map(|it| it.in_service(name).related_to(service.links.keys())));
        }
        problems.extend(self.ejected(snapshot, now));
        problems
    }

    fn ejected(&mut self, snapshot: &Snapshot, now: Instant) -> impl Iterator<Item = Problem> {
        for service in snapshot.services.values() {
            // If the calls fail in spite of it, more is wrong than one instance.
            let helps = |callee| service.links.get(callee).is_none_or(|it| it.failing.is_none());
            for (instance, reason) in service.ejected.iter().filter(|((it, _), _)| helps(it)) {
                let first = || Ejection { first_seen: now, last_seen: now, reason: reason.clone() };
                self.ejections.entry(instance.clone()).or_insert_with(first).last_seen = now;
            }
        }
        self.ejections.retain(|_, it| now - it.last_seen < EJECTION_REMEMBERED);
        let lasting =
            self.ejections.iter().filter(|(_, it)| it.last_seen - it.first_seen >= EJECTED_FOR);
        lasting.map(|((service, id), Ejection { reason, .. })| {
            let cause = format!("Callers avoid the instance {id} of {service}: {reason}");
            let subject = format!("{service}/{id}");
            let problem = Problem::new(Severity::Warning, "instance_ejected", subject, cause);
            problem.in_service(service).at_instance(id)
        })
    }
}

fn commands(service: &Service) -> impl Iterator<Item = (&Cluster, &Command)> {
    service.clusters.iter().flat_map(|cluster| cluster.present().map(move |it| (cluster, it)))
}

/// Names a command within the fleet.
fn subject(Cluster { service, name: cluster, .. }: &Cluster, command: &Command) -> String {
    match **cluster == **service {
        true => format!("{service}/{}", command.name),
        false => format!("{service}/{cluster}/{}", command.name),
    }
}

fn critical(kind: &str, subject: String, mut cause: String, line: &Line) -> Problem {
    if line.open_since.is_some() {
        cause += ", or are refused by an open breaker";
    }
    Problem::new(Severity::Critical, kind, subject, cause)
}

/// A service's failing calls that are on no link: those that it makes to no known service, or else those that it serves.
fn unexplained(name: &ServiceName, service: &Service) -> Vec<Problem> {
    let loose = commands(service).filter(|(_, it)| it.callee.is_none() && it.share == Share::All);
    let made = loose.filter_map(|(cluster, command)| {
        let (Command { name: through, line, .. }, subject) = (command, subject(cluster, command));
        let percent = line.failing?.percent;
        let cause =
            format!("About {percent} % of the calls that {name} makes through {through:?} fail");
        Some(critical("calls_failing", subject, cause, line).with("command", through))
    });
    let mut problems: Vec<_> = made.collect();
    if let Some(line) = service.served.as_ref().filter(|_| problems.is_empty())
        && let Some(Failing { percent, .. }) = line.failing
    {
        let cause = format!("About {percent} % of the calls that {name} serves fail");
        problems.push(critical("service_failing", name.to_string(), cause, line));
    }
    problems
}

fn open_breaker(cluster: &Cluster, command: &Command) -> Option<Problem> {
    let Command { name, line: Line { merged, open_since, .. }, .. } = command;
    (*open_since)?;
    let (service, open, all) = (&cluster.service, merged.open(), merged.states.total());
    let state = if merged.states.forced_open == open { "forced open" } else { "open" };
    let cause =
        format!("The breaker {name:?} is {state} on {open} of {all} instances of {service}");
    let problem = Problem::new(Severity::Warning, "breaker_open", subject(cluster, command), cause);
    Some(problem.with("command", name))
}
