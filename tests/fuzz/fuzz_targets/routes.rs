//! Any route file is read or refused, and never panics.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| muster_gateway::fuzzing::route_file(bytes));
