//! What the registry and the aggregator say of an application's instances, during one rollout.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use muster_net::{Address, Dialer, Link, Liveness, ServerUrl};
use muster_proto::{
    ServiceName,
    registry::{Instance, Listing, ServiceUpdate, Status},
    rollout::Rollout,
    turbine::{GetTotalsRequest, InstanceTotals, turbine_client::TurbineClient},
};
use muster_sdk::discovery::WatchEvent;
use muster_server_kit::{OwnSettings, instance::watch_node};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Controller;
use crate::{
    rollout::{Health, hash},
    settings::ConfigSettings,
};

const AGGREGATORS: &str = "muster-turbine";
const TOTALS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TOTALS_BYTES: usize = 64 << 20;
/// How an instance went counts for this long, so that one that is back at once is not taken to have crashed.
const REMEMBERED: Duration = Duration::from_secs(3);

pub(super) struct Observer<'a> {
    controller: &'a Controller,
    rollout: &'a Rollout,
    /// The application's names. It may have several, and be registered under any.
    services: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The services that the present watch has told of, or been refused.
    heard: Vec<String>,
    /// By service, and then by hash.
    listed: HashMap<String, HashMap<u64, Health>>,
    gone: HashMap<u64, (Health, Instant)>,
    /// By id.
    aggregators: BTreeMap<String, Link>,
    /// How many times asking one has failed, which moves on to the next.
    failures: usize,
}

impl<'a> Observer<'a> {
    pub(super) fn new(controller: &'a Controller, rollout: &'a Rollout) -> Self {
        let names = rollout.selector.iter().flat_map(|selector| selector.application.split(','));
        let services = names.map(|name| ServiceName::new(name.trim()).to_string()).collect();
        Self { controller, rollout, services, state: Mutex::default() }
    }

    /// Never returns.
    pub(super) async fn follow_registry(&self) {
        let mut rotation = self.controller.registry.rotation();
        loop {
            let link = rotation.next().await;
            let Err(failure) = self.follow_node(&link, || rotation.reached()).await;
            tracing::debug!(reason = failure.message(), "cannot follow a rollout's instances");
            self.controller.registry.abandon(&link);
            self.state.lock().heard.clear();
        }
    }

    async fn follow_node(
        &self,
        link: &Link,
        reached: impl FnOnce(),
    ) -> Result<Infallible, tonic::Status> {
        let names = Vec::from_iter(self.services.iter().map(String::as_str).chain([AGGREGATORS]));
        let mut events =
            watch_node(link.clone(), ConfigSettings::NAME, &names, Liveness::OPEN_TIMEOUT).await?;
        reached();
        while let Some(event) = events.try_next().await? {
            let service = match event {
                WatchEvent::Update(update, _) => self.take(update, link),
                WatchEvent::Refused(refusal) => refusal.service,
                _ => continue,
            };
            let heard = &mut self.state.lock().heard;
            if !heard.contains(&service) {
                heard.push(service);
            }
        }
        Err(tonic::Status::unavailable("the registry ended the watch"))
    }

    /// Returns the update's service.
    fn take(&self, update: ServiceUpdate, node: &Link) -> String {
        let ServiceUpdate { service, snapshot, listings, removals, .. } = update;
        let State { listed, gone, aggregators, .. } = &mut *self.state.lock();
        let instances = listings.iter().filter_map(|it| Some((it.instance.as_ref()?, it)));
        if service == AGGREGATORS {
            aggregators.retain(|id, _| !snapshot && removals.iter().all(|it| it.id != *id));
            for (instance, listing) in instances {
                match aggregator(instance, listing, node.url(), &self.controller.dialer) {
                    Some(link) => aggregators.insert(instance.id.clone(), link),
                    None => aggregators.remove(&instance.id),
                };
            }
            return service;
        }
        let listed = listed.entry(service.clone()).or_default();
        listed.retain(|_, _| !snapshot);
        for removal in removals {
            let hash = hash(self.rollout, &removal.id);
            listed.remove(&hash);
            gone.insert(
                hash,
                (if removal.lapsed { Health::Lapsed } else { Health::Out }, Instant::now()),
            );
        }
        for (instance, listing) in instances {
            let health = match (instance.status(), listing.reported_status()) {
                (Status::Up, _) => Health::Up,
                (Status::Down, Status::Down) => Health::Down,
                _ => Health::Out,
            };
            listed.insert(hash(self.rollout, &instance.id), health);
        }
        service
    }

    /// `None` while the registry is not being heard.
    pub(super) fn health(&self, rollout: &Rollout, now: Instant) -> Option<HashMap<u64, Health>> {
        let State { heard, listed, gone, .. } = &mut *self.state.lock();
        let mut health: HashMap<_, _> =
            listed.values().flatten().map(|(id, it)| (*id, *it)).collect();
        gone.retain(|hash, (_, at)| {
            let is_recent = now.duration_since(*at) < REMEMBERED;
            let is_missed =
                !health.contains_key(hash) && rollout.canaries.iter().any(|it| it.hash == *hash);
            is_recent || is_missed
        });
        health.extend(gone.iter().map(|(hash, (how, _))| (*hash, *how)));
        self.services.iter().all(|service| heard.contains(service)).then_some(health)
    }

    /// `None` if no aggregator answers.
    pub(super) async fn totals(&self) -> Option<Vec<InstanceTotals>> {
        let link = {
            let (state, mut shared) = (self.state.lock(), self.controller.aggregator.lock());
            let index = state.failures.checked_rem(state.aggregators.len())?;
            let link = state.aggregators.values().nth(index)?;
            shared.take_if(|shared| shared.url() != link.url());
            shared.get_or_insert_with(|| link.fresh()).clone()
        };
        let mut client = TurbineClient::new(link).max_decoding_message_size(MAX_TOTALS_BYTES);
        let mut totals = None::<Vec<_>>;
        for service in self.services.iter().cloned() {
            if let Ok(Ok(answer)) =
                timeout(TOTALS_TIMEOUT, client.get_totals(GetTotalsRequest { service })).await
            {
                totals.get_or_insert_default().extend(answer.into_inner().instances);
            }
        }
        if totals.is_none() {
            self.state.lock().failures += 1;
            *self.controller.aggregator.lock() = None;
        }
        totals
    }
}

fn aggregator(
    instance: &Instance,
    listing: &Listing,
    node: &ServerUrl,
    dialer: &Dialer,
) -> Option<Link> {
    let is_secure = instance.secure_port != 0;
    let port = if is_secure { instance.secure_port } else { instance.port };
    let url = ServerUrl::from(Address::new(&instance.host, port.try_into().ok()?, is_secure));
    let url = url.listed_by(node, listing.vouched, node.credentials());
    (instance.status() == Status::Up).then(|| Link::new(url, dialer.clone()))
}
