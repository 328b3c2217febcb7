//! A limit on what clients may open, such as watches. It is counted by address, so one client cannot lock out the others.

use std::{collections::HashMap, net::IpAddr};

/// Counts what each client has open. One client may fill the limit, as a proxy in front of the registry needs to. But what
/// the largest client has does not count against the others, so the total can reach twice the limit and no more.
#[derive(Debug, Default)]
pub(crate) struct Quota {
    held: HashMap<IpAddr, usize>,
    total: usize,
}

impl Quota {
    /// Counts one more for `client`, if there is room.
    pub(crate) fn take(&mut self, client: IpAddr, limit: usize) -> bool {
        if self.total >= limit {
            let largest = self.held.values().copied().max().unwrap_or(0);
            let own = self.held.get(&client).copied().unwrap_or(0);
            if own == largest || self.total - largest >= limit {
                return false;
            }
        }
        *self.held.entry(client).or_default() += 1;
        self.total += 1;
        true
    }

    pub(crate) fn give_back(&mut self, client: IpAddr) {
        self.total -= 1;
        match self.held.get_mut(&client) {
            Some(held @ 2..) => *held -= 1,
            _ => _ = self.held.remove(&client),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_fills_the_limit_leaves_the_others_theirs() {
        let (mut quota, host) = (Quota::default(), |number| IpAddr::from([127, 0, 0, number]));
        assert_eq!((0..20).filter(|_| quota.take(host(1), 10)).count(), 10);
        assert_eq!((2..22).filter(|number| quota.take(host(*number), 10)).count(), 10);
        (0..10).for_each(|_| quota.give_back(host(1)));
        assert!(!quota.take(host(2), 10));
        quota.give_back(host(3));
        assert!(quota.take(host(2), 10));
    }
}
