//! Finding the instances of a service, and following them as they come and go.
//!
//! Most applications never use this directly: `muster.grpc("stock")` and `muster.http("stock")` do.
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

mod cache;
mod instance;
mod member;
mod roster;
mod watch;
mod watcher;

pub use instance::{Instance, Status};
pub use member::{Member, Pick};
pub use roster::{Problem, Roster, View};
pub use watch::{Acknowledgement, Subscriptions, Watch, WatchEvent};
pub(crate) use {roster::Update, watcher::RegistryWatcher};

/// Where rosters come from. The registry is the default; implement this to find services some other way, and feed each
/// roster with [`Roster::replace`].
pub trait Discovery: Send + Sync + 'static {
    /// The live list of a service's instances. `service` is in lower case.
    fn roster(&self, service: &str) -> Roster;
}

impl<F: Fn(&str) -> Roster + Send + Sync + 'static> Discovery for F {
    fn roster(&self, service: &str) -> Roster {
        self(service)
    }
}
