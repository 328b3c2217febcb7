//! Checking, decoding and encoding paths. Backends differ in how they read escapes and dot segments, and none of those
//! readings may get a request past a route that guards it.

use std::borrow::Cow;

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::refusal::Refusal;

/// What is encoded in a query's name or value.
pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(crate) const SEGMENT: &AsciiSet = &COMPONENT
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
const WRITTEN: &AsciiSet = &SEGMENT.remove(b'/').remove(b'%').remove(b';').remove(b'?');

/// What some backends take for a separator, and the separator that they take it for.
const SEPARATORS: [(&str, &str); 4] = [("%2F", "/"), ("%5C", "/"), ("\\", "/"), ("%3B", ";")];
/// Each reading costs a search of the routes, and their number doubles with each segment that has an escaped slash.
const MAX_READINGS: usize = 32;

/// The path with one slash at its start and none doubled, so that routes and filters see what a backend would. `/;x/`
/// counts as doubled, since a backend that drops the parameters then merges the slashes.
///
/// It is refused if an escape is broken, or if any backend could read a part of it as `.` or `..`.
pub(crate) fn clean(path: &str) -> Result<Cow<'_, str>, Refusal> {
    let suspect = |pair: &[u8]| matches!(pair, [b'/' | b'\\', b'.' | b'/' | b';'] | [_, b'%']);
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
    if path.starts_with('/') && !path.contains("//") && !path.contains("/;") {
        return Ok(path.into());
    }
    let mut merged = String::from("/");
    let is_nameless = |segment: &str| segment.starts_with(['/', ';']) && segment.ends_with('/');
    merged.extend(path.split_inclusive('/').filter(|segment| !is_nameless(segment)));
    Ok(merged.into())
}

/// The decoded segments of a clean path, without their `;` parameters. A slash at the end leaves an empty one.
pub(crate) fn segments(path: &str) -> Vec<Cow<'_, str>> {
    // An array of one is the quicker pattern for so short a text.
    let raw = path.split(['/']).skip(1);
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return raw.map(Cow::Borrowed).collect();
    }
    raw.map(|segment| percent_decode_str(without_parameters(segment)).decode_utf8_lossy()).collect()
}

fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or_default()
}

/// The other clean paths that a backend could take a clean path for, by reading escapes as separators.
///
/// Each segment is read by itself, since a filter may drop or move some segments before a backend sees the rest.
pub(crate) fn other_readings(path: &str) -> Result<Vec<String>, Refusal> {
    if !path.bytes().any(|byte| matches!(byte, b'%' | b'\\')) || !has_separators(path) {
        return Ok(Vec::new());
    }
    let mut readings = vec![String::new()];
    for segment in path.split('/').skip(1) {
        let ways = readings_of_segment(segment);
        let before = readings.len();
        if before * ways.len() > MAX_READINGS {
            return Err(Refusal::BAD_REQUEST);
        }
        for _ in 1..ways.len() {
            readings.extend_from_within(..before);
        }
        for (place, reading) in readings.iter_mut().enumerate() {
            reading.extend(["/", &ways[place / before]]);
        }
    }
    readings[1..].iter().map(|reading| clean(reading).map(Cow::into_owned)).collect()
}

fn has_separators(text: &str) -> bool {
    let is_at = |place: usize| {
        let mut escapes = SEPARATORS.iter().map(|(escape, _)| escape.as_bytes());
        let rest = &text.as_bytes()[place..];
        escapes.any(|it| rest.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it)))
    };
    text.match_indices(['%', '\\']).any(|(place, _)| is_at(place))
}

/// The segment as it is, and then with each choice of [`SEPARATORS`] replaced.
fn readings_of_segment(segment: &str) -> IndexSet<String> {
    let mut ways = IndexSet::from([segment.to_owned()]);
    if has_separators(segment) {
        // Backends differ in whether they drop parameters before decoding or after.
        ways.insert(without_parameters(segment).to_owned());
        for (escape, separator) in SEPARATORS {
            let lower_case = escape.to_ascii_lowercase();
            let split =
                |way: &String| way.replace(escape, separator).replace(&lower_case, separator);
            ways.extend(ways.iter().map(split).collect::<Vec<_>>());
        }
    }
    ways
}

/// Encodes what a path in a file cannot be sent with, such as a space. Its escapes stay.
pub(crate) fn encode_written(text: &str) -> String {
    utf8_percent_encode(text, WRITTEN).to_string()
}

/// The path that has these decoded segments.
pub(crate) fn encode_segments(segments: &[impl AsRef<str>]) -> String {
    let encoded = segments.iter().map(|segment| utf8_percent_encode(segment.as_ref(), SEGMENT));
    encoded.flat_map(|pieces| ["/"].into_iter().chain(pieces)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// An escaped letter means the same to a backend, and makes `clean` skip its fast path.
        #[test]
        fn a_clean_path_has_no_dot_segment_however_it_is_written(path in r"/(a|/|\\|\.|;|%2e|%2F|%5c|%){0,8}") {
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
