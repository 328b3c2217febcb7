//! Tests against third-party programs, a module for each topic. Run them with `tests/interop/run`.

mod clocks;
mod cloudevents;
mod config_parity;
mod config_refresh;
mod config_stores;
mod dashboard;
mod deploy;
mod discovery_clients;
mod eureka_differential;
mod eureka_migration;
mod feign_drain;
mod gateway_access;
mod gateway_differential;
mod git_transports;
mod key_stores;
mod locks;
mod main_job;
mod micrometer;
mod muster_run;
mod on_call;
mod other_languages;
mod rate_limits;
mod spring_stack;
mod starter;
mod tracing;
mod turbine;
