//! End-to-end tests of real Muster processes, a module for each topic.

mod config_events;
mod config_refresh;
mod discovery;
mod drain;
mod gateway;
mod harness;
mod instance_cache;
mod paced_worker;
mod rollouts;
mod sdk_config;
mod shares;
mod spring_config;
mod spring_files;
mod tasks;
mod traces;
