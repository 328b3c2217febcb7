//! The handle that ties the SDK's parts together.

mod builder;
mod clients;
mod policies;
#[cfg(test)]
mod tests;
mod variables;

use std::{fmt, sync::Arc};

pub use builder::{ConnectError, MusterBuilder};
pub(crate) use variables::Urls;

use muster_net::{Address, Dialer, Servers};

use self::policies::Policies;
use crate::{
    config::Config,
    discovery::{Discovery, RegistryWatcher, Roster},
    events::Events,
    registration::{Profile, Registrar},
    reporter::Reporter,
};

/// An application's connection to its fleet. It is cheap to clone, and what it hands out keeps working after it is
/// dropped.
#[derive(Clone)]
pub struct Muster(Arc<Shared>);

struct Shared {
    name: String,
    config: Config,
    dialer: Dialer,
    registry: Registry,
    events: Events,
    profile: Profile,
    policies: Policies,
    reporter: Reporter,
}

/// Where the application finds services, and is found.
enum Registry {
    Remote { watcher: Arc<RegistryWatcher>, servers: Servers },
    Local { discovery: Arc<dyn Discovery>, registrar: Option<Arc<dyn Registrar>> },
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

    /// The live list of a service's instances. Service names ignore case.
    pub fn discover(&self, service: &str) -> Roster {
        let discovery: &dyn Discovery = match &self.0.registry {
            Registry::Remote { watcher, .. } => &**watcher,
            Registry::Local { discovery, .. } => &**discovery,
        };
        discovery.roster(&service.to_lowercase())
    }

    /// Tells the registry that this application makes no more calls, stops following it, and ends the subscriptions
    /// to events. Call it last.
    ///
    /// A process that just exits looks like one that is cut off, so for some seconds the drains of the services that it
    /// called would wait for it.
    pub async fn close(&self) {
        self.0.reporter.stop();
        self.0.events.close();
        if let Registry::Remote { watcher, .. } = &self.0.registry {
            watcher.close().await;
        }
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    /// Empty if it has none.
    pub(crate) fn zone(&self) -> &str {
        &self.0.profile.zone
    }

    pub(crate) fn policies(&self) -> &Policies {
        &self.0.policies
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.0.reporter
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.0.profile
    }

    pub(crate) fn registrar(&self) -> Option<&dyn Registrar> {
        match &self.0.registry {
            Registry::Remote { servers, .. } => Some(servers),
            Registry::Local { registrar, .. } => registrar.as_deref(),
        }
    }

    pub(crate) fn first_registry(&self) -> Option<Address> {
        let Registry::Remote { servers, .. } = &self.0.registry else { return None };
        servers.links().first().map(|link| link.url().address().clone())
    }
}

impl fmt::Debug for Muster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Muster").field("name", &self.name()).finish_non_exhaustive()
    }
}
