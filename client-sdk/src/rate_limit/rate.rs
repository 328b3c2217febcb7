//! A rate such as `100/s`, as code and configuration write it.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, de};

/// So many permits per second, minute, hour or day. Zero lets nothing through.
///
/// As text it is `100/s`, `5/min`, `20/hour` or `1000/day`; a bare number is per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(super) permits: u32,
    period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Period {
    Second = 1,
    Minute = 60,
    Hour = 3_600,
    Day = 86_400,
}

impl Rate {
    /// This many each second.
    pub const fn per_second(permits: u32) -> Self {
        Self { permits, period: Period::Second }
    }

    /// This many each minute.
    pub const fn per_minute(permits: u32) -> Self {
        Self { permits, period: Period::Minute }
    }

    /// This many each hour.
    pub const fn per_hour(permits: u32) -> Self {
        Self { permits, period: Period::Hour }
    }

    /// This many each day.
    pub const fn per_day(permits: u32) -> Self {
        Self { permits, period: Period::Day }
    }

    pub(super) fn is_zero(self) -> bool {
        self.permits == 0
    }

    /// The time between permits, or `None` at a rate of zero.
    pub(super) fn interval(self) -> Option<Duration> {
        let interval = Duration::from_secs(self.period as u64).checked_div(self.permits)?;
        Some(interval.max(Duration::from_nanos(1)))
    }
}

/// The text is not a [`Rate`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("a rate is a whole number and a period, such as 100/s, 5/min, 20/hour or 1000/day")]
#[non_exhaustive]
pub struct InvalidRate;

impl FromStr for Rate {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let (permits, period) = text.split_once('/').unwrap_or((text, "s"));
        let period = match &*period.trim().to_ascii_lowercase() {
            "s" | "sec" | "second" => Period::Second,
            "m" | "min" | "minute" => Period::Minute,
            "h" | "hour" => Period::Hour,
            "d" | "day" => Period::Day,
            _ => return Err(InvalidRate),
        };
        Ok(Self { permits: permits.trim().parse().map_err(|_| InvalidRate)?, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = match self.period {
            Period::Second => "s",
            Period::Minute => "min",
            Period::Hour => "hour",
            Period::Day => "day",
        };
        write!(f, "{}/{period}", self.permits)
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
