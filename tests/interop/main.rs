//! Tests against third-party programs, a module for each topic. Run them with `tests/interop/run`.

mod discovery_clients;
mod feign_drain;
mod tracing;
