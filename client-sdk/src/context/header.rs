//! The deadline on the wire: gRPC's `grpc-timeout`, which the SDK uses for plain HTTP too.

use std::{cell::RefCell, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};

const HEADER: HeaderName = HeaderName::from_static("grpc-timeout");
const MAX_DIGITS: usize = 8;
const LARGEST: u128 = 10_u128.pow(MAX_DIGITS as u32) - 1;

/// The time that the caller allows, if it sent a well-formed `grpc-timeout`.
pub fn read_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(HEADER)?.to_str().ok()?;
    let (digits, unit) = text.split_at(text.len().checked_sub(1)?);
    if digits.len() > MAX_DIGITS || digits.starts_with('+') {
        return None;
    }
    let amount = digits.parse().ok()?;
    match unit {
        "H" => Some(Duration::from_hours(amount)),
        "M" => Some(Duration::from_mins(amount)),
        "S" => Some(Duration::from_secs(amount)),
        "m" => Some(Duration::from_millis(amount)),
        "u" => Some(Duration::from_micros(amount)),
        "n" => Some(Duration::from_nanos(amount)),
        _ => None,
    }
}

/// Tells the callee how long it has, as `grpc-timeout`.
///
/// The time is rounded up to whole milliseconds, so that the callee never gives up before the
/// caller, and so that calls repeat one value, which HTTP/2 sends as a single byte.
pub fn write_timeout(headers: &mut HeaderMap, timeout: Duration) {
    thread_local! {
        /// A client's calls mostly have the same timeout, and formatting it costs more than the rest of their headers.
        static LAST: RefCell<(Duration, HeaderValue)> = const { RefCell::new((Duration::ZERO, HeaderValue::from_static("0m"))) };
    }
    LAST.with_borrow_mut(|last| {
        if last.0 != timeout {
            *last = (timeout, format_timeout(timeout));
        }
        headers.insert(HEADER, last.1.clone());
    });
}

fn format_timeout(timeout: Duration) -> HeaderValue {
    let millis = timeout.as_nanos().div_ceil(1_000_000);
    let (amount, unit) =
        if millis <= LARGEST { (millis, 'm') } else { (millis.div_ceil(1000).min(LARGEST), 'S') };
    format!("{amount}{unit}").try_into().expect("digits and a letter are a valid value")
}
