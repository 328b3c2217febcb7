//! The proxies in front of the gateway, and finding the client's address in what they say.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
    sync::LazyLock,
};

use anyhow::bail;
use http::{HeaderMap, header::FORWARDED};
use ipnet::IpNet;

use super::forwarding::FOR;
use crate::regex::{Budget, Regex};

/// The address of a client that a proxy did not name. It must not be the proxy's own, which allow-lists often admit.
const UNKNOWN: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// The networks that cannot be reached from the internet. Tomcat trusts the same ones by default.
pub(crate) const PRIVATE_NETWORKS: &str = "10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, \
    172.16.0.0/12, 192.168.0.0/16, ::1, fc00::/7, fe80::/10";

static PRIVATE: LazyLock<Addresses> =
    LazyLock::new(|| PRIVATE_NETWORKS.parse().expect("they are networks"));

/// The peers whose forwarding headers are kept.
pub(crate) struct Proxies {
    addresses: Addresses,
    /// Files often trust `.*` only to have the headers passed on. That must not let any client choose its address.
    includes_everyone: bool,
}

enum Addresses {
    Networks(Vec<IpNet>),
    Pattern(Regex),
}

impl Proxies {
    pub(super) fn include(&self, address: IpAddr) -> bool {
        self.addresses.contain(address)
    }

    /// The address of the client behind `peer`, which is one of the proxies.
    pub(super) fn client(&self, headers: &HeaderMap, peer: IpAddr) -> IpAddr {
        let believed = if self.includes_everyone { &PRIVATE } else { &self.addresses };
        let standard = !headers.contains_key(FOR);
        // As bytes, since a proxy appends to the client's own line, which need not be text.
        let lines = headers.get_all(if standard { FORWARDED } else { FOR }).into_iter();
        let items = lines.flat_map(|line| line.as_bytes().split(|byte| b",;".contains(byte)));
        let hops = items.map(<[u8]>::trim_ascii).filter_map(|item| match standard {
            true => item.get(4..).filter(|_| item[..4].eq_ignore_ascii_case(b"for=")),
            false => Some(item).filter(|item| !item.is_empty()),
        });
        // Each proxy adds to the right, and whatever is left of the first untrusted address may be forged.
        let (mut hops, mut client) = (hops.rev(), peer);
        while let Some(hop) = hops.next().filter(|_| believed.contain(client)) {
            client = address_in(hop).unwrap_or(UNKNOWN);
        }
        client
    }
}

/// The last address in `X-Forwarded-For`, which the peer itself wrote.
pub(crate) fn last_forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let line = headers.get_all(FOR).into_iter().next_back()?;
    let hop = line.as_bytes().rsplit(|&byte| byte == b',').next()?;
    Some(address_in(hop.trim_ascii()).unwrap_or(UNKNOWN))
}

/// Reads an address that may have quotes, brackets, a zone and a port.
fn address_in(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim_start_matches(['"', '[']);
    let text = text.split([']', '%', '"']).next()?;
    let address = text.parse().ok().or_else(|| text.rsplit_once(':')?.0.parse().ok());
    address.as_ref().map(IpAddr::to_canonical)
}

impl FromStr for Proxies {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let addresses: Addresses = text.parse()?;
        Ok(Self { includes_everyone: addresses.contain(UNKNOWN), addresses })
    }
}

impl Addresses {
    fn contain(&self, address: IpAddr) -> bool {
        match (self, address) {
            (Self::Networks(networks), _) => networks.iter().any(|it| it.contains(&address)),
            (Self::Pattern(pattern), _)
                if pattern.matches(&address.to_string(), &Budget::default()) =>
            {
                true
            }
            // Patterns from Spring's files expect Java's spelling, which leaves out no zero.
            (Self::Pattern(pattern), IpAddr::V6(address)) => {
                let spelt = address.segments().map(|group| format!("{group:x}")).join(":");
                pattern.matches(&spelt, &Budget::default())
            }
            (Self::Pattern(_), IpAddr::V4(_)) => false,
        }
    }
}

impl FromStr for Addresses {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        match items.map(network).collect() {
            Some(networks) => Ok(Self::Networks(networks)),
            // As a pattern it would match no address, and the proxy would pass for the client.
            None if text.contains('/') => {
                bail!("expected addresses, or networks such as 10.0.0.0/8")
            }
            None => Ok(Self::Pattern(text.parse()?)),
        }
    }
}

/// Reads a network, or one address.
pub(crate) fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn a_clients_own_bytes_cannot_hide_what_a_proxy_appends() {
        let proxies: Proxies = PRIVATE_NETWORKS.parse().unwrap();
        let line = HeaderValue::from_bytes(b"\xff, 192.0.2.9").unwrap();
        let client = proxies.client(&HeaderMap::from_iter([(FOR, line)]), [127, 0, 0, 1].into());
        assert_eq!(client, IpAddr::from([192, 0, 2, 9]));
    }
}
