//! The `muster` command, run as a user runs it.

mod access;
mod breakers;
mod completions;
mod config;
mod events;
mod migrate;
mod register;
mod registry;
mod run;
mod status;
mod support;
mod up;
