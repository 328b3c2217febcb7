//! Durations and sizes as Spring writes them.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

const SECOND: u128 = 1_000_000_000;
const DAY: (&str, u128) = ("d", 86_400 * SECOND);
const CLOCK: [(&str, u128); 3] = [("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND)];
const MILLISECOND: u128 = 1_000_000;
const SIMPLE: [(&str, u128); 7] =
    [DAY, CLOCK[0], CLOCK[1], CLOCK[2], ("ms", MILLISECOND), ("us", 1000), ("ns", 1)];

/// `500ms`, `1h 30m`, ISO 8601's `P1DT2H`, or a number of milliseconds.
pub(super) fn duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let nanos = match text.strip_prefix('p').map(|iso| iso.split_once('t').unwrap_or((iso, ""))) {
        _ if text.is_empty() => None,
        Some(("", "")) => None,
        Some((days, time)) => sum(days, &[DAY])?.checked_add(sum(time, &CLOCK)?),
        None => scaled(&text, MILLISECOND).or_else(|| sum(&text, &SIMPLE)),
    }?;
    Some(Duration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as u32))
}

/// A number of bytes, written bare or as `512KB`, `10MB`, `2GB` or `1TB`. As in Spring, a kilobyte is 1,024 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataSize(pub u64);

impl<'de> Deserialize<'de> for DataSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text =
            String::deserialize(deserializer)?.trim().to_ascii_lowercase().replace("ib", "b");
        let units = [("b", 1), ("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30), ("tb", 1 << 40)];
        let bytes = scaled(&text, 1).or_else(|| sum(&text, &units)).filter(|_| !text.is_empty());
        let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Error::custom("expected a size such as 512KB or 10MB"))
    }
}

/// Adds up numbers that each have one of the `units` after them.
fn sum(mut text: &str, units: &[(&str, u128)]) -> Option<u128> {
    let mut total: u128 = 0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let (_, scale) = units.iter().find(|(name, _)| *name == unit)?;
        total = total.checked_add(scaled(number.trim(), *scale)?)?;
        text = rest;
    }
    Some(total)
}

/// A decimal number times `scale`, rounded down.
fn scaled(number: &str, scale: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(scale)? / 10_u128.checked_pow(fraction.len().try_into().ok()?)?)
}
