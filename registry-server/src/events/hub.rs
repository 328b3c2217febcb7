//! This node's subscribers. Handing over an event only queues a reference to it, so no subscriber can delay another.

use std::{
    collections::{BTreeSet, HashMap},
    pin::Pin,
    sync::Arc,
};

use http::StatusCode;
use muster_proto::events::{
    Forwarded, Gap, HEARTBEAT_INTERVAL, Heartbeat, Mailbox, Target, delivery::Delivery,
};
use muster_server_kit::HttpError;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::time::{Instant, Sleep, sleep};

use super::subscriber::Filter;
use crate::model::Quota;

#[derive(Debug, Default)]
pub(super) struct Hub {
    table: Mutex<Table>,
    capacity: usize,
    subscribers: Gauge,
    pub(super) published: Counter,
    handed: Counter,
    dropped: Counter,
}

/// Every application subscribes to something, so subscribers are indexed by type and an event visits only its own.
#[derive(Debug, Default)]
struct Table {
    subscribers: HashMap<u64, Subscriber>,
    by_type: HashMap<String, BTreeSet<u64>>,
    /// Those that have a type with `*`. They are not in `by_type`.
    by_pattern: BTreeSet<u64>,
    quota: Quota,
    next_id: u64,
}

#[derive(Debug)]
struct Subscriber {
    filter: Filter,
    mailbox: Arc<Mailbox>,
    since: Instant,
}

impl Hub {
    pub(super) fn new(capacity: usize, registry: &mut Registry) -> Self {
        let hub = Self { capacity, ..Self::default() };
        let registry = registry.sub_registry_with_prefix("muster_registry");
        registry.register("event_subscribers", "Open event streams", hub.subscribers.clone());
        for (name, help, counter) in [
            ("events_published", "Events published through this node", &hub.published),
            ("events_handed", "Events handed to this node's subscribers", &hub.handed),
            ("events_dropped", "Events that a slow subscriber missed", &hub.dropped),
        ] {
            registry.register(name, help, counter.clone());
        }
        hub
    }

    pub(super) fn subscribe(self: &Arc<Self>, filter: Filter) -> Result<Feed, HttpError> {
        let mut table = self.table.lock();
        if !table.quota.take(filter.client(), self.capacity) {
            let fault = format!(
                "this node has {} subscribers; raise `capacity.subscribers`",
                self.capacity
            );
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, fault));
        }
        let (id, mailbox) = (table.next_id, Arc::<Mailbox>::default());
        table.next_id += 1;
        table.insert(id, Subscriber { filter, mailbox: mailbox.clone(), since: Instant::now() });
        self.subscribers.inc();
        Ok(Feed { hub: self.clone(), id, mailbox, heartbeat: Box::pin(sleep(HEARTBEAT_INTERVAL)) })
    }

    /// Returns how many subscribers took the event, not counting observers.
    pub(super) fn deliver(&self, event: &Forwarded) -> u32 {
        let mut handed = 0;
        // The lock is held throughout, so that all of a node's subscribers see one order.
        for subscriber in self.table.lock().wanting(&event.r#type) {
            if !subscriber.filter.admits(event) {
                continue;
            }
            if subscriber.mailbox.push(&event.event) {
                handed += u32::from(!subscriber.filter.is_observer);
            } else {
                self.dropped.inc();
            }
        }
        self.handed.inc_by(handed.into());
        handed
    }

    pub(super) fn is_wanted(&self, event_type: &str) -> bool {
        self.table.lock().wanting(event_type).next().is_some()
    }

    /// Sends a gap to each subscriber that had subscribed by `lost_at` and whose filter passes `concerns`.
    pub(super) fn send_gap(&self, reason: &str, lost_at: Instant, concerns: fn(&Filter) -> bool) {
        for subscriber in self.table.lock().subscribers.values() {
            if subscriber.since <= lost_at && concerns(&subscriber.filter) {
                subscriber.mailbox.push_gap(Gap { missed: 0, reason: reason.to_owned() });
            }
        }
    }

    /// The services of those that subscribe as `target`.
    pub(super) fn find(&self, target: &Target) -> Vec<String> {
        let table = self.table.lock();
        let services =
            table.subscribers.values().filter_map(|it| it.filter.service_if_target(target));
        services.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }
}

impl Table {
    fn wanting(&self, event_type: &str) -> impl Iterator<Item = &Subscriber> {
        let exact = self.by_type.get(event_type).into_iter().flatten();
        let by_pattern = self.by_pattern.iter().map(|id| &self.subscribers[id]);
        exact
            .map(|id| &self.subscribers[id])
            .chain(by_pattern.filter(move |it| it.filter.wants_type(event_type)))
    }

    fn insert(&mut self, id: u64, subscriber: Subscriber) {
        let types = &subscriber.filter.types;
        if types.iter().any(|wanted| wanted.ends_with('*')) {
            self.by_pattern.insert(id);
        } else {
            for wanted in types {
                self.by_type.entry(wanted.clone()).or_default().insert(id);
            }
        }
        self.subscribers.insert(id, subscriber);
    }

    fn remove(&mut self, id: u64) -> Subscriber {
        let subscriber = self.subscribers.remove(&id).expect("only its feed removes a subscriber");
        self.by_pattern.remove(&id);
        for wanted in &subscriber.filter.types {
            if self.by_type.get_mut(wanted).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_type.remove(wanted);
            }
        }
        subscriber
    }
}

/// One subscriber's end of the hub. Dropping it unsubscribes.
#[derive(Debug)]
pub(super) struct Feed {
    hub: Arc<Hub>,
    id: u64,
    mailbox: Arc<Mailbox>,
    heartbeat: Pin<Box<Sleep>>,
}

impl Feed {
    /// An event, a gap or a heartbeat. Cancel-safe.
    pub(super) async fn next(&mut self) -> Delivery {
        tokio::select! {
            biased;
            Some(next) = self.mailbox.recv() => next.map_or_else(Delivery::Gap, Delivery::Event),
            () = &mut self.heartbeat => {
                self.heartbeat.as_mut().reset(Instant::now() + HEARTBEAT_INTERVAL);
                Delivery::Heartbeat(Heartbeat {})
            }
        }
    }

    pub(super) fn replace_filter(&self, filter: Filter) {
        let mut table = self.hub.table.lock();
        let subscriber = Subscriber { filter, ..table.remove(self.id) };
        table.insert(self.id, subscriber);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut table = self.hub.table.lock();
        let client = table.remove(self.id).filter.client();
        table.quota.give_back(client);
        self.hub.subscribers.dec();
    }
}
