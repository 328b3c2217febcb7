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

mod instance;
mod member;
mod roster;

pub use instance::{Instance, Status};
pub use member::{Member, Pick};
pub use roster::{Problem, Roster, View};
