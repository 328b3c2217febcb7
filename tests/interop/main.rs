//! Tests against third-party programs, a module for each topic. Run them with `tests/interop/run`.

mod discovery_clients;
mod eureka_differential;
mod eureka_migration;
mod feign_drain;
mod locks;
mod tracing;
