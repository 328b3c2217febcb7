//! The limit on a listener's connections, and how its clients share it.
//!
//! While there is room, one client may have any number, as a proxy in front of the server needs. Once there is none, a
//! new connection takes the place of one that has less claim to it, so that no client can lock the others out.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use slab::Slab;

use super::{
    client_of,
    connection_state::{ConnectionState, Order},
};

/// A connection that has been idle for less is probably about to be used.
const MIN_IDLE_TIME: Duration = Duration::from_secs(1);
/// A client that has much of the limit is all but sure to be in a sample, and a sample costs the same at any limit.
const SAMPLE_SIZE: usize = 32;

#[derive(Debug)]
pub(super) struct Admission {
    limit: usize,
    open: Arc<Mutex<Open>>,
}

#[derive(Debug, Default)]
struct Open {
    connections: Slab<Arc<ConnectionState>>,
    counts: HashMap<IpAddr, usize>,
}

/// A connection's place under the limit, which it has until this is dropped.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) connection: Arc<ConnectionState>,
    key: usize,
    open: Arc<Mutex<Open>>,
}

impl Admission {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, open: Arc::default() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.open.lock().connections.len() >= self.limit
    }

    pub(super) fn order_all(&self, order: Order) {
        let connections =
            Vec::from_iter(self.open.lock().connections.iter().map(|(_, it)| it.clone()));
        connections.iter().for_each(|connection| connection.give(order));
    }

    /// Finds a place for a connection from `address`, if need be by closing another.
    pub(super) fn admit(&self, address: SocketAddr) -> Option<Slot> {
        let (client, mut open) = (client_of(address.ip()), self.open.lock());
        if open.connections.len() >= self.limit {
            let Some(displaced) = open.displaced_by(client) else {
                tracing::warn!(address = %address.ip(), limit = self.limit, "refusing connections: the limit is reached");
                return None;
            };
            tracing::warn!(address = %displaced.address.ip(), limit = self.limit, "closing a connection to make room: the limit is reached");
            displaced.close();
        }
        *open.counts.entry(client).or_default() += 1;
        let connection = ConnectionState::new(address);
        let key = open.connections.insert(connection.clone());
        Some(Slot { connection, key, open: self.open.clone() })
    }
}

impl Open {
    /// An idle connection gives way to any client that has no more than its own has. A busy one gives way only to a client
    /// that has under half as many, so that two clients do not keep closing each other's.
    fn displaced_by(&self, client: IpAddr) -> Option<&ConnectionState> {
        let count = |client| self.counts.get(&client).copied().unwrap_or_default();
        let (own, keys) = (count(client), self.connections.len());
        let sample = (0..SAMPLE_SIZE.min(keys))
            .map(|nth| if keys <= SAMPLE_SIZE { nth } else { fastrand::usize(..keys) })
            .filter_map(|key| self.connections.get(key).filter(|other| !other.is_closed()));
        let candidates = sample.filter_map(|other| {
            let (theirs, idle_time) = (count(client_of(other.address.ip())), other.idle_time());
            let gives_way = idle_time >= MIN_IDLE_TIME && theirs >= own || theirs > 2 * (own + 1);
            gives_way.then_some(((theirs, idle_time), &**other))
        });
        candidates.max_by_key(|(rank, _)| *rank).map(|(_, connection)| connection)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (client, mut open) = (client_of(self.connection.address.ip()), self.open.lock());
        open.connections.remove(self.key);
        match open.counts.get_mut(&client) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = open.counts.remove(&client),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> SocketAddr {
        ([127, 0, 0, number], 1).into()
    }

    fn closed(slots: &[Slot]) -> usize {
        slots.iter().filter(|slot| slot.connection.is_closed()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_fills_the_limit_with_busy_connections_ends_with_its_share() {
        let admission = Admission::new(90);
        let mut first = Vec::from_iter((0..100).map_while(|_| admission.admit(host(1))));
        assert_eq!((first.len(), closed(&first)), (90, 0));
        let mut second = Vec::new();
        while let Some(slot) = admission.admit(host(2)) {
            second.push(slot);
            first.retain(|slot| !slot.connection.is_closed());
        }
        assert_eq!((first.len(), second.len()), (60, 30));
        assert!(admission.admit(host(1)).is_none());
        drop((first, second));
        assert!(admission.open.lock().counts.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_gives_way_but_not_to_a_client_that_has_more() {
        let admission = Admission::new(3);
        let slots = [1, 1, 2].map(|number| admission.admit(host(number)).unwrap());
        let requests = [0, 1].map(|nth| slots[nth].connection.begin_request());
        tokio::time::advance(MIN_IDLE_TIME).await;
        assert!(admission.admit(host(1)).is_none());
        drop(requests);
        assert!(admission.admit(host(1)).is_none(), "its own have only just been used");
        tokio::time::advance(MIN_IDLE_TIME).await;
        assert!(admission.admit(host(1)).is_some());
        assert_eq!((closed(&slots[..2]), closed(&slots[2..])), (1, 0));
    }
}
