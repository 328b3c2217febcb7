//! What this node has just written, as the gossip message that a peer which has all the rest would be sent.
//!
//! Chitchat finds what a peer lacks by looking at every key. A push costs only as much as its own keys. It is an `Ack`
//! in chitchat's wire format, so the peer's engine checks it like any other, and ignores one that would leave a gap.

use bytes::Bytes;
use chitchat::{NodeState, Serializable};

use super::header::ACK;

const UNCOMPRESSED_BLOCK: u8 = 2;
const NO_MORE_BLOCKS: u8 = 0;

const NODE: u8 = 0;
const KEY_VALUE: u8 = 1;

const SET: u8 = 0;
const EXPIRING: u8 = 2;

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
    use chitchat::{ChitchatMessage, Deserializable};

    use super::*;
    use crate::cluster::beacon::Tally;

    fn push(own: &mut NodeState, writes: &[(&str, &str)]) -> Option<Bytes> {
        let (mut push, mut tally) = (Push::after(own), Tally::default());
        for (key, value) in writes {
            tally.write(own, key, (*value).into());
            push.add(own, key);
        }
        push.finish()
    }

    #[test]
    fn chitchat_reads_a_push_as_the_writes_that_changed_something() {
        let mut own = NodeState::for_test();
        push(&mut own, &[("same", "1"), ("gone", "1")]);
        let bytes = push(&mut own, &[("same", "1"), ("new", "ü"), ("absent", ""), ("gone", "")]);
        let mut unread = bytes.as_deref().unwrap();
        // A message shows its contents in no other way.
        let read = format!("{:?}", ChitchatMessage::deserialize(&mut unread).unwrap());
        assert!(unread.is_empty() && read.starts_with("Ack"), "{read}");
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
    fn a_push_is_whole_or_not_made() {
        let large = "v".repeat(40_000);
        assert!(push(&mut NodeState::for_test(), &[("a", &large)]).is_some());
        let writes = [("a", &*large), ("b", &*large), ("c", "1")];
        assert!(push(&mut NodeState::for_test(), &writes).is_none());
    }
}
