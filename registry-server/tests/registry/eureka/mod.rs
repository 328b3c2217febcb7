//! The Eureka API, as its clients see it.

mod aliases;
mod api;
mod bad_input;
mod client;
mod deltas;
mod grants;
mod grpc_bridge;
mod paused;
mod peers;
mod refreshes;
mod reported_faults;
mod restricted;
mod spring_files;
