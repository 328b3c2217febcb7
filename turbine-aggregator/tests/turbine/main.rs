//! The aggregator, with a real registry, real SDK applications and stand-ins for Java ones.

mod access;
mod bad_input;
mod paging;
mod reading;
mod reported_faults;
mod sdk;
mod serving;
mod shares;
mod spring_file;
mod support;
mod traffic;
