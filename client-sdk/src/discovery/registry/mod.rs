//! Discovery through Muster's registry, which is the default.
//!
//! It feeds every roster from one [`Watch`], and stops following the services that are gone and that nobody asks for.

mod attachment;
mod cache;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use muster_net::Servers;
use muster_proto::registry as proto;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use tonic::Code;

use self::cache::RosterCache;
use super::{
    Discovery, Instance, Problem, Registration, Roster, Subscriptions, Update, Watch, WatchEvent,
};
use crate::task;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How long a service with no instances is followed after its last use, so that a client that is made for each call
/// does not subscribe each time.
const LINGER: Duration = Duration::from_secs(10);

/// Discovery through the registry.
pub(crate) struct RegistryWatcher {
    servers: Servers,
    followed: Arc<Followed>,
    running: Arc<DropGuard>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// Held by each roster that is handed out. It keeps the service followed, even after the `Muster` handle is gone.
#[derive(Debug)]
struct InUse {
    _running: Arc<DropGuard>,
}

struct Followed {
    services: Mutex<HashMap<String, Service>>,
    /// Changed only while `services` is locked, so that the two agree.
    subscriptions: Subscriptions,
    cache: Option<RosterCache>,
}

struct Service {
    roster: Roster,
    in_use: Weak<InUse>,
    last_needed: Instant,
    /// Changes that come before the snapshot were meant for an earlier subscription.
    has_snapshot: bool,
    /// The registry last said that this watcher follows too many services.
    over_limit: bool,
    recording: Option<AbortOnDropHandle<()>>,
}

impl RegistryWatcher {
    pub(crate) fn spawn(
        servers: Servers,
        identity: proto::Watcher,
        cache_dir: Option<PathBuf>,
    ) -> Self {
        let cache = cache_dir.map(|folder| RosterCache { folder, servers: servers.clone() });
        let mut watch = Watch::or_eureka(servers.clone(), identity);
        let subscriptions = watch.subscriptions().clone();
        let followed = Arc::new(Followed { services: Mutex::default(), subscriptions, cache });
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let (fed, signal, on_exit) = (followed.clone(), stop.clone(), stopped.clone().drop_guard());
        task::spawn("follows the registry", async move {
            signal.run_until_cancelled(fed.feed(&mut watch)).await;
            watch.close().await;
            drop(on_exit);
        });
        Self { servers, followed, running: Arc::new(stop.clone().drop_guard()), stop, stopped }
    }
}

impl Discovery for RegistryWatcher {
    fn roster(&self, name: &str) -> Roster {
        let mut services = self.followed.services.lock();
        let service = services.entry(name.to_owned()).or_insert_with(|| {
            let problem = if self.stop.is_cancelled() {
                Problem::DiscoveryOff
            } else {
                self.followed.subscriptions.add(name);
                Problem::Pending
            };
            Service {
                roster: Roster::unknown(problem),
                in_use: Weak::new(),
                last_needed: Instant::now(),
                has_snapshot: false,
                over_limit: false,
                recording: None,
            }
        });
        let in_use = service.in_use.upgrade();
        let in_use = in_use.unwrap_or_else(|| Arc::new(InUse { _running: self.running.clone() }));
        (service.in_use, service.last_needed) = (Arc::downgrade(&in_use), Instant::now());
        service.roster.used(in_use)
    }

    fn register(&self, registration: Registration) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(attachment::run(self.servers.clone(), registration)))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.stop.cancel();
        Box::pin(self.stopped.cancelled())
    }
}

impl Followed {
    async fn feed(&self, watch: &mut Watch) {
        let mut applying = FuturesUnordered::new();
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // An application that calls nobody runs no timer.
        let mut has_begun = false;
        loop {
            let event = tokio::select! {
                Some(event) = watch.next() => event,
                Some(()) = applying.next() => continue,
                _ = sweeps.tick(), if has_begun => {
                    self.sweep();
                    continue;
                }
            };
            has_begun = true;
            match event {
                WatchEvent::Update(update, acknowledgement) => {
                    applying.extend(self.apply(update).map(async |applied| {
                        applied.await;
                        acknowledgement.send();
                    }));
                }
                WatchEvent::Refused(refusal) => self.refused(refusal),
                WatchEvent::Lost(problem) => self.lost(problem).await,
                WatchEvent::Connected | WatchEvent::CaughtUp | WatchEvent::Failed(_) => {}
            }
        }
    }

