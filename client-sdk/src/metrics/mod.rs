//! Metrics for each gRPC method and HTTP route, on both sides of a call, named by OpenTelemetry's conventions.
//!
//! `Muster::server` serves them to Prometheus. With a server of your own, register the clients' metrics yourself:
//!
//! ```
//! # fn example(muster: muster_sdk::Muster) {
//! let mut registry = prometheus_client::registry::Registry::default();
//! registry.register_collector(Box::new(muster.call_metrics()));
//! # }
//! ```

mod client;
mod ending;
mod recorder;
#[cfg(feature = "server")]
mod server;

pub use self::client::CallMetrics;
#[cfg(feature = "server")]
pub(crate) use self::server::ServedMetrics;
pub(crate) use self::{
    client::ServiceMetrics,
    ending::Ending,
    recorder::{Recorder, Resend},
};
