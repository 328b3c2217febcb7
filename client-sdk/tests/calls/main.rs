//! Outbound calls, through the whole stack: on in-memory pipes with a paused clock, and on real sockets.

mod blame;
mod configuration;
mod connections;
mod cost;
mod declarative;
mod delivery;
mod guards;
mod layers;
mod outage;
mod requests;
mod retries;
mod tcp;
mod timeouts;
mod world;
