//! Discovery, configuration, load balancing and resilience for Rust services.
//!
//! ```no_run
//! use muster_sdk::Muster;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let muster = Muster::builder("orders").connect().await?;
//! // Balanced over the instances that the registry lists, with a breaker, a deadline and retries.
//! let stock = muster.http("stock").client();
//! let count: u32 = stock.get("/count").send().await?.json().await?;
//! muster.close().await;
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Call a service by name | [`grpc`], [`http`], [`http_client`], [`tcp`]; what they share is in [`call`] and [`balance`] |
//! | Serve, register and drain | `server`, or [`registration`] for a server of your own |
//! | Follow configuration | [`config`] |
//! | Guard any other work | [`mod@breaker`], [`bulkhead`], [`mod@retry`], [`rate_limit`], [`context::Timeout`] |
//! | Trace, log and measure | [`telemetry`], [`context`], [`metrics`] |
//! | Tell or exclude other instances | [`events`], [`locks`] |
//! | Test with no servers | `testing`, with the cargo feature of that name |
//!
//! The SDK installs nothing global, and each handle is cheap to clone. An error's message includes its cause, and each
//! error that a request can meet converts into a [`tonic::Status`] and an axum response.

pub mod balance;
mod boilerplate;
pub mod breaker;
pub mod bulkhead;
mod cache;
pub mod call;
pub mod config;
pub mod context;
pub mod discovery;
pub mod events;
pub mod grpc;
pub mod http;
mod layered;
pub mod meter;
pub mod metrics;
mod muster;
pub mod net;
mod policies;
mod polling;
pub mod rate_limit;
pub mod registration;
mod reporter;
pub mod retry;
mod route;
#[cfg(feature = "server")]
pub mod server;
mod status;
pub mod tcp;
pub mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use call::CallError;
pub use muster::{ConnectError, Muster, MusterBuilder};
#[doc(inline)]
pub use muster_locks as locks;
/// Turns a trait that describes HTTP requests into a typed, balanced client.
#[doc = include_str!("http/declarative.md")]
pub use muster_macros::http_client;
pub use muster_macros::{breaker, lock, retry};
pub use muster_net::task;
pub use policies::PolicyError;
#[cfg(feature = "server")]
pub use server::shutdown_signal;
