//! The handle that ties the SDK's parts together.
//!
//! The parts do not know of it. Its methods that start them are all here, so that imports run one way.

mod builder;
mod clients;
mod config;
mod policies;
mod registration;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use builder::{ConnectError, MusterBuilder};
use muster_net::{Address, Dialer};
use tokio::sync::watch;

use self::{policies::Policies, registration::Description};
use crate::{
    boilerplate::partial_debug,
    config::Config,
    discovery::{Mixed, Roster},
    events::Events,
    metrics::CallMetrics,
    reporter::Reporter,
};

/// An application's connection to its fleet. It is cheap to clone, and what it hands out keeps working after it is
/// dropped.
#[derive(Clone)]
pub struct Muster(Arc<Parts>);

struct Parts {
    name: String,
    config: Config,
    /// Tells the config server the instance's id, once it has one.
    config_instance: watch::Sender<String>,
    dialer: Dialer,
    discovery: Arc<Mixed>,
    discovery_is_off: bool,
    /// The instance advertises the local address that routes there.
    registry_address: Option<Address>,
    events: Events,
    description: Description,
    policies: Policies,
    call_metrics: CallMetrics,
    reporter: Reporter,
}

impl Muster {
    /// Starts to describe the application called `name`: the service that it registers as, and the application whose
    /// configuration it reads.
    pub fn builder(name: impl Into<String>) -> MusterBuilder {
        MusterBuilder::new(name.into())
    }

    /// The application's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The application's configuration.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Publishes and subscribes to events.
    pub fn events(&self) -> Events {
        self.0.events.clone()
    }

    /// The metrics of this application's clients. `server` serves them, so this is for a server of your own.
    pub fn call_metrics(&self) -> CallMetrics {
        self.0.call_metrics.clone()
    }

    /// The live list of a service's instances, from where `muster.client.NAME.discovery` says just now. Service names
    /// ignore case.
    pub fn discover(&self, service: &str) -> Roster {
        self.0.discovery.roster(service)
    }

    /// Tells the registry that this application makes no more calls, stops following it, and ends the subscriptions
    /// to events. Call it last.
    ///
    /// A process that just exits looks like one that is cut off, so for some seconds the drains of the services that it
    /// called would wait for it.
    pub async fn close(&self) {
        self.0.reporter.stop();
        self.0.events.close();
        self.0.discovery.close().await;
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    /// Empty if it has none.
    pub(crate) fn zone(&self) -> &str {
        &self.0.description.zone
    }

    pub(crate) fn policies(&self) -> &Policies {
        &self.0.policies
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.0.reporter
    }
}

partial_debug!(Muster, name = self.0.name);
