//! Discovery, configuration, load balancing and resilience for Rust services.

pub mod config;
pub mod discovery;
mod muster;
pub mod net;
pub mod registration;
#[cfg(feature = "server")]
pub mod server;

pub use muster::{ConnectError, Muster, MusterBuilder};
#[cfg(feature = "server")]
pub use server::shutdown_signal;
