//! Serving gRPC and HTTP on one port, from registration to drain.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use muster_sdk::{Muster, shutdown_signal};
//!
//! # async fn ping_database() -> std::io::Result<()> { Ok(()) }
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let muster = Muster::builder("orders").connect().await?;
//! muster
//!     .server(tokio::net::TcpListener::bind("0.0.0.0:8081").await?)
//!     .http(Router::new().route("/hello", get(async || "Hello")))
//!     .health_check("database", ping_database)
//!     .run(shutdown_signal())
//!     .await?;
//! muster.close().await;
//! # Ok(()) }
//! ```

mod builder;
mod checks;
mod draining;
mod endpoints;
mod error;
mod handler;
mod health;
mod measure;
mod metrics;
mod routes;
mod settings;
mod signals;

#[cfg(feature = "testing")]
pub(crate) use builder::Port;
pub use builder::{ServeError, Server};
pub use draining::draining;
pub use error::HandlerError;
pub use routes::{AllRoutes, GrpcService};
pub use signals::{ForcedStop, shutdown_signal};

use self::parts::{Dispatch, Health, RequestMetrics, Routes, metrics_routes};

/// What [`Server`] is made of, for a program that builds a server of its own, as Muster's servers do.
pub mod parts {
    pub use super::{
        health::Health,
        metrics::{RequestMetrics, metrics_routes},
        routes::{Dispatch, Routes},
    };
}
