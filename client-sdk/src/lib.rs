//! Discovery, configuration, load balancing and resilience for Rust services.

pub mod breaker;
pub mod bulkhead;
pub mod config;
pub mod context;
pub mod discovery;
mod muster;
pub mod net;
mod policies;
pub mod rate_limit;
pub mod registration;
pub mod retry;
#[cfg(feature = "server")]
pub mod server;
pub mod telemetry;

pub use muster::{ConnectError, Muster, MusterBuilder};
pub use muster_macros::{breaker, retry};
pub use policies::PolicyError;
#[cfg(feature = "server")]
pub use server::shutdown_signal;
