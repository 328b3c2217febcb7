//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use muster_properties::{Charset, Environment, File, Format, Layer};

use crate::file::{self, Surroundings};

/// Reads a route file in both formats, as a gateway would. It may be refused, but must not panic.
pub fn route_file(bytes: &[u8]) {
    for format in [Format::Yaml, Format::Properties] {
        let Ok(parsed) = File::parse(bytes, format, Charset::Utf8) else { continue };
        let layers = parsed.documents().rev().map(|keys| Layer::new("routes", keys.clone()));
        _ = file::read(&Environment::new(layers).reader(), &Surroundings::default());
    }
}
