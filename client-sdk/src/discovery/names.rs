//! Fixed addresses whose hosts are names. The system resolves each again and again, and each of its IP addresses is an
//! instance.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use muster_net::Address;
use tokio_util::task::AbortOnDropHandle;

use super::{Instance, Roster};
use crate::task;

/// The system's resolver does not tell a record's lifetime. Its own cache, where it has one, keeps to that.
const INTERVAL: Duration = Duration::from_secs(10);

/// Until a name has been resolved it is one instance, which resolves it when it connects.
pub(crate) fn resolving(addresses: Vec<Address>) -> Roster {
    let look_up = |host: String| async move {
        Ok(tokio::net::lookup_host((host, 0)).await?.map(|socket| socket.ip()).collect())
    };
    resolving_with(addresses, look_up)
}

fn resolving_with<F>(
    addresses: Vec<Address>,
    look_up: impl Fn(String) -> F + Send + Sync + 'static,
) -> Roster
where
    F: Future<Output = io::Result<Vec<IpAddr>>> + Send,
{
    let roster = Roster::fixed(addresses.clone());
    let is_name = |address: &Address| address.host().parse::<IpAddr>().is_err();
    if !addresses.iter().any(is_name) || tokio::runtime::Handle::try_current().is_err() {
        return roster;
    }
    let fed = roster.clone();
    let feeding = task::spawn("resolves a client's addresses", async move {
        let mut names: Vec<_> = addresses.into_iter().map(Name::new).collect();
        loop {
            let lookups = names.iter_mut().filter(|name| is_name(&name.address));
            let lookups: Vec<_> =
                lookups.map(|name| name.update(look_up(name.address.host().to_owned()))).collect();
            join_all(lookups).await;
            let instances: Vec<_> = names.iter().flat_map(Name::instances).collect();
            fed.replace_if_changed(instances);
            tokio::time::sleep(INTERVAL).await;
        }
    });
    roster.used(Arc::new(AbortOnDropHandle::new(feeding)))
}

struct Name {
    address: Address,
    /// Sorted, and empty until it has been resolved.
    ips: Vec<IpAddr>,
    moved: Option<SystemTime>,
}

impl Name {
    fn new(address: Address) -> Self {
        Self { address, ips: Vec::new(), moved: None }
    }

    /// After a failure, the last addresses stay.
    async fn update(&mut self, lookup: impl Future<Output = io::Result<Vec<IpAddr>>>) {
        let Ok(mut ips) = lookup.await else { return };
        ips.sort();
        ips.dedup();
        if !self.ips.is_empty() && !self.ips.iter().any(|ip| ips.contains(ip)) {
            self.moved = Some(SystemTime::now());
        }
        self.ips = ips;
    }

    fn instances(&self) -> Vec<Instance> {
        let spread = spread(&self.address, &self.ips);
        if spread.len() > 1 {
            return spread;
        }
        // A name with one address is resolved for each connection, so a container that restarts elsewhere is found at
        // once. A new start time makes it a new instance, which leaves the connections to the old address.
        vec![Instance { up_since: self.moved, ..Instance::at(self.address.clone()) }]
    }
}

/// An instance for each of a name's addresses. The name stays the host, for TLS and for the `Host` header.
///
/// A name with both families usually has each machine twice. So the IPv4 addresses are the instances, and each has an
/// IPv6 address to fall back on.
pub(super) fn spread(address: &Address, ips: &[IpAddr]) -> Vec<Instance> {
    let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = ips.iter().partition(|ip| ip.is_ipv4());
    let (own, spare) = if v4.is_empty() { (v6, v4) } else { (v4, v6) };
    let mut spare = spare.into_iter().cycle();
    let instance = |ip| Instance {
        id: SocketAddr::new(ip, address.port()).to_string(),
        ..Instance::at(address.clone().resolved_to([ip].into_iter().chain(spare.next())))
    };
    own.into_iter().map(instance).collect()
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_address_of_a_name_is_an_instance_and_the_name_is_resolved_again() {
        let answer = Arc::new(Mutex::new(""));
        let given = answer.clone();
        let addresses = ["stock:81", "127.0.0.9:82"].map(|it| it.parse().unwrap());
        let roster = resolving_with(addresses.into(), move |host| {
            assert_eq!(host, "stock");
            let ips = given.lock().split(' ').map(|ip| ip.parse().map_err(io::Error::other));
            std::future::ready(ips.collect())
        });
        let after = async |ips| {
            *answer.lock() = ips;
            tokio::time::sleep(INTERVAL + Duration::from_millis(1)).await;
            let view = roster.view();
            (view.instances().iter().map(|it| &*it.id).collect::<Vec<_>>().join(" "), view)
        };
        let (ids, one) = after("::1 127.0.0.1").await;
        assert_eq!((&*ids, one.version()), ("127.0.0.9:82 stock:81", 1));
        let (_, moved) = after("127.0.0.2").await;
        assert!(moved.instances()[1].up_since.is_some());

        let (ids, two) = after("127.0.0.3 127.0.0.2 ::1").await;
        assert_eq!(ids, "127.0.0.2:81 127.0.0.3:81 127.0.0.9:82");
        let address = &two.instances()[1].address;
        assert_eq!(format!("{address} {:?}", address.ips()), "stock:81 [127.0.0.3, ::1]");
        assert_eq!(after("a failure").await.1.version(), two.version());

        drop(roster);
        tokio::time::sleep(INTERVAL).await;
        assert_eq!(Arc::strong_count(&answer), 1, "the task has outlived its roster");
    }
}
