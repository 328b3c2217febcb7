//! Why properties do not fit a type.

use std::fmt;

use serde::de::{self, Expected, Unexpected};

/// A value that does not fit its type. It names the key and its file and line, and never quotes the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct BindError {
    key: Option<String>,
    origin: Option<String>,
    message: String,
    /// Whether the target type wrote the message, and it has not been checked for the value yet.
    foreign: bool,
}

impl BindError {
    /// The key at fault. For a missing field, this is the key of its struct.
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or_default()
    }

    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self { key: None, origin: None, message: message.to_string(), foreign: false }
    }

    pub(super) fn expected(what: impl fmt::Display) -> Self {
        Self::new(format_args!("expected {what}"))
    }

    /// Says where the error is, unless a deeper key has been named already.
    pub(super) fn at(mut self, key: &str, origin: Option<String>) -> Self {
        if self.key.is_none() {
            (self.key, self.origin) = (Some(key.to_owned()), origin);
        }
        self
    }

    /// Blanks out the value, or items of it, where the target type's own message has quoted them.
    pub(super) fn without(mut self, value: &str) -> Self {
        if std::mem::take(&mut self.foreign) {
            // A very short value is no secret, and would match parts of words.
            for part in [value]
                .into_iter()
                .chain(value.split(','))
                .map(str::trim)
                .filter(|part| part.len() > 3)
            {
                self.message = self.message.replace(part, "***");
            }
        }
        self
    }
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.key(), &self.origin) {
            ("", _) => f.write_str(&self.message),
            (key, None) => write!(f, "`{key}`: {}", self.message),
            (key, Some(origin)) => write!(f, "`{key}` ({origin}): {}", self.message),
        }
    }
}

impl de::Error for BindError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { foreign: true, ..Self::new(message) }
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::expected(format_args!("one of {}", expected.join(", ")))
    }
}
