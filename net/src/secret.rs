//! Passwords and tokens, in types that never print them.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::InvalidHeaderValue};

const MASK: &str = "******";

/// Text that prints and serialises as a mask.
#[derive(Clone, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl serde::Serialize for Secret {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(MASK)
    }
}

/// What a client shows to a server: the value of an `Authorization` header, which never prints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials(HeaderValue);

impl Credentials {
    /// A user's name and password.
    pub fn basic(user: &str, password: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self::sensitive(format!("Basic {encoded}").try_into().expect("base64 is valid in a header"))
    }

    /// A bearer token. Fails if it holds a control character.
    pub fn bearer(token: &str) -> Result<Self, InvalidHeaderValue> {
        format!("Bearer {}", token.trim()).try_into().map(Self::sensitive)
    }

    /// The header's value.
    pub fn header(&self) -> &HeaderValue {
        &self.0
    }

    fn sensitive(mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        Self(value)
    }
}
