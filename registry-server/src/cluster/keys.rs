//! Facts as chitchat's keys and values.
//!
//! A key is a one-letter kind and two names, split by tabs, which no name may contain. A value is a protocol buffer in
//! base64, since chitchat's values are text. An empty value withdraws the fact.

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use muster_proto::cluster;
use prost::Message;

use crate::model::{CallerKey, Claim, Fact, InstanceKey, parse_service_or_all, service_or_all};

pub(super) fn encode(fact: &Fact) -> (String, String) {
    match fact {
        Fact::Instance(key, claim) => (
            format!("i\t{}\t{}", key.service, key.id),
            BASE64.encode(cluster::Claim::from(claim).encode_to_vec()),
        ),
        Fact::Caller(key, caller) => {
            let value = caller.as_ref().map(|it| cluster::Caller::from(it).encode_to_vec());
            let service = service_or_all(key.service.as_ref());
            (format!("c\t{service}\t{}", key.id), BASE64.encode(value.unwrap_or_default()))
        }
    }
}

/// `None` for the beacon, for a kind that a later version has added, and for a value that cannot be read.
pub(super) fn decode(key: &str, value: &str) -> Option<Fact> {
    let kind = key.split('\t').next().filter(|kind| ["i", "c"].contains(kind))?;
    let read = || {
        let [_, service, id] = key.split('\t').collect::<Vec<_>>()[..] else {
            bail!("the key does not have three parts")
        };
        let value = BASE64.decode(value).context("the value is not base64")?;
        if kind == "i" {
            let claim = Claim::try_from(cluster::Claim::decode(&*value)?)?;
            return Ok(Fact::Instance(InstanceKey::new(service, id)?, claim));
        }
        let caller = (!value.is_empty()).then(|| cluster::Caller::decode(&*value)).transpose()?;
        Ok(Fact::Caller(
            CallerKey { service: parse_service_or_all(service)?, id: id.into() },
            caller.map(Into::into),
        ))
    };
    read()
        .inspect_err(|error| tracing::warn!(key, "ignoring what a peer published: {error:#}"))
        .ok()
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use super::*;
    use crate::model::{
        Caller, Edit, Edits, Lease, LeaseKind, NodeId, Record, Registration, Stamp, Tombstone,
    };

    /// A value that does not fit a gossip message would block all that its node publishes afterwards.
    #[test]
    fn the_largest_claim_fits_a_gossip_message_and_comes_back_whole() {
        let stamp = |time| Stamp { time: u64::MAX - time, node: NodeId(u64::MAX) };
        let record = |keys: usize, length: usize| {
            let metadata = (0..keys).map(|key| (format!("{key:04}"), "v".repeat(length))).collect();
            let registration =
                Registration { host: "h".into(), metadata, ..Registration::default() };
            Record::new(registration, stamp(0), LeaseKind::Stream, Duration::MAX, u64::MAX)
        };
        for length in [1, 200, 16_000] {
            let keys =
                (1..5000).collect::<Vec<_>>().partition_point(|keys| record(*keys, length).is_ok());
            let edits = (0..500).fold(Edits::default(), |edits, key| {
                let edit = Edit {
                    metadata: [(key.to_string(), Some("v".repeat(length.min(4000))))].into(),
                    ..Edit::default()
                };
                edits.merged(&Edits::default().with(edit, stamp(key)).unwrap())
            });
            let claim = Claim {
                lease: Some(Lease {
                    record: Arc::new(record(keys, length).unwrap()),
                    suspect: true,
                }),
                tombstone: Some(Tombstone { stamp: stamp(1), cancelled: true }),
                edits: Some(Arc::new(edits)),
            };
            let fact = Fact::Instance(
                InstanceKey::new(&"s".repeat(255), &"ü".repeat(256)).unwrap(),
                claim,
            );
            let (key, value) = encode(&fact);
            // The rest of the 65,507 bytes is for the list of nodes that a message may begin with.
            assert!(key.len() + value.len() < 57_000, "{}", value.len());
            assert_eq!(decode(&key, &value), Some(fact));
        }
    }

    #[test]
    fn only_a_withdrawal_is_empty() {
        let key = CallerKey { service: None, id: "ü".into() };
        let caller = Caller { stamp: Stamp::default(), name: "".into(), polls: false };
        let gone = Fact::Instance(InstanceKey::new("a", "b").unwrap(), Claim::default());
        for (fact, empty) in [
            (Fact::Caller(key.clone(), Some(caller)), false),
            (Fact::Caller(key, None), true),
            (gone, true),
        ] {
            let (key, value) = encode(&fact);
            assert_eq!((value.is_empty(), decode(&key, &value)), (empty, Some(fact)));
        }
    }

    #[test]
    fn what_cannot_be_read_is_passed_over() {
        for (key, value) in
            [("b", "1 0"), ("event\ta\tb", ""), ("i\ta", ""), ("i\ta\tb", "!"), ("i\ta\tb", "/w")]
        {
            assert_eq!(decode(key, value), None);
        }
    }
}
