//! Discovery, configuration, load balancing and resilience for Rust services.

pub mod discovery;
pub mod net;
