//! Facts as chitchat's keys and values.
//!
//! A key is a one-letter kind and two names, split by tabs, which no name may hold. A value is a protocol buffer in
//! base64, since chitchat's values are text. An empty value withdraws the fact.

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use muster_proto::cluster;
use prost::Message;

use crate::model::{CallerKey, Claim, Fact, InstanceKey, ServiceName};

/// The key that a node writes last in every batch. Chitchat delivers a node's keys in the order in which they were
/// written, so a new beacon shows both that the node is alive and that all it has said has arrived.
pub(super) const BEACON: &str = "b";

pub(super) fn encode(fact: &Fact) -> (String, String) {
    match fact {
        Fact::Instance(key, claim) => (
            format!("i\t{}\t{}", key.service, key.id),
            BASE64.encode(cluster::Claim::from(claim).encode_to_vec()),
        ),
        Fact::Caller(key, caller) => {
            let value = caller
                .as_ref()
                .map(|caller| BASE64.encode(cluster::Caller::from(caller).encode_to_vec()));
            (
                format!("c\t{}\t{}", ServiceName::text_or_all(key.service.as_ref()), key.id),
                value.unwrap_or_default(),
            )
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
            CallerKey { service: ServiceName::or_all(service)?, id: id.into() },
            caller.map(Into::into),
        ))
    };
    read()
        .inspect_err(|error| tracing::warn!(key, "ignoring what a peer published: {error:#}"))
        .ok()
}
