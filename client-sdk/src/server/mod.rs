//! Serving gRPC and HTTP on one port, from registration to drain.

mod health;
mod metrics;
mod routes;
mod signals;

pub use health::Health;
pub use metrics::{RequestMetrics, metrics_routes};
pub use routes::{Dispatch, GrpcService, Routes};
pub use signals::{Hurry, shutdown_signal};
