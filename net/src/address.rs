//! A server's host and port, read from text as operators write it and kept in one spelling.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use http::uri::Authority;

/// Where to connect, and whether with TLS.
///
/// It parses from `host:port`, `http://host[:port]` or `https://host[:port]`, and prints as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    host: Arc<str>,
    port: u16,
    secure: bool,
    ips: Option<Arc<[IpAddr]>>,
}

impl Address {
    /// An address from its parts. `host` is a name or an IP address.
    pub fn new(host: &str, port: u16, secure: bool) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port, secure, ips: None }
    }

    /// Connects to the first of `ips` that answers, and does not resolve the host. That still names the server, to TLS
    /// and in requests.
    #[must_use]
    pub fn resolved_to(self, ips: impl IntoIterator<Item = IpAddr>) -> Self {
        Self { ips: Some(ips.into_iter().collect()), ..self }
    }

    /// What the host was [resolved to](Self::resolved_to), or none if each connection resolves it.
    pub fn ips(&self) -> &[IpAddr] {
        self.ips.as_deref().unwrap_or_default()
    }

    /// Reads `HOST[:PORT]`, and writes the host in one way, so that equal addresses compare equal.
    pub fn of_authority(
        text: &str,
        default_port: u16,
        secure: bool,
    ) -> Result<Self, InvalidAddress> {
        let authority: Authority = text.parse().map_err(|_| InvalidAddress::Host)?;
        let after_host = text.strip_prefix(authority.host()).filter(|_| !text.contains('@'));
        let port = match after_host.ok_or(InvalidAddress::Host)? {
            "" | ":" => default_port,
            port => {
                let digits = port.strip_prefix(':').ok_or(InvalidAddress::Host)?;
                digits.parse().map_err(|_| InvalidAddress::Port)?
            }
        };
        let host = canonical_host(authority.host()).ok_or(InvalidAddress::Host)?;
        Ok(Self::new(&host, port, secure))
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
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let url = Url::split(text)?;
        if url.has_login() || !matches!(url.rest, "" | "/") {
            return Err(InvalidAddress::NotBare);
        }
        url.address()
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

/// The parts of a URL. `http::Uri` would refuse characters that generated passwords have, and take a mistyped port for
/// none.
pub(super) struct Url<'a> {
    secure: bool,
    /// Still percent-encoded, as is the password. Empty if there is none.
    pub(super) user: &'a str,
    pub(super) password: &'a str,
    host_and_port: &'a str,
    /// The path, query and fragment.
    pub(super) rest: &'a str,
}

impl<'a> Url<'a> {
    /// `http://` may be left out.
    pub(super) fn split(text: &'a str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        let (scheme, text) = text.split_once("://").unwrap_or(("http", text));
        let secure = scheme.eq_ignore_ascii_case("https");
        if !secure && !scheme.eq_ignore_ascii_case("http") {
            return Err(InvalidAddress::Scheme);
        }
        let (authority, rest) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        let (login, host_and_port) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Ok(Self { secure, user, password, host_and_port, rest })
    }

    pub(super) fn has_login(&self) -> bool {
        !self.user.is_empty() || !self.password.is_empty()
    }

    pub(super) fn address(&self) -> Result<Address, InvalidAddress> {
        Address::of_authority(self.host_and_port, if self.secure { 443 } else { 80 }, self.secure)
    }
}

fn canonical_host(host: &str) -> Option<String> {
    if let Some(bracketed) = host.strip_prefix('[') {
        return Some(bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string());
    }
    // The resolver would take a bare port, such as `8761`, for the address 0.0.34.57.
    if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(host.parse::<Ipv4Addr>().ok()?.to_string());
    }
    (!host.contains(['[', ']'])).then(|| host.to_ascii_lowercase())
}

/// Why text is not an [`Address`] or a [`ServerUrl`](super::ServerUrl). It never quotes the text, which may contain a
/// password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidAddress {
    /// The host is missing or malformed.
    #[error(
        "the host must be a name in ASCII, an IPv4 address, or an IPv6 address in brackets; expected host:port or http(s)://host:port"
    )]
    Host,
    /// The port is malformed.
    #[error("the port must be a number up to 65535; expected host:port or http(s)://host:port")]
    Port,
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
    fn one_host_has_one_spelling() {
        assert_eq!("HTTP://[0:0::1]/".parse(), Ok(Address::new("::1", 80, false)));
        assert_eq!("My_Stock.local:".parse(), Ok(Address::new("my_stock.local", 80, false)));
    }

    #[test]
    fn refuses_what_it_would_have_to_ignore_or_guess() {
        use InvalidAddress::{Host, NotBare, Port, Scheme};

        let hosts =
            ["", ":81", "8761", "10.0.0.256", "::1", "[::g]", "[::1]81", "a[b]", "a b", "bü"];
        for (texts, error) in [
            (&["stock:81/api", "stock?a", "stock#a", "ann@stock"][..], NotBare),
            (&["ftp://stock"], Scheme),
            (&["stock:65536", "stock:8o", "[::1]:x"], Port),
            (&hosts, Host),
        ] {
            for text in texts {
                assert_eq!(text.parse::<Address>(), Err(error.clone()), "{text}");
            }
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_read_prints_as_what_reads_the_same(text in r"[\[\]:.@/%01aF]{0,12}") {
            if let Ok(address) = text.parse::<Address>() {
                assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