    /// The future completes when the update may be acknowledged.
    fn apply(&self, update: proto::ServiceUpdate) -> Option<impl Future<Output = ()> + use<>> {
        let mut services = self.services.lock();
        let service =
            services.get_mut(&update.service).filter(|it| it.has_snapshot || update.snapshot)?;
        (service.has_snapshot, service.over_limit) = (true, false);
        let roster = service.roster.clone();
        if let (Some(cache), None) = (&self.cache, &service.recording) {
            let record = cache.clone().record(update.service.clone(), roster.clone());
            let record = task::spawn("caches a service's instances", record);
            service.recording = Some(AbortOnDropHandle::new(record));
        }
        drop(services);
        Some(roster.apply(update.into()))
    }

    fn refused(&self, proto::Refusal { service: name, reason, code }: proto::Refusal) {
        let mut services = self.services.lock();
        let Some(service) = services.get_mut(&name) else { return };
        if Code::from(code) == Code::ResourceExhausted && !service.over_limit {
            service.over_limit = true;
            self.release(&mut services, |service| service.in_use.strong_count() == 0);
            if services.contains_key(&name) {
                self.subscriptions.add(&name);
            }
            return;
        }
        tracing::warn!(service = name, reason, "the registry refuses to list a service");
        if !service.roster.view().is_empty() {
            // No more removals will arrive, so an instance stays only while it answers.
            drop(service.roster.apply(Update { snapshot: true, ..Update::default() }));
        }
        service.roster.report(Problem::Refused(reason));
    }

    async fn lost(&self, problem: Problem) {
        let cache = self.cache.as_ref().filter(|_| matches!(problem, Problem::Unreachable(_)));
        let rosters: Vec<_> = self
            .services
            .lock()
            .iter()
            .map(|(name, it)| (name.clone(), it.roster.clone()))
            .collect();
        for (name, roster) in rosters {
            if let Some(cache) = cache {
                cache.restore(&name, &roster).await;
            }
            roster.report(problem.clone());
        }
    }

    /// A service that has instances stays followed though nobody holds its roster, since the application may ask for
    /// it again while the registry is away.
    fn sweep(&self) {
        let (mut services, now) = (self.services.lock(), Instant::now());
        self.release(&mut services, |service| {
            if service.in_use.strong_count() > 0 || !service.roster.view().is_empty() {
                service.last_needed = now;
            }
            now - service.last_needed >= LINGER
        });
        let waiting = services.iter().filter(|(_, service)| service.over_limit);
        waiting.for_each(|(name, _)| self.subscriptions.add(name));
    }

    fn release(
        &self,
        services: &mut HashMap<String, Service>,
        mut unwanted: impl FnMut(&mut Service) -> bool,
    ) {
        for (name, _) in services.extract_if(|_, service| unwanted(service)) {
            self.subscriptions.remove(&name);
        }
    }
}

impl From<proto::ServiceUpdate> for Update {
    fn from(update: proto::ServiceUpdate) -> Self {
        let ids = |lapsed| {
            update
                .removals
                .iter()
                .filter(move |gone| gone.lapsed == lapsed)
                .map(|gone| gone.id.clone())
        };
        Self {
            snapshot: update.snapshot,
            cancelled: ids(false).collect(),
            lapsed: ids(true).collect(),
            listed: update.listings.into_iter().filter_map(Instance::from_listing).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_net::{Address, Dialer, MemoryNetwork};

    #[tokio::test(start_paused = true)]
    async fn a_service_is_followed_while_it_is_held_or_has_instances() {
        let dialer = Dialer::in_memory(MemoryNetwork::default());
        let servers = Servers::new(["http://registry:1".parse().unwrap()], &dialer).unwrap();
        let watcher = RegistryWatcher::spawn(servers, proto::Watcher::default(), None);
        let _held = watcher.roster("held");
        watcher.roster("listed").replace([Address::new("127.0.0.1", 1, false)]);
        drop(watcher.roster("gone"));
        tokio::time::sleep(LINGER + 2 * SWEEP_INTERVAL).await;
        let mut names: Vec<_> = watcher.followed.services.lock().keys().cloned().collect();
        names.sort();
        assert_eq!(names, ["held", "listed"]);
    }
}
