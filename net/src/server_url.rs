//! The URL of a server, with the credentials for it, which are kept out of logs and errors.

use std::{fmt, str::FromStr};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{Address, Credentials, InvalidAddress, address::Url};

const NOT_IN_A_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// A server's URL, such as `https://user:password@registry:8761`. Its credentials never print or serialise.
///
/// The path is for HTTP requests only: gRPC is always at the root. So the URL that Spring applications are given,
/// `http://registry:8761/eureka/`, works here too.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerUrl {
    address: Address,
    path: String,
    credentials: Option<Credentials>,
    is_assumed: bool,
}

impl ServerUrl {
    /// Reads a comma-separated list, skipping blank entries.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, InvalidAddress> {
        text.split(',').filter(|entry| !entry.trim().is_empty()).map(str::parse).collect()
    }

    /// Where the server listens.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The path without a final slash: empty, or like `/eureka`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What to send to the server.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// Uses `fallback` unless the URL has credentials of its own.
    #[must_use]
    pub fn or_credentials(mut self, fallback: Option<&Credentials>) -> Self {
        self.credentials =
            self.credentials.or_else(|| fallback.filter(|_| !self.is_assumed).cloned());
        self
    }

    /// Whether this server has TLS wherever `other` does.
    pub fn is_as_secure_as(&self, other: &Address) -> bool {
        self.address.is_secure() || !other.is_secure()
    }

    /// Adds `credentials` to the URL of a server that `registry` listed, if it is safe to. The registry must vouch
    /// that no stranger can have registered it, and what reaches the registry over TLS is never sent without.
    #[must_use]
    pub fn listed_by(
        self,
        registry: &Self,
        is_vouched: bool,
        credentials: Option<&Credentials>,
    ) -> Self {
        let is_safe = is_vouched && self.is_as_secure_as(&registry.address);
        self.or_credentials(credentials.filter(|_| is_safe))
    }

    /// Marks a URL that nobody gave, such as a default. Whatever listens there gets no fallback credentials.
    #[must_use]
    pub fn assumed(self) -> Self {
        Self { is_assumed: true, ..self }
    }

    /// See [`assumed`](Self::assumed).
    pub fn is_assumed(&self) -> bool {
        self.is_assumed
    }
}

impl From<Address> for ServerUrl {
    fn from(address: Address) -> Self {
        Self { address, path: String::new(), credentials: None, is_assumed: false }
    }
}

impl FromStr for ServerUrl {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let url = Url::split(text)?;
        if url.rest.contains(['?', '#', '@']) {
            return Err(InvalidAddress::Ambiguous);
        }
        let [user, password] =
            [url.user, url.password].map(|part| percent_decode_str(part).decode_utf8_lossy());
        Ok(Self {
            address: url.address()?,
            path: utf8_percent_encode(url.rest.trim_end_matches('/'), NOT_IN_A_PATH).to_string(),
            credentials: url.has_login().then(|| Credentials::basic(&user, &password)),
            is_assumed: false,
        })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.address.scheme(), self.address, self.path)
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for ServerUrl {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for ServerUrl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_credentials_out_of_sight() {
        let url: ServerUrl = "https://ann:p%3Aw@registry:8761/eureka/".parse().unwrap();
        assert_eq!(url.credentials(), Some(&Credentials::basic("ann", "p:w")));
        assert_eq!(
            format!("{url} {url:?}"),
            "https://registry:8761/eureka https://registry:8761/eureka"
        );
        assert_eq!(format!("{:?}", url.credentials()), "Some(Credentials(Sensitive))");
    }

    #[test]
    fn a_password_needs_encoding_only_where_it_would_end_the_host() {
        let url: ServerUrl = "ann:p@s:s ^[wö|rd@[::1]:81/a b".parse().unwrap();
        assert_eq!(url.credentials(), Some(&Credentials::basic("ann", "p@s:s ^[wö|rd")));
        assert_eq!(url.to_string(), "http://[::1]:81/a%20b");
    }

    #[test]
    fn never_takes_part_of_a_password_for_the_address() {
        for text in
            ["http://ann:12/34@registry", "http://ann:12#34@registry", "http://ann:12?34@registry"]
        {
            assert_eq!(text.parse::<ServerUrl>(), Err(InvalidAddress::Ambiguous));
        }
    }

    #[test]
    fn a_listed_server_gets_credentials_only_if_vouched_for_and_with_no_less_tls() {
        let gets_them = |registry: &str, listed: &str, is_vouched| {
            let registry: ServerUrl = format!("{registry}://ann:pw@registry").parse().unwrap();
            let listed: ServerUrl = format!("{listed}://turbine").parse().unwrap();
            listed.listed_by(&registry, is_vouched, registry.credentials()).credentials().is_some()
        };
        assert!(gets_them("http", "http", true) && gets_them("http", "https", true));
        assert!(gets_them("https", "https", true));
        assert!(!gets_them("https", "http", true) && !gets_them("https", "https", false));
    }

    #[test]
    fn reads_a_loosely_typed_list() {
        let urls = ServerUrl::parse_list(" a:1, http://b:2/ ,").unwrap();
        assert_eq!(format!("{urls:?}"), "[http://a:1, http://b:2]");
    }
}
