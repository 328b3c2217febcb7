//! Finding the instances of a service, and following them as they come and go.
//!
//! Most applications never use this directly: `muster.grpc("stock")` and `muster.http("stock")` do. They ask Muster's
//! registry or a real Eureka, or else Kubernetes or DNS where `muster.client.NAME.discovery` says so.
//!
//! ```no_run
//! # async fn example(muster: muster_sdk::Muster) {
//! let stock = muster.discover("stock");
//! let mut view = stock.settled().await;
//! loop {
//!     for instance in view.instances() {
//!         println!("{} is {:?} at {}", instance.id, instance.status, instance.address);
//!     }
//!     view = stock.newer_than(view.version()).await;
//! }
//! # }
//! ```

#[cfg(feature = "dns")]
mod dns;
mod eureka;
#[cfg(any(feature = "dns", feature = "kubernetes"))]
mod feeds;
mod instance;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod member;
mod mixed;
mod names;
mod registration;
mod registry;
mod roster;
mod target;
mod watch;

use futures_util::future::BoxFuture;
pub use instance::{Instance, Status};
pub use member::{Member, Pick};
pub use registration::{Registration, RegistrationState};
pub use roster::{Problem, Roster, View};
pub use watch::{Acknowledgement, Subscriptions, Watch, WatchEvent};
pub(crate) use {
    mixed::Mixed, names::resolving, registration::Desired, registry::RegistryWatcher,
    roster::Update, target::Target,
};

/// A way to find services and to be found by them. Muster's registry is the default, and
/// [`MusterBuilder::discovery`](crate::MusterBuilder::discovery) takes any other. A closure that returns a [`Roster`]
/// is one too.
pub trait Discovery: Send + Sync + 'static {
    /// The live list of a service's instances. `service` is in lower case. It is asked for each new client, so return
    /// a clone of the same roster each time.
    ///
    /// It must not block. Return a [`Roster::pending`], and feed it from a task with [`Roster::replace`].
    fn roster(&self, service: &str) -> Roster;

    /// A task that keeps an instance listed as `registration` describes it, and removes it when that has ended.
    ///
    /// The default, `None`, suits a source such as DNS, in which an application cannot list itself.
    fn register(&self, registration: Registration) -> Option<BoxFuture<'static, ()>> {
        drop(registration);
        None
    }

    /// Stops following services. [`Muster::close`](crate::Muster::close) waits for it.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

impl<F: Fn(&str) -> Roster + Send + Sync + 'static> Discovery for F {
    fn roster(&self, service: &str) -> Roster {
        self(service)
    }
}
