//! The instances that fill a registry: one service of 100, and the rest in services of 10.

use std::{
    fmt::{self, Display, Formatter},
    net::Ipv4Addr,
};

/// Long enough that nothing expires while other rows run.
pub(super) const LEASE_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fleet {
    pub(super) size: u64,
}

/// A service to look up, and how many instances it must have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Service {
    pub(super) name: &'static str,
    pub(super) size: usize,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) service: String,
    pub(super) id: String,
    pub(super) ip: Ipv4Addr,
}

impl Fleet {
    pub(super) const LARGE: Service = Service { name: "service-0", size: 100 };
    pub(super) const SMALL: Service = Service { name: "service-10", size: 10 };

    pub(super) fn of(size: u64) -> Self {
        Self { size }
    }

    /// The instance whose turn it is at operation `number`.
    pub(super) fn member(self, number: u64) -> Member {
        let index = (number % self.size) as u32;
        let service = format!("service-{}", if index < 100 { 0 } else { index / 10 });
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + index);
        Member { id: format!("{ip}:{service}:8080"), service, ip }
    }
}

impl Display for Fleet {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{},000 instances", self.size / 1000)
    }
}
