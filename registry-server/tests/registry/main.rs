//! Tests of a running registry, a module for each topic.

mod access;
mod bad_input;
mod cluster;
mod dns;
mod drains;
mod durability;
mod edge;
mod eureka;
mod events;
mod leases;
mod problems;
mod prometheus;
mod shares;
mod support;
mod vouching;
