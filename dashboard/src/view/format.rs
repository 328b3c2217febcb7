//! Formats numbers and times, so that every page rounds and abbreviates them alike.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use maud::{Markup, html};

/// RFC 3339 has no later year than 9999.
const END_OF_DATES: Duration = Duration::from_secs(253_402_300_800);
/// How many names of a list are spelt out.
const NAMED: usize = 5;

/// With commas between thousands.
pub(crate) fn whole(number: impl ToString) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", whole(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn capitalized(word: &str) -> String {
    let (first, rest) = word.split_at(word.ceil_char_boundary(1));
    first.to_uppercase() + rest
}

/// The first few names, and how many more there are.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    let named: Vec<_> = names.iter().take(NAMED).map(AsRef::as_ref).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {} more", named.join(", "), whole(more)),
    }
}

/// With one decimal below 100.
pub(crate) fn decimal(number: f64) -> String {
    if number < 99.95 { format!("{number:.1}") } else { whole(number.round()) }
}

pub(crate) fn rate(per_second: f64) -> String {
    format!("{}/s", decimal(per_second))
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", decimal(share))
}

/// A latency, or the range in which it lies.
pub(crate) fn millis(low: f32, high: f32) -> String {
    let (scale, unit) = if high >= 1000.0 { (1000.0, "s") } else { (1.0, "ms") };
    let [low, high] = [low, high].map(|millis| match f64::from(millis) / scale {
        tiny if tiny > 0.0 && tiny < 0.1 => format!("{tiny:.3}"),
        small if small < 9.95 => format!("{small:.1}"),
        large => whole(large.round()),
    });
    if low == high { format!("{high} {unit}") } else { format!("{low}–{high} {unit}") }
}

/// In its largest unit.
pub(crate) fn span(duration: prost_types::Duration) -> String {
    match duration.seconds {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// The time that a figure covers, if it is known.
pub(crate) fn window(millis: u32) -> String {
    let seconds = i64::from(millis.saturating_add(500) / 1000);
    let span = span(prost_types::Duration { seconds, nanos: 0 });
    if millis == 0 { String::new() } else { format!("last {span}") }
}

/// A moment, which the page's script shows as the time since.
pub(crate) fn moment(time: Option<impl TryInto<SystemTime>>) -> Markup {
    time_element(time, false)
}

/// A moment, which the page's script shows as the reader's time of day.
pub(crate) fn clock(time: Option<impl TryInto<SystemTime>>) -> Markup {
    time_element(time, true)
}

fn time_element(time: Option<impl TryInto<SystemTime>>, is_clock: bool) -> Markup {
    let time = time.and_then(|time| time.try_into().ok());
    let time = time.filter(|time| (UNIX_EPOCH..UNIX_EPOCH + END_OF_DATES).contains(time));
    html! {
        @match time.map(|time| humantime::format_rfc3339_seconds(time).to_string()) {
            Some(text) => time.clock[is_clock] datetime=(text) { (text) },
            None => span.muted { "–" },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_thousands() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(whole),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }

    #[test]
    fn shows_a_range_only_where_its_ends_differ() {
        assert_eq!(millis(10.2, 10.4), "10 ms");
        assert_eq!(millis(4.0, 250.0), "4.0–250 ms");
        assert_eq!(millis(10.0, 1000.0), "0.010–1.0 s");
    }

    #[test]
    fn a_commit_of_any_date_can_be_shown() {
        for seconds in [-1, i64::MAX] {
            assert!(moment(Some(prost_types::Timestamp { seconds, nanos: 0 })).0.contains('–'));
        }
    }
}
