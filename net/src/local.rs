//! Finds the address that an instance registers when none is configured.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::net::{UdpSocket, lookup_host};

use super::Address;

/// The address at which other machines most likely reach this one: the one that routes to `peer`, or else
/// [`interface_ip`].
pub async fn local_ip(peer: Option<&Address>) -> IpAddr {
    let routed = match peer {
        Some(peer) => route_to(peer).await.filter(|ip| !ip.is_loopback()),
        None => None,
    };
    routed.unwrap_or_else(interface_ip)
}

/// Connecting a UDP socket sends nothing, but makes the kernel choose the source address.
async fn route_to(peer: &Address) -> Option<IpAddr> {
    let peer = lookup_host((peer.host(), peer.port())).await.ok()?.next()?;
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(peer).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The address of the first interface that is not loopback. A machine with no network gets loopback.
pub fn interface_ip() -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces
        .iter()
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    usable
        .map(if_addrs::Interface::ip)
        .min_by_key(IpAddr::is_ipv6)
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
}
