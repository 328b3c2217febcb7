use std::{collections::BTreeMap, net::SocketAddr};

use muster_net::{Address, local_ip};
use muster_proto::registry as proto;

use crate::{Muster, discovery::Status};

/// How callers should name the machine that an instance runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// The IP address that the server is bound to or, if it is bound to all, the one that routes to the registry. It
    /// needs no DNS, so it works in containers.
    #[default]
    Ip,
    /// The machine's host name.
    Name,
    /// Exactly this name or address.
    Given(String),
}

impl From<&str> for Host {
    fn from(host: &str) -> Self {
        Self::Given(host.to_owned())
    }
}

/// What an application says about each instance that it registers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) host: Host,
    pub(crate) id: Option<String>,
    pub(crate) zone: String,
    pub(crate) version: String,
    pub(crate) weight: Option<u32>,
    pub(crate) metadata: BTreeMap<String, String>,
}

impl Profile {
    pub(super) fn instance(
        &self,
        service: &str,
        address: &Address,
        status: Status,
    ) -> proto::Instance {
        let (host, port) = (address.host(), address.port());
        proto::Instance {
            service: service.to_owned(),
            // Spring's form, so that operators see one kind of id.
            id: self.id.clone().unwrap_or_else(|| format!("{host}:{service}:{port}")),
            host: host.to_owned(),
            ip: host.parse::<std::net::IpAddr>().map(|ip| ip.to_string()).unwrap_or_default(),
            port: if address.is_secure() { 0 } else { port.into() },
            secure_port: if address.is_secure() { port.into() } else { 0 },
            zone: self.zone.clone(),
            weight: self.weight,
            version: self.version.clone(),
            metadata: self.metadata.clone(),
            status: proto::Status::from(status).into(),
        }
    }
}

impl Muster {
    /// The address at which callers reach a server bound to `bound`.
    pub(crate) async fn advertised(&self, bound: SocketAddr, secure: bool) -> Address {
        let host = match &self.profile().host {
            Host::Given(host) => host.clone(),
            Host::Name => gethostname::gethostname().to_string_lossy().into_owned(),
            Host::Ip if bound.ip().is_unspecified() => {
                local_ip(self.first_registry().as_ref()).await.to_string()
            }
            Host::Ip => bound.ip().to_string(),
        };
        Address::new(&host, bound.port(), secure)
    }
}
