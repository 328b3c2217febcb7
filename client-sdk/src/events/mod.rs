//! Events across the fleet, carried by the registry: there is no broker to run.
//!
//! Delivery is at most once, and in order for a publisher that awaits each [`publish`](Events::publish). Nothing is
//! stored, so a subscriber that may have missed something gets a [`Gap`] in its place.
//!
//! ```no_run
//! use muster_sdk::{Muster, events::{Event, To}};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Placed {
//!     id: u64,
//! }
//!
//! impl Event for Placed {
//!     const TYPE: &'static str = "shop.order.placed";
//! }
//!
//! # async fn run(muster: Muster) -> anyhow::Result<()> {
//! let mut placed = muster.events().subscribe::<Placed>();
//! muster.events().publish(To::Everyone, &Placed { id: 7 }).await?;
//! while let Some(next) = placed.recv().await {
//!     match next {
//!         Ok(event) => println!("order {} from {}", event.data.id, event.source),
//!         Err(gap) => eprintln!("{gap}"),
//!     }
//! }
//! # Ok(()) }
//! ```

mod built_in;
mod error;
mod event;
mod inbox;
mod remote;
mod subscription;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use muster_proto::{
    ServiceName,
    events::{self as proto, Envelope},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::inbox::Slot;
pub use self::{
    built_in::{ClusterChanged, ConfigChanged, InstanceChanged, Refresh},
    error::{Gap, PublishError},
    event::{CloudEvent, Event},
    subscription::Subscription,
};
pub(crate) use self::{
    inbox::{Inbox, Presence},
    remote::RemoteBus,
};
use crate::{boilerplate::partial_debug, config::Config, context::Context, task, telemetry::Span};

/// Whom an event is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum To {
    /// Every subscriber in the fleet.
    Everyone,
    /// Every instance of this service. Service names ignore case.
    Service(String),
    /// One instance.
    Instance {
        /// Its service.
        service: String,
        /// Its id in the registry.
        id: String,
    },
}

impl To {
    /// Every instance of a service.
    pub fn service(name: impl Into<String>) -> Self {
        Self::Service(name.into())
    }

    /// One instance of a service.
    pub fn instance(service: impl Into<String>, id: impl Into<String>) -> Self {
        Self::Instance { service: service.into(), id: id.into() }
    }

    /// Refuses an empty name, which on the wire would mean "all".
    fn into_target(self) -> Result<proto::Target, PublishError> {
        let named = |what, name: String| {
            if name.is_empty() {
                return Err(PublishError::Invalid(format!("the target's {what} is empty")));
            }
            Ok(name)
        };
        let (service, instance) = match self {
            Self::Everyone => Default::default(),
            Self::Service(service) => (named("service", service)?, String::new()),
            Self::Instance { service, id } => (named("service", service)?, named("id", id)?),
        };
        Ok(proto::Target { service: ServiceName::new(&service).into(), instance })
    }
}

/// What became of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The event's id.
    pub id: String,
    /// How many applications and tails it was handed to.
    pub subscribers: u32,
    /// The registry nodes that did not confirm it. Their subscribers are not counted, and get a [`Gap`].
    pub unreached_nodes: Vec<String>,
}

/// Carries events: the registry, or a test's memory.
pub(crate) trait Bus: Send + Sync + 'static {
    fn publish(
        &self,
        event: Envelope,
        target: proto::Target,
    ) -> BoxFuture<'_, Result<proto::Receipt, PublishError>>;

    /// Feeds `inbox`, for as long as the result is polled.
    fn feed(&self, inbox: Arc<Inbox>) -> BoxFuture<'static, ()>;
}

/// An application's way to publish and subscribe. It is cheap to clone, and all clones share one stream.
#[derive(Clone)]
pub struct Events(Arc<Inner>);

struct Inner {
    /// Absent when discovery is switched off.
    bus: Option<Arc<dyn Bus>>,
    inbox: Arc<Inbox>,
    /// Stops the background tasks.
    closed: DropGuard,
}

