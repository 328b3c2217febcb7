//! What a server can tell about a request before it reads it: whether it is gRPC, and where it comes from.

use std::net::{IpAddr, Ipv6Addr};

use http::{HeaderMap, header::CONTENT_TYPE};

/// Whether a request with these headers is a gRPC call.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// The address under which limits count a client. On the internet one IPv6 host has a whole /64 to
/// choose from, so that counts as one client.
pub fn client_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if matches!(address.segments()[0], 0x2000..0x4000) => {
            Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()
        }
        address => address,
    }
}

/// Whether a proxy passed the request on, so that the connection's address says nothing of who sent it. A mesh's sidecar
/// adds only `X-Forwarded-Proto`, and does not count.
pub fn is_proxied(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| {
        matches!(
            name.as_str(),
            "forwarded" | "via" | "x-forwarded-for" | "x-forwarded-host" | "x-real-ip"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_ipv6_addresses_are_counted_by_their_network() {
        let client = |address: &str| client_of(address.parse().unwrap()).to_string();
        assert_eq!(client("2001:db8:0:1:a:b:c:d"), "2001:db8:0:1::");
        assert_eq!(client("fd00::7"), "fd00::7");
        assert_eq!(client("::ffff:192.0.2.1"), "192.0.2.1");
    }
}
