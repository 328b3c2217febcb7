//! The one task that turns the sources into snapshots, history and problems.

#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_proto::{ServiceName, turbine::Side};
use muster_server_kit::Journal;
use tokio::time::{Instant, MissedTickBehavior};

use crate::{
    assemble::{Assembly, KnownServices, oldest_kept},
    history::{BySubject, DAY, Subject},
    hub::{Hub, RegistryChanges},
    problems::Problems,
    reading::Share,
    snapshot::{Line, Snapshot},
    step::{STEP, Step},
};

/// With reports twice a second, a change reaches a reader within 750 ms.
const PERIOD: Duration = Duration::from_millis(250);
/// The most commands, links and sides that are remembered once they are gone.
const MAX_GONE: usize = 20_000;

pub(crate) async fn keep_merging(hub: Arc<Hub>, journal: Journal) {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (known, forget_before) = (KnownServices::default(), SystemTime::UNIX_EPOCH);
    let (mut merging, mut problems) = (Merging { hub, known, forget_before }, Problems::default());
    let mut next_step = Instant::now();
    loop {
        ticks.tick().await;
        let now = Instant::now();
        let ends_a_step = now >= next_step;
        let due = if ends_a_step { merging.expire(now) } else { Vec::new() };
        let mut snapshot = merging.merge(due, now).await;
        // After a pause it catches up by a point each tick, so that points stay a step apart.
        if ends_a_step {
            next_step += STEP;
            // Sparklines move, and silences grow, even when no figure changes.
            let snapshot = snapshot.get_or_insert_with(|| merging.hub.snapshot());
            let steps = merging.end_step(snapshot).await;
            merging.hub.history.write().record(steps, SystemTime::now());
        }
        if let Some(snapshot) = snapshot {
            journal.raise("calls", problems.of(&snapshot, now));
            merging.hub.snapshot.send_replace(snapshot);
        }
    }
}

struct Merging {
    hub: Arc<Hub>,
    known: KnownServices,
    forget_before: SystemTime,
}

impl Merging {
    /// Returns the services that time alone may have changed.
    fn expire(&mut self, now: Instant) -> Vec<ServiceName> {
        self.hub.sources.lock().expire_records(now);
        self.hub.expire_wanted_attempts(now);
        let snapshot = self.hub.snapshot();
        let gone_since = |line: &Line| line.old_since.filter(|_| line.is_gone);
        let gone = snapshot.services.values().flat_map(|it| it.lines()).filter_map(gone_since);
        self.forget_before = oldest_kept(gone, MAX_GONE, SystemTime::now() - DAY);
        let is_due = |line: &Line| {
            line.failing.is_some() || gone_since(line).is_some_and(|it| it < self.forget_before)
        };
        let due = snapshot.services.iter().filter(|(_, service)| service.lines().any(is_due));
        due.map(|(name, _)| name.clone()).collect()
    }

    /// The next snapshot, if anything has changed.
    async fn merge(
        &mut self,
        mut changed: Vec<ServiceName>,
        now: Instant,
    ) -> Option<Arc<Snapshot>> {
        let RegistryChanges { services, hosts, registry_problem } =
            self.hub.take_registry_changes();
        let earlier = self.hub.snapshot();
        changed.extend(self.hub.sources.lock().advance(now));
        hosts.into_iter().for_each(|(instance, hosts)| self.known.place(instance, hosts));
        if self.known.learn(services, &earlier) {
            changed.extend(earlier.services.keys().cloned());
        }
        if changed.is_empty() && registry_problem.is_none() {
            return None;
        }
        changed.sort_unstable();
        changed.dedup();
        let mut snapshot = Snapshot::clone(&earlier);
        for name in changed {
            let sources = self.hub.sources.lock().of(&name);
            let earlier = snapshot.services.remove(&name).unwrap_or_default();
            let service = Assembly {
                service: &name,
                known: &self.known,
                history: &self.hub.history.read(),
                now: SystemTime::now(),
                forget_before: self.forget_before,
            }
            .run(&sources, &earlier);
            if !service.clusters.is_empty() || service.lines().next().is_some() {
                snapshot.services.insert(name, Arc::new(service));
            }
            drop(sources);
            tokio::task::coop::consume_budget().await;
        }
        snapshot.registry_problem = registry_problem.unwrap_or(snapshot.registry_problem);
        Some(Arc::new(snapshot))
    }

    /// A step for each line of `snapshot`, and for the calls that each service is sent.
    async fn end_step(&self, snapshot: &Snapshot) -> BySubject<Step> {
        let mut all = BySubject::<Step>::new();
        for (name, service) in &snapshot.services {
            let share = |cluster: &str, name: &str| {
                service.cluster(cluster)?.command(name).map(|command| command.share)
            };
            let (mut commands, served) = self.hub.sources.lock().end_step(name, share);
            let own = all.entry(name.clone()).or_default();
            own.extend(service.served.as_ref().map(|_| (Subject::Side(Side::Served), served)));
            own.extend(service.made.as_ref().map(|_| (Subject::Side(Side::Made), Step::default())));
            own.extend(service.links.keys().map(|it| (Subject::Link(it.clone()), Step::default())));
            for cluster in &service.clusters {
                for command in &cluster.commands {
                    let key = (cluster.name.clone(), command.name.clone());
                    let step = commands.remove(&key).unwrap_or_default();
                    let sums = command.callee.clone().map(Subject::Link).into_iter();
                    for sum in sums.chain([Subject::Side(Side::Made)]) {
                        own.entry(sum).and_modify(|sum| sum.add(&step, command.share));
                    }
                    own.insert(Subject::Command { cluster: key.0, name: key.1 }, step);
                }
            }
            for callee in service.links.keys() {
                let link = all[name][&Subject::Link(callee.clone())].clone();
                let called = all.entry(callee.clone()).or_default();
                called.entry(Subject::Side(Side::Called)).or_default().add(&link, Share::All);
            }
            tokio::task::coop::consume_budget().await;
        }
        all
    }
}
