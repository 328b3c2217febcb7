//! End-to-end tests of real Muster processes, a module for each topic.

mod harness;
mod sdk_config;
mod spring_config;
