//! Any Hystrix stream reads the same however it is cut, and merges to possible figures.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Each chunk's first byte also gives its length, so a plain stream is a seed and every mutation moves the cuts.
    let (mut chunks, mut rest) = (Vec::new(), bytes);
    while let Some(first) = rest.first() {
        let chunk;
        (chunk, rest) = rest.split_at(rest.len().min(1 + usize::from(first % 32).pow(2)));
        chunks.push(chunk);
    }
    muster_turbine::fuzzing::hystrix_stream(&chunks);
});
