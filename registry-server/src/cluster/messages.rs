//! Chitchat's messages as bytes. No other file knows their layout, so check this one when chitchat is upgraded.
//!
//! Chitchat can neither build a message from given keys nor change one. Muster needs both: to [push](Push) a change
//! without a round of gossip, and to [complete a peer's digest](complete_digest).

use bytes::Bytes;
use chitchat::{Chitchat, ChitchatId, NodeState, Serializable};

/// Chitchat stops a message at the first value that would take it past 64 kB, and a value can be nearly that large. So
/// even a message of this size may have more behind it.
pub(super) const MAY_BE_TRUNCATED: usize = 4 * 1024;

// A message begins with a magic number, the protocol's version and its own type.
const SYN: [u8; 4] = [0x53, 0xb0, 0, 0];
const SYN_ACK: [u8; 4] = [0x53, 0xb0, 0, 1];
const ACK: [u8; 4] = [0x53, 0xb0, 0, 2];

const UNCOMPRESSED_BLOCK: u8 = 2;
const NO_MORE_BLOCKS: u8 = 0;

const NODE: u8 = 0;
const KEY_VALUE: u8 = 1;

const SET: u8 = 0;
const EXPIRING: u8 = 2;

/// Whether the message is of a type that begins with a digest.
pub(super) fn has_digest(message: &[u8]) -> bool {
    message.starts_with(&SYN) || message.starts_with(&SYN_ACK)
}

/// Makes a peer's digest say that it is up to date with every third node that it leaves out.
///
/// Each node drops a dead one from its digest by a timer of its own, and one that has restarted is minutes behind the
/// others. Chitchat would send the dead node's state again in every round, ahead of all else. A peer that has really not
/// heard of a node learns of it from this one's digest, and then names it in its own.
pub(super) fn complete_digest(message: Bytes, engine: &Chitchat) -> Bytes {
    let withheld: Vec<_> = engine.scheduled_for_deletion_nodes().collect();
    // Not only the dead ones: a node that has just started takes seconds to tell which those are.
    let others = engine.node_states().keys().filter(|it| *it != engine.self_chitchat_id());
    let relayed: Vec<_> = others.filter(|it| !withheld.contains(it)).collect();
    add_to_digest(&message, &relayed).unwrap_or(message)
}

/// `None` if the message is too short to have a digest, or the digest has no room.
fn add_to_digest(message: &[u8], nodes: &[&ChitchatId]) -> Option<Bytes> {
    let (header, rest) = message.split_first_chunk::<4>()?;
    let (count, rest) = rest.split_first_chunk()?;
    let mut amended = header.to_vec();
    u16::from_le_bytes(*count).checked_add(nodes.len().try_into().ok()?)?.serialize(&mut amended);
    // The peer's own entries come later, and so replace these.
    for node in nodes {
        node.serialize(&mut amended);
        let (heartbeat, last_gc_version, max_version) = (0, 0, u64::MAX);
        amended.extend([heartbeat, last_gc_version, max_version].map(u64::to_le_bytes).concat());
    }
    amended.extend_from_slice(rest);
    Some(amended.into())
}

/// What this node has just written, as the `Ack` that a peer which has all the rest would be sent.
///
/// Chitchat finds what a peer lacks by looking at every key, while a push costs only as much as its own keys. The peer's
/// engine checks it like any other message, and ignores one that would leave a gap.
pub(super) struct Push {
    operations: Vec<u8>,
    version: u64,
}

impl Push {
    /// Begins with whatever is written to `own` next.
    pub(super) fn after(own: &NodeState) -> Self {
        let mut operations = vec![NODE];
        own.chitchat_id().serialize(&mut operations);
        own.last_gc_version().serialize(&mut operations);
        own.max_version().serialize(&mut operations);
        Self { operations, version: own.max_version() }
    }

    /// Adds a key if it has just changed. Call it after every write.
    pub(super) fn add(&mut self, own: &NodeState, key: &str) {
        let written = own.get_versioned(key).filter(|written| written.version > self.version);
        let Some(written) = written.filter(|_| self.block_length().is_some()) else { return };
        self.version = written.version;
        self.operations.push(KEY_VALUE);
        key.serialize(&mut self.operations);
        written.value.as_str().serialize(&mut self.operations);
        written.version.serialize(&mut self.operations);
        self.operations.push(if written.value.is_empty() { EXPIRING } else { SET });
    }

