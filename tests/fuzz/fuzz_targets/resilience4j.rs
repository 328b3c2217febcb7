//! Any Prometheus pages, with form feeds between them, merge to possible figures.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let pages: Vec<_> = bytes.split(|byte| *byte == b'\x0c').collect();
    muster_turbine::fuzzing::resilience4j_pages(&pages);
});
