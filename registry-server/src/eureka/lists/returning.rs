//! Leaves a client the instances that it knew before this node started, for as long as the node is refilling.
//!
//! A client with a list asks for a delta and applies it, which only adds what the node knows. If the hashes then differ,
//! it asks for the whole list at once, and would replace its own with that. Refusing that one request is enough.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use super::List;
use super::recent::Recent;
use crate::model::Tick;

const REMEMBERED: usize = 100_000;
/// Time to read and apply the largest delta.
const FOLLOWS_WITHIN: Duration = Duration::from_secs(5);

/// What the clients of one kind at one address have asked for. Nothing in a request tells them apart.
#[derive(Default)]
enum History {
    #[default]
    Nothing,
    BeganWithFullList,
    BeganWithDelta {
        latest: Tick,
    },
}

pub(super) struct Returning {
    clients: Recent<(IpAddr, u64), History>,
    hasher: RandomState,
}

impl Default for Returning {
    fn default() -> Self {
        Self { clients: Recent::new(REMEMBERED), hasher: RandomState::new() }
    }
}

impl Returning {
    /// Notes a request, and says whether its answer would replace a list from before.
    pub(super) fn would_replace(
        &mut self,
        list: &List,
        (address, user_agent): (IpAddr, &[u8]),
        now: Tick,
    ) -> bool {
        self.clients.with(&(address, self.hasher.hash_one(user_agent)), |history| {
            match (list, &*history) {
                (List::Full, History::BeganWithDelta { latest }) => {
                    return now < *latest + FOLLOWS_WITHIN;
                }
                (List::Full, History::Nothing) => *history = History::BeganWithFullList,
                (List::Delta, History::Nothing | History::BeganWithDelta { .. }) => {
                    *history = History::BeganWithDelta { latest: now };
                }
                _ => {}
            }
            false
        })
    }

    pub(super) fn age(&mut self) {
        self.clients.age();
    }
}
