//! The parts of a URL as an operator writes it.
//!
//! `http::Uri` alone would refuse the characters that generated passwords hold, and take a mistyped port for none.

use std::net::{Ipv4Addr, Ipv6Addr};

use http::uri::Authority;

use super::{Address, InvalidAddress};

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

impl Address {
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
