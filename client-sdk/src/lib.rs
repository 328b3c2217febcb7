//! Discovery, configuration, load balancing and resilience for Rust services.
