//! The key that a node writes last in every batch, and at intervals when it has nothing else to say.
//!
//! Chitchat delivers a node's keys in the order in which they were written, so a new beacon shows that the node is alive
//! and that what it said before has arrived. But a node that relays it may be midway through a later batch, and leave out
//! a key that it has already overwritten. So the beacon also holds a tally of the versions of the keys that it follows.

use chitchat::NodeState;

pub(super) const KEY: &str = "b";

/// The sum of the versions of this node's keys that have a value.
#[derive(Debug, Default)]
pub(super) struct Tally(u64);

impl Tally {
    /// Writes a key, or withdraws it if `value` is empty.
    pub(super) fn write(&mut self, own: &mut NodeState, key: &str, value: String) {
        self.0 = self.0.wrapping_sub(weight(own, key));
        if !value.is_empty() {
            own.set(key, value);
        } else if own.contains_key(key) {
            // Listeners never hear of a deletion, but do hear of a value that expires.
            own.set_with_ttl(key, value);
        }
        self.0 = self.0.wrapping_add(weight(own, key));
    }

    pub(super) fn write_beacon(&self, own: &mut NodeState) {
        own.set(KEY, text(own.max_version() + 1, self.0));
    }
}

/// Whether a copy of a node's state is exactly what that node had at its last beacon.
pub(super) fn is_whole(copy: &NodeState) -> bool {
    let keys =
        copy.key_values_including_deleted().filter(|(key, it)| *key != KEY && !it.value.is_empty());
    let tally = keys.map(|(_, it)| it.version).fold(0, u64::wrapping_add);
    copy.get(KEY) == Some(&text(copy.max_version(), tally))
}

/// The version that a beacon was written at.
pub(super) fn version(beacon: &str) -> Option<u64> {
    beacon.split(' ').next()?.parse().ok()
}

fn weight(state: &NodeState, key: &str) -> u64 {
    state.get_versioned(key).filter(|it| !it.value.is_empty()).map_or(0, |it| it.version)
}

fn text(version: u64, tally: u64) -> String {
    format!("{version} {tally}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_whole_only_at_a_beacon_and_with_every_key() {
        let (mut own, mut tally) = (NodeState::for_test(), Tally::default());
        for (key, value) in [("x", "1"), ("y", "1"), ("x", "2"), ("y", ""), ("z", "1")] {
            tally.write(&mut own, key, value.into());
            assert!(!is_whole(&own));
            tally.write_beacon(&mut own);
            assert!(is_whole(&own));
        }
        let mut without_z = NodeState::for_test();
        without_z.set_max_version(own.get_versioned("x").unwrap().version - 1);
        without_z.set("x", "2");
        without_z.set_max_version(own.max_version() - 1);
        without_z.set(KEY, own.get(KEY).unwrap());
        assert!(!is_whole(&without_z));
    }
}
