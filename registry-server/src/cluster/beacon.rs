//! The key that a node writes last in every batch, and at intervals when it has nothing else to say.
//!
//! Chitchat delivers a node's keys in the order in which they were written, so a new beacon shows that the node is alive
//! and that what it said before has arrived. But a node that relays it may be midway through a later batch, and leave out
//! a key that it has already overwritten. So the beacon also carries a checksum of the keys written before it.

use chitchat::NodeState;

pub(super) const KEY: &str = "b";

/// The sum of the versions of this node's keys that have a value.
#[derive(Debug, Default)]
pub(super) struct Checksum(u64);

impl Checksum {
    /// Writes a key, or withdraws it if `value` is empty.
    pub(super) fn write(&mut self, own: &mut NodeState, key: &str, value: String) {
        self.0 = self.0.wrapping_sub(live_version(own, key));
        if !value.is_empty() {
            own.set(key, value);
        } else if own.contains_key(key) {
            // Listeners never hear of a deletion, but do hear of a value that expires.
            own.set_with_ttl(key, value);
        }
        self.0 = self.0.wrapping_add(live_version(own, key));
    }

    pub(super) fn write_beacon(&self, own: &mut NodeState) {
        own.set(KEY, text(own.max_version() + 1, self.0));
    }
}

/// Whether a copy of a node's state is exactly what that node had at its last beacon.
pub(super) fn is_complete(copy: &NodeState) -> bool {
    let keys =
        copy.key_values_including_deleted().filter(|(key, it)| *key != KEY && !it.value.is_empty());
    let checksum = keys.map(|(_, it)| it.version).fold(0, u64::wrapping_add);
    copy.get(KEY) == Some(&text(copy.max_version(), checksum))
}

/// The version that a beacon was written at.
pub(super) fn version(beacon: &str) -> Option<u64> {
    beacon.split(' ').next()?.parse().ok()
}

/// The version of a key that has a value, or else 0.
fn live_version(state: &NodeState, key: &str) -> u64 {
    state.get_versioned(key).filter(|it| !it.value.is_empty()).map_or(0, |it| it.version)
}

fn text(version: u64, checksum: u64) -> String {
    format!("{version} {checksum}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_complete_only_at_a_beacon_and_with_every_key() {
        let (mut own, mut checksum) = (NodeState::for_test(), Checksum::default());
        for (key, value) in [("x", "1"), ("y", "1"), ("x", "2"), ("y", ""), ("z", "1")] {
            checksum.write(&mut own, key, value.into());
            assert!(!is_complete(&own));
            checksum.write_beacon(&mut own);
            assert!(is_complete(&own));
        }
        let mut without_z = NodeState::for_test();
        without_z.set_max_version(own.get_versioned("x").unwrap().version - 1);
        without_z.set("x", "2");
        without_z.set_max_version(own.max_version() - 1);
        without_z.set(KEY, own.get(KEY).unwrap());
        assert!(!is_complete(&without_z));
    }
}
