//! Discovery, configuration, load balancing and resilience for Rust services.

pub mod balance;
pub mod breaker;
pub mod bulkhead;
mod cache;
pub mod call;
mod cause;
pub mod config;
pub mod context;
pub mod discovery;
pub mod events;
pub mod grpc;
pub mod http;
pub mod locks;
mod muster;
pub mod net;
mod policies;
pub mod rate_limit;
pub mod registration;
mod reporter;
pub mod retry;
#[cfg(feature = "server")]
pub mod server;
pub mod tcp;
pub mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use call::CallError;
pub use muster::{ConnectError, Muster, MusterBuilder};
/// Turns a trait that describes HTTP requests into a typed, balanced client.
#[doc = include_str!("http/declarative.md")]
pub use muster_macros::http_client;
pub use muster_macros::{breaker, lock, retry};
pub use policies::PolicyError;
#[cfg(feature = "server")]
pub use server::shutdown_signal;
