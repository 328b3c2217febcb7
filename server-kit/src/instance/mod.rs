//! Calling the instances that the registry lists: who they are, where their management endpoints listen, and whether
//! they may be shown credentials.

mod watch;

use std::net::IpAddr;

use ipnet::IpNet;
use muster_net::{Address, Credentials, Dialer, HttpLink, ServerUrl};
use muster_proto::registry::{Instance, Listing};
use serde::{Deserialize, Serialize};
use tokio::{net::lookup_host, time::timeout};

pub use self::watch::{FleetEvent, FleetWatch, watch_node};

/// A range of addresses in a server's settings, such as `10.0.0.0/8`, or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map(Self).map_err(|_| "expected an IP address, or a range such as 10.0.0.0/8")
    }
}

/// Where an application's management endpoints, which Spring calls the actuator, listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Management {
    address: Address,
    /// No anonymous caller can have chosen the address.
    trusted: bool,
}

/// A connection to an application's management endpoints, which opens at its first request.
#[derive(Debug)]
pub struct ManagementLink {
    /// It sends the credentials, unless they are withheld.
    pub link: HttpLink,
    /// There are credentials for the application, and it is not shown them.
    pub withheld: bool,
}

impl Management {
    /// The endpoints of a registered instance, or `None` if it has no valid port.
    ///
    /// Unless `tls` says otherwise, TLS is used whenever the instance has a port for it.
    pub fn of(listing: &Listing, tls: Option<bool>) -> Option<Self> {
        let Instance { host, port, secure_port, metadata, .. } = listing.instance.as_ref()?;
        let tls = tls.unwrap_or(*secure_port != 0);
        let own = if tls { [*secure_port, *port] } else { [*port, *secure_port] };
        // Spring repeats the application's own port here when there is no port for management alone.
        let apart = metadata.get("management.port").and_then(|port| port.trim().parse().ok());
        let ports = apart.filter(|port| !own.contains(port)).into_iter().chain(own);
        let port = ports.filter_map(|port| u16::try_from(port).ok()).find(|port| *port != 0)?;
        Some(Self { address: Address::new(host, port, tls), trusted: listing.restricted })
    }

    /// The endpoints of an application whose address the operator configured.
    pub fn given(address: Address) -> Self {
        Self { address, trusted: true }
    }

    /// The host and port.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// A link that sends `credentials` only if no anonymous caller can have chosen the address, or if it is in one of
    /// the `trusted` networks.
    pub async fn link(
        &self,
        dialer: &Dialer,
        credentials: Option<&Credentials>,
        trusted: &[Network],
    ) -> ManagementLink {
        let (mut dialer, mut withheld) = (dialer.clone(), credentials.is_some() && !self.trusted);
        if withheld && !trusted.is_empty() {
            let mut ips = resolve(&self.address).await;
            ips.retain(|ip| trusted.iter().any(|Network(range)| range.contains(ip)));
            if !ips.is_empty() {
                // Connect to the addresses that were checked: whoever controls the name could answer a second lookup
                // differently.
                (dialer, withheld) = (dialer.pinned_to(ips), false);
            }
        }
        let url = ServerUrl::from(self.address.clone());
        let url = url.or_credentials(credentials.filter(|_| !withheld));
        ManagementLink { link: HttpLink::new(url, dialer), withheld }
    }
}

/// The IP addresses of a host. There are none if the lookup fails or hangs.
pub async fn resolve(address: &Address) -> Vec<IpAddr> {
    let lookup = timeout(Dialer::DEFAULT_TIMEOUT, lookup_host((address.host(), address.port())));
    let found = lookup.await.into_iter().flatten().flatten();
    found.map(|socket| socket.ip().to_canonical()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(host: &str, port: u32, secure_port: u32, management: &str) -> Listing {
        let metadata = [("management.port".to_owned(), management.to_owned())].into();
        let instance =
            Instance { host: host.into(), port, secure_port, metadata, ..Instance::default() };
        Listing { instance: Some(instance), ..Listing::default() }
    }

    #[test]
    fn tls_is_preferred_and_a_port_for_management_alone_wins() {
        for (port, secure_port, management, tls, expected) in [
            (80, 443, "80", None, Some((443, true))),
            (80, 443, "443", None, Some((443, true))),
            (80, 443, "9000", None, Some((9000, true))),
            (80, 443, "443", Some(false), Some((80, false))),
            (80, 0, "80", Some(true), Some((80, true))),
            (80, 0, "9000", None, Some((9000, false))),
            (80, 0, "70000", None, Some((80, false))),
            (80, 0, "-1", None, Some((80, false))),
            (0, 0, "0", None, None),
        ] {
            let found = Management::of(&listing("127.0.0.1", port, secure_port, management), tls);
            let found = found.map(|it| (it.address.port(), it.address.is_secure()));
            assert_eq!(found, expected, "{port}, {secure_port}, {management}, {tls:?}");
        }
    }

    #[tokio::test]
    async fn credentials_go_only_to_a_restricted_name_or_a_trusted_network() {
        let credentials = Credentials::basic("monitor", "secret");
        for (host, restricted, network, shown) in [
            ("127.0.0.1", false, None, false),
            ("127.0.0.1", true, None, true),
            ("127.0.0.1", false, Some(" 127.0.0.1 "), true),
            ("127.0.0.2", false, Some("127.0.0.1"), false),
            ("::ffff:127.0.0.2", false, Some("127.0.0.0/8"), true),
            ("localhost", false, Some("127.0.0.0/8"), true),
            ("localhost", false, Some("127.9.0.0/16"), false),
        ] {
            let listing = Listing { restricted, ..listing(host, 80, 0, "") };
            let trusted = network.map(|text| Network::try_from(text.to_owned()).unwrap());
            let management = Management::of(&listing, None).unwrap();
            let ManagementLink { link, withheld } =
                management.link(&Dialer::default(), Some(&credentials), trusted.as_slice()).await;
            assert_eq!((link.url().credentials().is_some(), !withheld), (shown, shown), "{host}");
        }
    }
}
