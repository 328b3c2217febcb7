use std::{fmt, net::SocketAddr, str::FromStr, sync::Arc};

use url::{Host, Url};

/// Where to connect, and whether with TLS.
///
/// It parses from `host:port`, `http://host[:port]` or `https://host[:port]`, and prints as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    host: Arc<str>,
    port: u16,
    secure: bool,
}

impl Address {
    /// An address from its parts. `host` is a name or an IP address.
    pub fn new(host: &str, port: u16, secure: bool) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port, secure }
    }

    /// The host name or IP address, without the brackets of IPv6.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether connections use TLS.
    pub fn is_secure(&self) -> bool {
        self.secure
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    pub(super) fn of_url(url: &Url) -> Result<Self, InvalidAddress> {
        let secure = match url.scheme() {
            "http" => false,
            "https" => true,
            _ => return Err(InvalidAddress::Scheme),
        };
        let (Some(host), Some(port)) = (url.host(), url.port_or_known_default()) else {
            return Err(InvalidAddress::Syntax(url::ParseError::EmptyHost));
        };
        Ok(Self::new(&Host::to_string(&host), port, secure))
    }
}

/// Reads a URL whose `http://` may be left out.
pub(super) fn parse_url(text: &str) -> Result<Url, InvalidAddress> {
    let text = text.trim();
    let url =
        if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    url.map_err(InvalidAddress::Syntax)
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let url = parse_url(text)?;
        if url.path() != "/"
            || url.query().is_some()
            || !url.username().is_empty()
            || url.password().is_some()
        {
            return Err(InvalidAddress::NotBare);
        }
        Self::of_url(&url)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self::new(&socket.ip().to_string(), socket.port(), false)
    }
}

impl<'de> serde::Deserialize<'de> for Address {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Why text is not an [`Address`] or a [`ServerUrl`](super::ServerUrl). It never quotes the text, which may hold a
/// password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidAddress {
    /// It is not a URL.
    #[error("{0}; expected host:port or http(s)://host:port")]
    Syntax(url::ParseError),
    /// It is a URL of another kind.
    #[error("the scheme must be http or https")]
    Scheme,
    /// An address has more than a scheme, host and port.
    #[error("an address takes no credentials, path or query")]
    NotBare,
    /// Part of a password may have been taken for the host or path.
    #[error(
        "a server's URL takes no query, fragment or `@` in its path; percent-encode / ? and # in a password"
    )]
    Ambiguous,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        assert_eq!("stock:81".parse(), Ok(Address::new("stock", 81, false)));
        assert_eq!(" https://Stock ".parse(), Ok(Address::new("stock", 443, true)));
        let v6: Address = "[::1]:81".parse().unwrap();
        assert_eq!((v6.host(), v6.to_string().as_str()), ("::1", "[::1]:81"));
    }

    #[test]
    fn refuses_what_it_would_have_to_ignore() {
        assert_eq!("stock:81/api".parse::<Address>(), Err(InvalidAddress::NotBare));
        assert_eq!("ftp://stock".parse::<Address>(), Err(InvalidAddress::Scheme));
    }
}