    /// `None` if it is too large for one block, and so is left to a round.
    pub(super) fn finish(self) -> Option<Bytes> {
        let length = self.block_length()?.to_le_bytes();
        let parts: [&[u8]; 5] =
            [&ACK, &[UNCOMPRESSED_BLOCK], &length, &self.operations, &[NO_MORE_BLOCKS]];
        Some(parts.concat().into())
    }

    fn block_length(&self) -> Option<u16> {
        self.operations.len().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::{iter, time::Duration};

    use chitchat::{ChitchatMessage, Deserializable};

    use super::*;
    use crate::cluster::{beacon::Checksum, gossip, sessions::NO_ADDRESS};

    /// What chitchat reads from the bytes. A message shows its contents in no other way.
    fn read(mut bytes: &[u8]) -> String {
        let message = ChitchatMessage::deserialize(&mut bytes).unwrap();
        assert!(bytes.is_empty(), "{message:?}");
        format!("{message:?}")
    }

    /// A round's first message, whose digest has version 77 of each of these nodes.
    fn syn(nodes: &[&ChitchatId]) -> Bytes {
        let mut syn = SYN.to_vec();
        u16::try_from(nodes.len()).unwrap().serialize(&mut syn);
        for node in nodes {
            node.serialize(&mut syn);
            [5_u64, 0, 77].iter().for_each(|number| number.serialize(&mut syn));
        }
        "cluster".serialize(&mut syn);
        syn.into()
    }

    #[test]
    fn a_digest_is_completed_even_with_a_node_that_has_only_just_been_heard_of() {
        let [own, named, omitted] = [1, 2, 3].map(|id| ChitchatId::new("http://a", id, NO_ADDRESS));
        let (config, seeds) = (gossip::config(own, Duration::ZERO), Default::default());
        let seeds = tokio::sync::watch::channel(seeds).1;
        let mut engine = Chitchat::with_chitchat_id_and_seeds(config, seeds, Vec::new());
        assert!(has_digest(&syn(&[])));
        assert_eq!(complete_digest(syn(&[]), &engine), syn(&[]));

        engine.reset_node_state_if_update(&named, iter::empty(), 1, 0);
        engine.reset_node_state_if_update(&omitted, iter::empty(), 1, 0);
        let read = read(&complete_digest(syn(&[&named]), &engine));
        assert!(read.contains("max_version: 77"), "{read}");
        assert_eq!(read.matches(&format!("max_version: {}", u64::MAX)).count(), 1, "{read}");
    }

    fn push(own: &mut NodeState, writes: &[(&str, &str)]) -> Option<Bytes> {
        let (mut push, mut checksum) = (Push::after(own), Checksum::default());
        for (key, value) in writes {
            checksum.write(own, key, (*value).into());
            push.add(own, key);
        }
        push.finish()
    }

    #[test]
    fn chitchat_reads_a_push_as_the_writes_that_changed_something() {
        let mut own = NodeState::for_test();
        push(&mut own, &[("same", "1"), ("gone", "1")]);
        let bytes = push(&mut own, &[("same", "1"), ("new", "ü"), ("absent", ""), ("gone", "")]);
        let read = read(&bytes.unwrap());
        assert!(read.starts_with("Ack"), "{read}");
        assert_eq!(read.matches("key: ").count(), 2, "{read}");
        for expected in [
            "test-node",
            "from_version_excluded: 2",
            "last_gc_version: 0",
            r#"key: "new", value: "ü", version: 3, status: Set"#,
            r#"key: "gone", value: "", version: 4, status: DeleteAfterTtl"#,
        ] {
            assert!(read.contains(expected), "{read}");
        }
    }

    #[test]
    fn a_push_is_complete_or_not_made() {
        let large = "v".repeat(40_000);
        assert!(push(&mut NodeState::for_test(), &[("a", &large)]).is_some());
        let writes = [("a", &*large), ("b", &*large), ("c", "1")];
        assert!(push(&mut NodeState::for_test(), &writes).is_none());
    }
}
