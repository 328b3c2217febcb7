//! Paths as they are on the wire.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Refusal;
use crate::table::Variable;

/// What is encoded in a query's name or value.
pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SEGMENT: &AsciiSet = &COMPONENT
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b'=')
    .remove(b':')
    .remove(b'@');
const SEGMENTS: &AsciiSet = &SEGMENT.remove(b'/');
const WRITTEN: &AsciiSet = &SEGMENTS.remove(b'%').remove(b';').remove(b'?');

/// The path with one slash at its start and none doubled, so that routes see what a backend would.
///
/// It is refused if an escape is broken, or if any backend could read a part of it as `.` or `..`.
pub(crate) fn clean(path: &str) -> Result<Cow<'_, str>, Refusal> {
    let suspect = |pair: &[u8]| matches!(pair, [b'/' | b'\\', b'.' | b'/'] | [_, b'%']);
    if path.starts_with('/') && !path.as_bytes().windows(2).any(suspect) {
        return Ok(path.into());
    }
    let is_escape = |rest: &str| {
        rest.as_bytes().get(..2).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    let decoded: Cow<'_, [u8]> = percent_decode_str(path).into();
    let has_dots = decoded.split(|byte| matches!(byte, b'/' | b'\\')).any(|segment| {
        matches!(segment, [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..])
    });
    if has_dots || !path.split('%').skip(1).all(is_escape) {
        return Err(Refusal::BAD_REQUEST);
    }
    if path.starts_with('/') && !path.contains("//") {
        return Ok(path.into());
    }
    let mut merged = String::from("/");
    merged.extend(path.split_inclusive('/').filter(|segment| *segment != "/"));
    Ok(merged.into())
}

/// The decoded segments of a clean path, without their `;` parameters. A slash at the end leaves an empty one.
pub(crate) fn segments(path: &str) -> Vec<Cow<'_, str>> {
    // An array of one is the quicker pattern for so short a text.
    let mut raw = path.split(['/']).skip(1).peekable();
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return raw.map(Cow::Borrowed).collect();
    }
    let mut segments = Vec::new();
    while let Some(segment) = raw.next() {
        let name = segment.split(';').next().unwrap_or_default();
        // A backend that drops the parameters of `/;x/` merges the slashes too.
        if !name.is_empty() || raw.peek().is_none() {
            segments.push(percent_decode_str(name).decode_utf8_lossy());
        }
    }
    segments
}

/// Encodes what a path in a file cannot be sent with, such as a space. Its escapes stay.
pub(crate) fn encode_written(text: &str) -> String {
    utf8_percent_encode(text, WRITTEN).to_string()
}

pub(crate) fn encode_variable(variable: &Variable) -> Cow<'_, str> {
    utf8_percent_encode(&variable.text, if variable.is_path { SEGMENTS } else { SEGMENT }).into()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// An escaped letter means the same to a backend, and takes a path off the short cuts.
        #[test]
        fn no_way_of_writing_a_path_leaves_its_route(path in r"/(a|/|\\|\.|;|%2e|%2F|%5c|%){0,8}") {
            let escaped = format!("/%61{path}");
            let (plain, escaped) = (format!("/a{path}"), clean(&escaped).ok());
            let plain = clean(&plain).ok();
            prop_assert_eq!(plain.as_deref().map(segments), escaped.as_deref().map(segments));
            if let Some(plain) = plain {
                prop_assert_eq!(clean(&plain).ok(), Some(plain.clone()));
                let decoded = percent_decode_str(&plain).decode_utf8_lossy();
                let mut names = decoded.split(['/', '\\']).flat_map(|part| part.split(';').next());
                prop_assert!(!names.any(|name| matches!(name, "." | "..")));
            }
        }
    }
}
