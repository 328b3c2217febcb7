//! Any route file is read or refused, and never panics.
//!
//! `gateway/tests/gateway/routes.yml` is a good seed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use muster_properties::{Charset, Environment, File, Format, Layer};

fuzz_target!(|bytes: &[u8]| {
    for format in [Format::Yaml, Format::Properties] {
        if let Ok(file) = File::parse(bytes, format, Charset::Utf8) {
            let layers = file.documents().rev().map(|keys| Layer::new("routes", keys.clone()));
            _ = muster_gateway::check_routes(&Environment::new(layers));
        }
    }
});
