//! Keeping a dead node's state from a peer that has finished with it.
//!
//! Each node drops a dead one from its digest by a timer of its own, and one that has restarted is minutes behind the
//! others. Chitchat takes the omission for ignorance: it would send that state again in every round, ahead of all else.
//! A peer that really is ignorant learns of the node from this one's digest, and then names it in its own.

use bytes::Bytes;
use chitchat::{ChitchatId, Serializable};

use super::header::{SYN, SYN_ACK};

/// Whether the message is of a type that begins with a digest.
pub(super) fn is_in(message: &[u8]) -> bool {
    message.starts_with(&SYN) || message.starts_with(&SYN_ACK)
}

/// Makes a message's digest claim everything of each of `nodes` that it omits.
pub(super) fn with_all_of(message: Bytes, nodes: &[&ChitchatId]) -> Bytes {
    let Some((&[a, b, c, d, low, high], rest)) = message.split_first_chunk::<6>() else {
        return message;
    };
    let Ok(count) = u16::try_from(usize::from(u16::from_le_bytes([low, high])) + nodes.len())
    else {
        return message;
    };
    let mut amended = vec![a, b, c, d];
    count.serialize(&mut amended);
    // The peer's own entries come later, and so replace these.
    for node in nodes {
        node.serialize(&mut amended);
        let (heartbeat, last_gc_version, max_version) = (0, 0, u64::MAX);
        for number in [heartbeat, last_gc_version, max_version] {
            amended.extend(u64::to_le_bytes(number));
        }
    }
    amended.extend_from_slice(rest);
    amended.into()
}

#[cfg(test)]
mod tests {
    use chitchat::{ChitchatMessage, Deserializable};

    use super::*;
    use crate::cluster::switchboard::NOWHERE;

    #[test]
    fn an_omitted_node_needs_nothing_and_a_named_one_keeps_its_version() {
        let [named, omitted] = [1, 2].map(|id| ChitchatId::new("http://a", id, NOWHERE));
        let mut syn = SYN.to_vec();
        1_u16.serialize(&mut syn);
        named.serialize(&mut syn);
        [5_u64, 0, 77].iter().for_each(|number| number.serialize(&mut syn));
        "cluster".serialize(&mut syn);
        assert!(is_in(&syn));

        let amended = with_all_of(syn.into(), &[&named, &omitted]);
        let mut unread = &*amended;
        // A message shows its contents in no other way.
        let read = format!("{:?}", ChitchatMessage::deserialize(&mut unread).unwrap());
        assert!(unread.is_empty() && read.contains("max_version: 77"), "{read}");
        assert_eq!(read.matches(&format!("max_version: {}", u64::MAX)).count(), 1, "{read}");
    }
}
