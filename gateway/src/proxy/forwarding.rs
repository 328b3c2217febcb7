//! Telling a backend who the client is and what it asked for: `Forwarded` and `X-Forwarded-*`.

use std::{net::IpAddr, ops::Range};

use bytes::BytesMut;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{Entry, FORWARDED},
};

use super::{Exchange, Proxies, remove_where};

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
        let host = exchange.host.as_ref().map(HeaderValue::as_bytes);
        let port = match host.map(port_of) {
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
        let mut text = Text(BytesMut::with_capacity(96 + host.len() + stripped.len()));
        text.add("proto=").add(scheme).add(";host=\"").add(host).add("\";for=\"");
        let address = text.add_address(peer.ip().to_canonical());
        let forwarded = 0..text.add(":").add_number(peer.port()).add("\"").len();
        let port = forwarded.end..text.add_number(port).len();
        let prefix = port.end..text.add(stripped).len();
        let text = text.0.freeze();
        let part = |range: Range<usize>| {
            (!range.is_empty()).then(|| HeaderValue::from_maybe_shared(text.slice(range)).ok())?
        };

        headers.reserve(8);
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
            Entry::Occupied(mut entry) => {
                let lines: Vec<_> =
                    entry.iter().chain([&value]).map(HeaderValue::as_bytes).collect();
                let joined = HeaderValue::try_from(lines.join(&b','));
                entry.insert(joined.expect("its parts were valid"));
            }
        }
    }
}

fn port_of(host: &[u8]) -> Option<u16> {
    let colon = host.iter().rposition(|&byte| byte == b':')?;
    str::from_utf8(&host[colon + 1..]).ok()?.parse().ok()
}

struct Text(BytesMut);

impl Text {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    fn add_number(&mut self, number: u16) -> &mut Self {
        self.add(itoa::Buffer::new().format(number))
    }

    /// Returns where the address is, without the brackets of IPv6.
    fn add_address(&mut self, address: IpAddr) -> Range<usize> {
        let start = self.len();
        match address {
            IpAddr::V4(address) => {
                let [first, rest @ ..] = address.octets();
                self.add_number(first.into());
                for octet in rest {
                    self.add(".").add_number(octet.into());
                }
                start..self.len()
            }
            IpAddr::V6(address) => start + 1..self.add(format!("[{address}]")).len() - 1,
        }
    }
}
