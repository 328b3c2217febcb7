//! Outbound calls, through the whole stack: on in-memory pipes with a paused clock, and on real sockets.

mod blame;
mod configuration;
mod connections;
mod cost;
mod declarative;
mod delivery;
mod descriptor;
mod frozen;
mod guards;
mod hedging;
mod layers;
mod methods;
mod metrics;
mod outage;
mod requests;
#[cfg(feature = "reqwest")]
mod reqwest;
mod retries;
mod tcp;
mod timeouts;
mod world;
