//! Tells Spring applications to reload, when their values change or an operator asks.
//!
//! They hold no stream, so the server follows on their behalf what they have read over HTTP (`readers`, `detect`), and
//! finds their instances in the registry. The `fleet` knows which of those are behind and whose turn it is, and `call`
//! refreshes one.

mod call;
mod detect;
mod fingerprints;
mod fleet;
mod instance;
mod readers;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_net::{Servers, cause::WithCauses};
use muster_proto::{
    ServiceName,
    config::{RefreshState, SpringInstance},
};
use muster_server_kit::{
    OwnSettings, Server,
    instance::{FleetEvent, FleetWatch},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

pub(crate) use self::readers::Readers;
use self::{
    call::RefreshClient,
    detect::Detector,
    fleet::{Fleet, Turn},
    instance::{Outcome, Progress, RefreshError},
    readers::Reads,
};
use crate::{
    catalog::Catalog,
    metrics::Metrics,
    settings::{ConfigSettings, Settings},
};

/// How often turns are handed out.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Refresher {
    fleet: Mutex<Fleet>,
    /// Present when changes are followed. Otherwise instances are refreshed only on request.
    pub(crate) readers: Option<Arc<Readers>>,
    client: RefreshClient,
    /// The registry is watched only once there is a need.
    needed: Notify,
    /// The services that are to be refreshed as soon as it is.
    held: Mutex<HashSet<ServiceName>>,
    metrics: Metrics,
}

impl Refresher {
    /// Adds its tasks to the server. There is none without a registry.
    pub(crate) fn start(
        server: &mut Server,
        settings: &Settings,
        catalog: &Arc<Catalog>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let own = &settings.own.refresh;
        let nodes = settings.server.registry.iter();
        let nodes = nodes.map(|node| node.clone().or_credentials(server.credentials()));
        let Some(registry) = Servers::new(nodes, server.dialer()) else {
            anyhow::ensure!(
                !own.enabled,
                "instances are found in the registry, so give --registry"
            );
            return Ok(None);
        };
        let watch = FleetWatch::new(&registry, ConfigSettings::NAME);
        let client = RefreshClient::new(registry, server.dialer().clone(), own.clone())?;
        let detector = own.enabled.then(|| server.data_dir().map(Detector::restore)).transpose();
        let detector = detector.context("cannot keep what applications have read")?;
        let saved = detector.as_ref().map(Detector::saved_fleet).unwrap_or_default();
        let refresher = Arc::new(Self {
            fleet: Mutex::new(Fleet::new(saved, own.at_once, Instant::now())),
            readers: detector.as_ref().map(|detector| Arc::clone(&detector.readers)),
            client,
            needed: Notify::new(),
            held: Mutex::default(),
            metrics: catalog.metrics.clone(),
        });

        let this = Arc::clone(&refresher);
        server.spawn(async move {
            this.needed.notified().await;
            tokio::join!(watch.run(|event| this.follow(event)), this.deliver());
        });
        if let Some(detector) = detector {
            refresher.needed.notify_one();
            let running = Arc::new((Arc::clone(&refresher), tokio::sync::Mutex::new(detector)));
            let (stopped, catalog) = (running.clone(), catalog.clone());
            server.spawn(async move {
                running.1.lock().await.run(&running.0, &catalog).await;
            });
            server.on_stop(async move { stopped.1.lock().await.save(&stopped.0).await });
        }
        Ok(Some(refresher))
    }

    /// The instances of the `visible` services, and why they may not be as the registry lists them.
    pub(crate) fn status(
        &self,
        visible: impl Fn(&str) -> bool,
    ) -> (Vec<SpringInstance>, Option<String>) {
        let fleet = self.fleet.lock();
        let mut instances = fleet.report(|service, _| visible(service));
        for instance in &mut instances {
            // A server that follows no changes cannot say that none has come.
            if self.readers.is_none() && instance.state() == RefreshState::Current {
                instance.set_state(RefreshState::Unknown);
            }
        }
        (
            instances,
            fleet.registry.clone().and_then(Result::err).map(|cause| cause.message().into()),
        )
    }

    /// Refreshes one instance, one service or all, and reports on each instance once none is pending or `deadline` has
    /// come. Fails if the registry cannot be followed.
    pub(crate) async fn refresh(
        &self,
        service: Option<&str>,
        id: Option<&str>,
        deadline: impl Future<Output = ()>,
    ) -> Result<Vec<SpringInstance>, tonic::Status> {
        self.needed.notify_one();
        while self.fleet.lock().registry.clone().transpose()?.is_none() {
            sleep(TICK).await;
        }
        let queued = self.queue(service, |progress| id.is_none_or(|id| id == progress.id));
        let queued: HashSet<_> =
            queued.iter().map(|(name, address)| (&**name, &**address)).collect();
        let report = || self.fleet.lock().report(|name, at| queued.contains(&(name, at)));
        let settling = async {
            while report().iter().any(|instance| instance.state() == RefreshState::Pending) {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            () = settling => {}
            () = deadline => {}
        }
        Ok(report())
    }

    /// Has an application's instances refreshed because its hold has changed, unless all changes are followed anyway.
    pub(crate) fn follow_hold(&self, application: &str) {
        if self.readers.is_none() {
            self.held.lock().insert(ServiceName::new(application));
            self.needed.notify_one();
        }
    }

    fn queue(
        &self,
        service: Option<&str>,
        chosen: impl Fn(&Progress) -> bool,
    ) -> Vec<(String, String)> {
        self.fleet.lock().queue(service, chosen, Instant::now())
    }

    fn reads(&self, service: &str) -> Reads {
        self.readers.as_ref().map(|readers| readers.of(service)).unwrap_or_default()
    }

    fn follow(&self, event: FleetEvent) {
        let mut fleet = self.fleet.lock();
        match event {
            FleetEvent::Changed { service, listed, removed } => {
                let reads = || self.reads(&service);
                fleet.update(&service, (&listed, &removed), reads, Instant::now());
            }
            FleetEvent::CaughtUp => fleet.registry = Some(Ok(())),
            FleetEvent::Lost(reason) => fleet.registry = Some(Err(reason)),
        }
    }

    /// Never returns.
    async fn deliver(&self) {
        let (mut ticks, mut calls) = (interval(TICK), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    if self.fleet.lock().is_current() {
                        self.held.lock().drain().for_each(|it| drop(self.queue(Some(&it), |_| true)));
                    }
                    let turns = self.fleet.lock().advance(Instant::now());
                    calls.extend(turns.into_iter().map(|turn| self.take(turn)));
                    self.metrics.failed_instances.set(self.fleet.lock().failed() as i64);
                }
                Some(()) = calls.next() => {}
            }
        }
    }

    async fn take(&self, turn: Turn) {
        let outcome = self.client.refresh(&turn).await;
        let (service, id, reads) =
            (&turn.service, &turn.registration.id, self.reads(&turn.service));
        match &outcome {
            Outcome::Refreshed => {
                self.metrics.refreshes.inc();
                tracing::info!(service, id, "refreshed an instance");
            }
            Outcome::Postponed => {}
            Outcome::Failed(RefreshError::NoEndpoint { .. }) if !reads.any => {}
            Outcome::Failed(error) => {
                let failure = WithCauses(error).to_string();
                self.metrics.refresh_failures.inc();
                tracing::warn!(service, id, failure, "cannot refresh an instance");
            }
        }
        self.fleet.lock().end_turn(&turn, outcome, &reads, Instant::now());
    }
}
