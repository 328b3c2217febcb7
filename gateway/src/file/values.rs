//! Values as route files write them.

use std::{fmt::Display, str::FromStr, time::Duration};

use anyhow::ensure;
use http::{Method, StatusCode};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::Error};

use super::definition::RawArguments;
use crate::exchange::network;

/// Anything that parses from text.
pub(super) struct Parsed<T>(pub(super) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.trim().parse().map(Self).map_err(D::Error::custom)
    }
}

macro_rules! from_text {
    ($(#[$doc:meta])* $name:ident($inner:ty), $expected:literal, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "String")]
        pub(super) struct $name(pub(super) $inner);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                parse(text.trim()).map(Self).ok_or(concat!("expected ", $expected))
            }
        }
    };
}

from_text!(Verb(Method), "an HTTP method", |text| text.to_ascii_uppercase().parse().ok());

from_text!(Network(IpNet), "an address, or a network such as 10.0.0.0/8", network);

from_text!(
    Moment(Timestamp),
    "a time such as 2030-01-20T17:42:47+01:00, or milliseconds",
    |text| {
        text.parse().map_or_else(|_| text.parse().ok(), |ms| Timestamp::from_millisecond(ms).ok())
    }
);

from_text!(Status(StatusCode), "a status from 200 to 599, or a name such as BAD_GATEWAY", |text| {
    let letters =
        |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
    let name = letters(text);
    // The standard has renamed these, and files use both names.
    let renamed = [
        ("payloadtoolarge", 413),
        ("contenttoolarge", 413),
        ("unprocessableentity", 422),
        ("unprocessablecontent", 422),
    ];
    (200..600).filter_map(|code| StatusCode::from_u16(code).ok()).find(|status| {
        status.as_str() == text
            || renamed.contains(&(&name, status.as_u16()))
            || status.canonical_reason().is_some_and(|reason| letters(reason) == name)
    })
});

from_text!(
    /// A time limit. Zero or less is none.
    Limit(Option<Duration>),
    "a time such as 500ms or 5s, or -1 for no limit",
    |text| match text.starts_with('-') {
        true => Some(None),
        false => RawArguments::convert::<Duration>(text).map(|limit| Some(limit).filter(|it| !it.is_zero())),
    }
);

impl Copy for Limit {}

impl Limit {
    /// As a time to connect, which the SDK bounds.
    pub(super) fn for_connecting(self) -> anyhow::Result<Option<Duration>> {
        let sensible = Duration::from_millis(1)..=Duration::from_hours(24);
        ensure!(
            self.0.is_none_or(|limit| sensible.contains(&limit)),
            "a time to connect must be from 1ms to 24h"
        );
        Ok(self.0)
    }
}
