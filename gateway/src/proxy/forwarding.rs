//! Telling a backend who the client is and what it asked for: `Forwarded` and `X-Forwarded-*`.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{Entry, FORWARDED},
};

use super::{Exchange, list_items, remove_where};
use crate::table::Whole;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

#[derive(Default)]
pub(crate) struct Forwarding {
    /// The addresses of the proxies whose word is taken.
    pub(crate) trusted: Option<Whole>,
    /// The headers that are not written.
    pub(crate) omitted: Vec<HeaderName>,
}

impl Forwarding {
    /// Each header, with the word for it in Spring's switches.
    pub(crate) const X_FORWARDED: [(&str, HeaderName); 5] =
        [("for", FOR), ("proto", PROTO), ("host", HOST), ("port", PORT), ("prefix", PREFIX)];

    /// Drops an untrusted peer's claims. Returns whether the peer is trusted, and the client's address.
    pub(super) fn receive(&self, headers: &mut HeaderMap, peer: IpAddr) -> (bool, IpAddr) {
        let Some(trusted) = self.trusted.as_ref().filter(|it| it.matches(&peer.to_string())) else {
            remove_where(headers, |name| {
                // Some backends read `_` as `-`.
                matches!(name.as_str(), "forwarded" | "x-real-ip" | "x_real_ip")
                    || ["x-forwarded", "x_forwarded"]
                        .iter()
                        .any(|start| name.as_str().starts_with(start))
            });
            return (false, peer);
        };
        // Each proxy adds to the right, and whatever is left of the first stranger is that stranger's claim.
        let stranger = list_items(headers, &FOR).rfind(|address| !trusted.matches(address));
        (true, stranger.and_then(|address| address.parse().ok()).unwrap_or(peer))
    }

    /// Adds this hop after what a trusted proxy, or a filter, has said.
    pub(crate) fn write(&self, exchange: &Exchange, headers: &mut HeaderMap) {
        let (peer, scheme) = (exchange.peer.address, exchange.scheme());
        let host = exchange.host.as_ref().and_then(|host| host.to_str().ok());
        let ip = peer.ip().to_canonical().to_string();
        let port =
            match host.map(|host| host.rsplit_once(':').and_then(|(_, port)| port.parse().ok())) {
                Some(Some(port)) => port,
                Some(None) if exchange.peer.secure => 443,
                Some(None) => 80,
                None => exchange.port,
            };
        let stripped = match exchange.path() {
            "/" => Some(exchange.received.path()),
            sent => exchange.received.path().strip_suffix(sent),
        };
        let stripped = stripped.map(|it| it.trim_end_matches('/')).filter(|it| !it.is_empty());

        headers.reserve(8);
        let mut add = |name: HeaderName, value: Option<HeaderValue>| {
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
        };
        let (open, close) = if ip.contains(':') { ("[", "]") } else { ("", "") };
        let (named, peer_port) = (host.unwrap_or_default(), peer.port().to_string());
        let forwarded = [
            "proto=",
            scheme,
            ";host=\"",
            named,
            "\";for=\"",
            open,
            &ip,
            close,
            ":",
            &peer_port,
            "\"",
        ];
        add(FORWARDED, forwarded.concat().try_into().ok());
        add(FOR, ip.try_into().ok());
        add(PROTO, Some(HeaderValue::from_static(scheme)));
        add(HOST, exchange.host.clone());
        add(PORT, Some(port.into()));
        add(PREFIX, stripped.and_then(|prefix| prefix.as_bytes().try_into().ok()));
    }
}
