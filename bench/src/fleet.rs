//! The instances that fill a registry: one service of 100, and the rest in services of 10.

use std::{
    fmt::{self, Display, Formatter},
    net::Ipv4Addr,
};

use anyhow::{Result, ensure};

use crate::plan::Plan;

/// Long enough that nothing expires while other rows run.
pub(crate) const LEASE_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fleet {
    pub(crate) size: u64,
}

/// A service to look up, and how many instances it must have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Service {
    pub(crate) name: &'static str,
    pub(crate) size: usize,
}

impl Service {
    /// Fails unless `reply` has `marker` once for each instance.
    pub(crate) fn check(self, reply: &[u8], marker: &str) -> Result<()> {
        let listed = str::from_utf8(reply)?.matches(marker).count();
        ensure!(listed == self.size, "{} has {listed} instances", self.name);
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) service: String,
    pub(crate) id: String,
    pub(crate) ip: Ipv4Addr,
}

/// What each instance says of itself. `build` makes a record differ from the one that it replaces.
pub(crate) fn metadata(build: u64) -> String {
    format!(r#"{{"management.port":"8080","zone":"z1","build":"{build}"}}"#)
}

impl Fleet {
    pub(crate) const LARGE: Service = Service { name: "service-0", size: 100 };
    pub(crate) const SMALL: Service = Service { name: "service-10", size: 10 };

    pub(crate) fn usual(plan: Plan) -> Self {
        Self { size: plan.pick(10_000, 1_000) }
    }

    pub(crate) fn tenfold(plan: Plan) -> Self {
        Self { size: Self::usual(plan).size * 10 }
    }

    pub(crate) fn services(self) -> u64 {
        1 + (self.size - Self::LARGE.size as u64) / Self::SMALL.size as u64
    }

    /// The instance whose turn it is at operation `number`.
    pub(crate) fn member(self, number: u64) -> Member {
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