impl Events {
    pub(crate) fn start(service: &str, bus: Option<Arc<dyn Bus>>, config: &Config) -> Self {
        let (inbox, closed) = (Arc::new(Inbox::new(service)), CancellationToken::new());
        if let Some(bus) = &bus {
            let feed = bus.feed(inbox.clone());
            task::spawn("receives events", closed.clone().run_until_cancelled_owned(feed));
            if config.has_sources() {
                let refresh = refresh_on_request(inbox.open_passive(Refresh::TYPE), config.clone());
                task::spawn("handles refreshes", closed.clone().run_until_cancelled_owned(refresh));
            }
        } else {
            inbox.confirm(u64::MAX);
        }
        Self(Arc::new(Inner { bus, inbox, closed: closed.drop_guard() }))
    }

    /// Publishes `data` as an event of its type. See [`send`](Self::send).
    pub async fn publish<T: Event + Serialize>(
        &self,
        to: To,
        data: &T,
    ) -> Result<Receipt, PublishError> {
        self.send(to, CloudEvent::new(T::TYPE, data)).await
    }

    /// Publishes any event, in the current trace. An empty `source` becomes `/service/instance`.
    ///
    /// It returns once every registry node has handed the event on. It is never sent twice, so after
    /// [`PublishError::Unavailable`], or if the future is dropped, it may or may not have been delivered.
    pub async fn send<T: Serialize>(
        &self,
        to: To,
        mut event: CloudEvent<T>,
    ) -> Result<Receipt, PublishError> {
        let context = Context::current();
        let mut span = Span::producer(&context, || format!("publish {}", event.event_type));
        event.continue_from(&span);
        if event.source.is_empty() {
            event.source = self.0.inbox.source();
        }
        let (envelope, target) = (Envelope::of(&event)?, to.into_target()?);
        let Some(bus) = &self.0.bus else {
            return Err(PublishError::Unavailable("discovery is switched off".into()));
        };
        let publishing = async {
            // So that an application that has just subscribed gets its own event.
            self.0.inbox.settled().await;
            bus.publish(envelope, target).await
        };
        let outcome = match context.deadline() {
            Some(deadline) => tokio::time::timeout_at(deadline, publishing)
                .await
                .unwrap_or_else(|_| Err(PublishError::Unavailable("the deadline passed".into()))),
            None => publishing.await,
        };
        let proto::Receipt { id, subscribers, unreached_nodes } =
            outcome.inspect_err(|error| span.fail(error))?;
        Ok(Receipt { id, subscribers, unreached_nodes })
    }

    /// The events of one type that are for everyone, for this service, or for an instance that it registers.
    ///
    /// Registering waits until earlier subscriptions are in force, so one made at start-up misses nothing that is sent
    /// to the listed instance. At other times, [`ready`](Self::ready) tells when.
    pub fn subscribe<T: Event + DeserializeOwned>(&self) -> Subscription<T> {
        Subscription::new(self.0.inbox.open(T::TYPE), self.clone())
    }

    /// Like [`subscribe`](Self::subscribe), with the data as free-form JSON. A type that ends in `*` stands for all
    /// that start with the rest.
    pub fn subscribe_json(&self, event_type: &str) -> Subscription<serde_json::Value> {
        Subscription::new(self.0.inbox.open(event_type), self.clone())
    }

    /// Waits until the subscriptions made so far are in force, or until every registry node has been tried. In the
    /// second case they get a [`Gap`] once one answers.
    pub async fn ready(&self) {
        self.0.inbox.settled().await;
    }

    /// Also receives what is sent to this instance, until the result is dropped.
    pub(crate) fn listen_as(&self, instance: &str) -> Presence {
        Presence::new(self.clone(), instance)
    }

    pub(crate) fn close(&self) {
        self.0.closed.token().cancel();
        self.0.inbox.close();
    }
}

partial_debug!(Events, service = self.0.inbox.service);

async fn refresh_on_request(requests: Slot, config: Config) {
    while let Some(request) = requests.mailbox.recv().await {
        // A gap is ignored: the whole fleet would read at once, and watches keep its values current anyway.
        if request.is_ok() {
            match config.refresh().await {
                Ok(keys) => tracing::info!(?keys, "refreshed the configuration on request"),
                Err(error) => tracing::warn!(%error, "cannot refresh the configuration"),
            }
        }
    }
}
