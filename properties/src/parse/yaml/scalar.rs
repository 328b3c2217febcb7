//! The types that YAML 1.1, as Spring reads it, gives to unquoted scalars.

use crate::{Typed, Value};

/// Spring takes anything longer for a string.
const MAX_NUMBER_LENGTH: usize = 1024;

impl Value {
    /// The value of `text` when it is written in YAML without quotes.
    pub fn plain(text: &str) -> Self {
        let typed = match text {
            _ if is_null(text) => return Self::text(""),
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
                Typed::Bool(true)
            }
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
                Typed::Bool(false)
            }
            ".nan" | ".NaN" | ".NAN" => Typed::Float(f64::NAN),
            _ => number(text).unwrap_or(Typed::Text),
        };
        Self::new(text, typed)
    }
}

pub(super) fn is_null(text: &str) -> bool {
    matches!(text, "~" | "null" | "Null" | "NULL")
}

fn number(text: &str) -> Option<Typed> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if text.len() > MAX_NUMBER_LENGTH
        || !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
    {
        return None;
    }
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    integer(unsigned, sign).or_else(|| Some(Typed::Float(float(unsigned)? * f64::from(sign))))
}

fn integer(text: &str, sign: i8) -> Option<Typed> {
    if text.contains(':') {
        // Spring adds these up in 32 bits, and its clients get the overflow.
        let add = |sum: i32, group: i64| sum.wrapping_mul(60).wrapping_add(group as i32);
        let sum = base_60(text).filter(|_| !text.starts_with('0'))?.into_iter().fold(0, add);
        return Some(Typed::Integer(i64::from(sum) * i64::from(sign)));
    }
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'b', ..] => (2, &text[2..]),
        [b'0', b'x', ..] => (16, &text[2..]),
        [b'0', _, ..] => (8, &text[1..]),
        _ => (10, text),
    };
    let digits = bare_digits(digits, radix).filter(|digits| !digits.is_empty())?;
    let minus = if sign < 0 { "-" } else { "" };
    Some(match i64::from_str_radix(&format!("{minus}{digits}"), radix) {
        Ok(value) => Typed::Integer(value),
        Err(_) => Typed::BigInteger(format!("{minus}{}", decimal(&digits, radix)).into()),
    })
}

/// Writes a positive number of any size in decimal. A big-number library would add four crates to every application.
fn decimal(digits: &str, radix: u32) -> String {
    const GROUP: u64 = 1_000_000_000;
    // Nine decimal digits each, the least significant first.
    let mut groups = Vec::<u64>::new();
    for digit in digits.chars().filter_map(|digit| digit.to_digit(radix)) {
        let mut carry = u64::from(digit);
        for group in &mut groups {
            let sum = *group * u64::from(radix) + carry;
            (*group, carry) = (sum % GROUP, sum / GROUP);
        }
        groups.extend((carry > 0).then_some(carry));
    }
    let padded: String = groups.iter().rev().map(|group| format!("{group:09}")).collect();
    padded.trim_start_matches('0').to_owned()
}

fn float(text: &str) -> Option<f64> {
    if matches!(text, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }
    if text.contains(':') {
        let (whole, fraction) = text.split_once('.')?;
        let whole = base_60(whole)?.into_iter().fold(0.0, |sum, group| sum * 60.0 + group as f64);
        return Some(whole + format!("0.{}", bare_digits(fraction, 10)?).parse::<f64>().ok()?);
    }
    // Digits alone, such as `08`, failed as an integer and are a string.
    let (mantissa, exponent) =
        text.split_once(['e', 'E']).or(text.contains('.').then_some((text, "0")))?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    format!("{}.{}e{exponent}", bare_digits(whole, 10)?, bare_digits(fraction, 10)?).parse().ok()
}

/// The groups of `1:30:00`, each after the first being below 60.
fn base_60(text: &str) -> Option<Vec<i64>> {
    let (first, rest) = text.split_once(':')?;
    let later = rest.split(':').map(|group| {
        let short = group.len() <= 2 && group.bytes().all(|byte| byte.is_ascii_digit());
        group.parse().ok().filter(|value| short && *value < 60)
    });
    std::iter::once(bare_digits(first, 10)?.parse().ok()).chain(later).collect()
}

/// `text` without its underscores, if the rest is all digits.
fn bare_digits(text: &str, radix: u32) -> Option<String> {
    text.chars().filter(|c| *c != '_').map(|c| c.is_digit(radix).then_some(c)).collect()
}
