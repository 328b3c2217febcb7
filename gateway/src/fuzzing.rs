//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use muster_properties::{Charset, Environment, File, Format, Layer};
use percent_encoding::percent_decode_str;

use crate::{
    file::{self, Surroundings},
    path,
    pattern::Pattern,
    regex::{Budget, Regex, Replacement},
};

/// Reads a route file in both formats, as a gateway would. It may be refused, but must not panic.
pub fn route_file(bytes: &[u8]) {
    for format in [Format::Yaml, Format::Properties] {
        let Ok(parsed) = File::parse(bytes, format, Charset::Utf8) else { continue };
        let layers = parsed.documents().rev().map(|keys| Layer::new("routes", keys.clone()));
        _ = file::read(&Environment::new(layers).reader(), &Surroundings::default());
    }
}

/// Whether a Java expression matches all of `text`, unless it is refused or takes too long. Panics if the text does not
/// match its own quotation, or if putting each match in its own place changes it.
pub fn regex(expression: &str, text: &str) -> Option<bool> {
    if let Ok(quoted) = Regex::quote(text).parse::<Regex>() {
        assert!(quoted.matches(text, &Budget::default()));
    }
    let (regex, budget) = (expression.parse::<Regex>().ok()?, Budget::default());
    let itself = Replacement::new("$0", &regex, str::to_owned).ok()?;
    assert_eq!(regex.replace_all(text, &itself).ok()?, text);
    let matches = regex.matches(text, &budget);
    budget.check().ok().map(|()| matches)
}

/// Panics if a request's path gets past an access rule for `/admin/**`, though a backend could read it as under that.
pub fn guarded_path(sent: &str) {
    let Ok(cleaned) = path::clean(sent) else { return };
    assert_eq!(path::clean(&cleaned).ok(), Some(cleaned.clone()));
    let Ok(readings) = path::other_readings(&cleaned) else { return };
    let rule = Pattern::path("/admin/**").expect("it is valid");
    let is_guarded = |it: &str| {
        rule.matches_path(&path::segments(it), true, &mut Vec::new(), &Budget::default())
    };
    if is_guarded(&cleaned) || readings.iter().any(|it| is_guarded(it)) {
        return;
    }
    // Backends differ in whether they drop a segment's parameters before they decode it, and in what they split at.
    let bare = |it: &str| {
        String::from_iter(
            it.split('/').flat_map(|it| ["/"].into_iter().chain(it.split(';').next())),
        )
    };
    let decoded = |it: &str| percent_decode_str(it).decode_utf8_lossy().into_owned();
    for read in [decoded(&bare(&cleaned)), decoded(&cleaned)] {
        for read in [bare(&read), bare(&read.replace('\\', "/")), read] {
            let mut segments = read.split('/').filter(|it| !it.is_empty());
            assert!(segments.clone().all(|it| it != ".."), "{sent} may be read as {read}");
            assert!(segments.next() != Some("admin"), "{sent} may be read as {read}");
        }
    }
}
