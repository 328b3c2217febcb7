//! The headers that tell a backend who the client is and what it asked for: `Forwarded` and `X-Forwarded-*`. `Via`
//! also tells a gateway that it is in a loop.

use std::{
    fmt::Write,
    net::{IpAddr, SocketAddr},
    ops::Range,
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Version,
    header::{Entry, FORWARDED, VIA},
};

use super::{Exchange, Proxies};
use crate::headers::remove_where;

pub(super) const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

#[derive(Default)]
pub(crate) struct Forwarding {
    pub(crate) trusted: Option<Proxies>,
    /// The headers that are not written.
    pub(crate) omitted: Vec<HeaderName>,
    /// The headers in which this hop replaces the earlier ones.
    pub(crate) replaced: Vec<HeaderName>,
    /// This machine's address, if `Forwarded` is to name it.
    pub(crate) by: Option<IpAddr>,
}

impl Forwarding {
    /// Each header, with the word for it in Spring's switches.
    pub(crate) const X_FORWARDED: [(&str, HeaderName); 5] =
        [("for", FOR), ("proto", PROTO), ("host", HOST), ("port", PORT), ("prefix", PREFIX)];

    /// Drops an untrusted peer's claims. Returns whether the peer is trusted, and the client's address.
    pub(super) fn receive(&self, headers: &mut HeaderMap, peer: IpAddr) -> (bool, IpAddr) {
        let Some(trusted) = self.trusted.as_ref().filter(|it| it.include(peer)) else {
            remove_where(headers, |name| {
                // Some backends read `_` as `-`.
                matches!(name.as_str(), "forwarded" | "x-real-ip" | "x_real_ip")
                    || ["x-forwarded", "x_forwarded"]
                        .iter()
                        .any(|start| name.as_str().starts_with(start))
            });
            return (false, peer);
        };
        (true, trusted.client(headers, peer))
    }

    /// Adds this hop after what a trusted proxy, or a filter, has said.
    pub(crate) fn write(&self, exchange: &Exchange, headers: &mut HeaderMap) {
        let (peer, scheme) = (exchange.peer.address, exchange.scheme());
        let host = exchange.host.as_ref().and_then(|host| host.to_str().ok());
        let port = match host.map(|host| host.rsplit_once(':')?.1.parse().ok()) {
            Some(Some(port)) => port,
            Some(None) if exchange.peer.secure => 443,
            Some(None) => 80,
            None => exchange.port,
        };
        let stripped = match exchange.path() {
            "/" => Some(exchange.received.path()),
            sent => exchange.received.path().strip_suffix(sent),
        };
        let stripped = stripped.unwrap_or_default().trim_end_matches(['/']);

        // All the values are cut from one buffer, since each allocation shows in what a request costs.
        let host = host.unwrap_or_default();
        let mut text = String::with_capacity(96 + host.len() + stripped.len());
        let ip = peer.ip().to_canonical();
        let (open, close) = if ip.is_ipv6() { ("[", "]:") } else { ("", ":") };
        text.extend(["proto=", scheme, ";host=\"", host, "\";for=\"", open]);
        let mut append = |part: std::fmt::Arguments<'_>| {
            let start = text.len();
            _ = text.write_fmt(part);
            start..text.len()
        };
        let address = append(format_args!("{ip}"));
        let mut forwarded = 0..append(format_args!("{close}{}\"", peer.port())).end;
        if let Some(own) = self.by {
            forwarded.end =
                append(format_args!(";by=\"{}\"", SocketAddr::new(own, exchange.port))).end;
        }
        let port = append(format_args!("{port}"));
        let prefix = append(format_args!("{stripped}"));
        let text = Bytes::from(text);
        let part = |range: Range<usize>| {
            (!range.is_empty()).then(|| HeaderValue::from_maybe_shared(text.slice(range)).ok())?
        };

        headers.reserve(9);
        write_via(exchange, headers);
        self.add(headers, FORWARDED, part(forwarded));
        self.add(headers, FOR, part(address));
        self.add(headers, PROTO, Some(HeaderValue::from_static(scheme)));
        self.add(headers, HOST, exchange.host.clone());
        self.add(headers, PORT, part(port));
        self.add(headers, PREFIX, part(prefix));
    }

    fn add(&self, headers: &mut HeaderMap, name: HeaderName, value: Option<HeaderValue>) {
        let Some(value) = value.filter(|_| !self.omitted.contains(&name)) else { return };
        match headers.entry(name) {
            Entry::Vacant(entry) => drop(entry.insert(value)),
            Entry::Occupied(mut entry) if self.replaced.contains(entry.key()) => {
                drop(entry.insert(value))
            }
            Entry::Occupied(mut entry) => {
                let lines: Vec<_> =
                    entry.iter().chain([&value]).map(HeaderValue::as_bytes).collect();
                let joined = HeaderValue::try_from(lines.join(&b','));
                entry.insert(joined.expect("its parts were valid"));
            }
        }
    }
}

/// Adds this gateway, and any earlier ones that a filter has removed.
fn write_via(exchange: &Exchange, headers: &mut HeaderMap) {
    let entry = match exchange.version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 muster") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 muster") },
        _ => const { HeaderValue::from_static("1.1 muster") },
    };
    let removed = match exchange.gateways_passed {
        0 => 0,
        passed => passed.saturating_sub(gateways_in(headers)),
    };
    for _ in 0..=removed {
        headers.append(VIA, entry.clone());
    }
}

pub(super) fn gateways_in(headers: &HeaderMap) -> usize {
    let entries = headers.get_all(VIA).into_iter();
    let entries = entries.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    entries.filter(|entry| entry.trim_ascii_end().ends_with(b" muster")).count()
}
