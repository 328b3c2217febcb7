//! The Eureka API, as its clients see it.

mod api;
mod bad_input;
mod client;
mod deltas;
mod grants;
mod grpc_bridge;
mod paused;
mod peers;
mod reported_faults;
mod spring_files;
