//! An instance as callers see it, and its conversions to and from the registry's messages.

use std::{collections::BTreeMap, net::IpAddr, time::SystemTime};

use muster_net::Address;
use muster_proto::registry as proto;

/// Whether an instance should be called. Only [`Up`](Self::Up) instances are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Ready for calls.
    Up,
    /// Running, but its health checks fail.
    Down,
    /// Not ready yet.
    Starting,
    /// Taken out of traffic, by an operator or by itself.
    OutOfService,
    /// Finishing its work before it stops.
    Draining,
    /// It did not say.
    Unknown,
}

/// One running copy of a service, with an operator's edits applied.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// Unique within the service.
    pub id: String,
    /// Where to connect: the TLS port if it has one.
    pub address: Address,
    /// Whether it should be called.
    pub status: Status,
    /// Its zone, or empty.
    pub zone: String,
    /// Its share of traffic, relative to its siblings. 1 unless set.
    pub weight: u32,
    /// The version of its code, or empty.
    pub version: String,
    /// Whatever else it reports.
    pub metadata: BTreeMap<String, String>,
    /// When it first became [`Status::Up`], if that is known.
    pub up_since: Option<SystemTime>,
    /// The registry vouches that a user with credentials registered it. Send credentials only to such instances.
    pub vouched: bool,
}

impl Instance {
    /// An instance that is up at `address`, which is also its id.
    pub fn at(address: Address) -> Self {
        Self {
            id: address.to_string(),
            address,
            status: Status::Up,
            zone: String::new(),
            weight: 1,
            version: String::new(),
            metadata: BTreeMap::new(),
            up_since: None,
            vouched: false,
        }
    }

    pub(crate) fn from_listing(listing: proto::Listing) -> Option<Self> {
        let instance = listing.instance?;
        let secure = instance.secure_port != 0;
        let port = if secure { instance.secure_port } else { instance.port };
        Some(Self {
            address: Address::new(&instance.host, port.try_into().ok()?, secure),
            // A status from a later registry is not `Up`.
            status: proto::Status::try_from(instance.status).map_or(Status::Unknown, Status::from),
            weight: instance.weight.unwrap_or(1),
            id: instance.id,
            zone: instance.zone,
            version: instance.version,
            metadata: instance.metadata,
            up_since: listing.up_since.and_then(|time| time.try_into().ok()),
            vouched: listing.vouched,
        })
    }

    pub(crate) fn into_listing(self, service: &str) -> proto::Listing {
        let (host, port, secure) =
            (self.address.host(), self.address.port().into(), self.address.is_secure());
        let instance = proto::Instance {
            service: service.to_owned(),
            id: self.id,
            host: host.to_owned(),
            ip: host.parse::<IpAddr>().map(|ip| ip.to_string()).unwrap_or_default(),
            port: if secure { 0 } else { port },
            secure_port: if secure { port } else { 0 },
            zone: self.zone,
            weight: Some(self.weight).filter(|weight| *weight != 1),
            version: self.version,
            metadata: self.metadata,
            status: proto::Status::from(self.status).into(),
        };
        let (up_since, vouched) = (self.up_since.map(Into::into), self.vouched);
        proto::Listing { instance: Some(instance), up_since, vouched, ..Default::default() }
    }
}

impl From<Address> for Instance {
    fn from(address: Address) -> Self {
        Self::at(address)
    }
}

impl From<proto::Status> for Status {
    fn from(status: proto::Status) -> Self {
        match status {
            proto::Status::Unspecified | proto::Status::Up => Self::Up,
            proto::Status::Down => Self::Down,
            proto::Status::Starting => Self::Starting,
            proto::Status::OutOfService => Self::OutOfService,
            proto::Status::Draining => Self::Draining,
            proto::Status::Unknown => Self::Unknown,
        }
    }
}

impl From<Status> for proto::Status {
    fn from(status: Status) -> Self {
        match status {
            Status::Up => Self::Up,
            Status::Down => Self::Down,
            Status::Starting => Self::Starting,
            Status::OutOfService => Self::OutOfService,
            Status::Draining => Self::Draining,
            Status::Unknown => Self::Unknown,
        }
    }
}
