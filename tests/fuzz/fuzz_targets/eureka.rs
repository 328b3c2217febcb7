//! Any Eureka registration, in JSON or XML, is refused or can be served back unchanged.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    muster_registry::fuzzing::eureka_body(&String::from_utf8_lossy(bytes));
});
