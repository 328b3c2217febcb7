//! Converts between the core's types and the contract's. An environment is encoded once, however many it is sent to.

use std::{collections::HashMap, convert::Infallible, ptr};

use muster_properties::{MASK, Property, Typed, canonical_key};
use muster_proto::config::{self as proto, WatchResponse, watch_response::Response};
use muster_server_kit::Encoded;
use prost::Message;

use crate::{
    cipher::MARKER,
    environment::{Encoding, Environment, PropertySource, Winner},
    error::{Fault, ReadError},
    selector::Selector,
};

pub(super) fn selector(selector: Option<proto::Selector>) -> Result<Selector, ReadError> {
    selector.unwrap_or_default().try_into()
}

/// The answer to `Get`.
pub(super) fn reply(found: &Environment) -> Encoded {
    kept(found, "Environment", || environment(found))
}

/// The same for a watcher.
pub(super) fn update(found: &Environment) -> Encoded {
    let response = || Some(Response::Environment(environment(found)));
    kept(found, "WatchResponse", || WatchResponse { response: response() })
}

/// Any other response to a watcher.
pub(super) fn notice(response: Response) -> Encoded {
    Encoded::of(&WatchResponse { response: Some(response) })
}

fn kept<M: Message>(found: &Environment, name: Encoding, message: impl FnOnce() -> M) -> Encoded {
    let Ok(bytes) = found.encoded(name, || Ok::<_, Infallible>(message().encode_to_vec()));
    Encoded(bytes)
}

fn environment(environment: &Environment) -> proto::Environment {
    proto::Environment {
        version: environment.version(),
        digest: environment.digest().to_vec().into(),
        sources: environment.sources.iter().map(source).collect(),
        faults: faults(environment),
    }
}

pub(super) fn faults(environment: &Environment) -> Vec<proto::Fault> {
    environment.faults().map(|fault| fault.as_ref().into()).collect()
}

fn source(source: &PropertySource) -> proto::PropertySource {
    use proto::property::Typed as Wire;
    let properties =
        source.properties.iter().map(|(key, Property { value, position })| proto::Property {
            key: key.clone(),
            text: value.written().to_owned(),
            typed: match value.typed() {
                Typed::Text => None,
                Typed::Bool(boolean) => Some(Wire::Boolean(*boolean)),
                Typed::Integer(_) | Typed::BigInteger(_) => Some(Wire::Integer(value.to_string())),
                Typed::Float(number) => Some(Wire::Float(*number)),
            },
            line: position.map_or(0, |position| position.line),
            column: position.map_or(0, |position| position.column),
            secret: source.is_secret(key),
        });
    proto::PropertySource {
        name: source.name.clone(),
        file: source.path().to_owned(),
        properties: properties.collect(),
    }
}

/// The winning values of an environment in which nothing was decrypted, each with the definitions that it overrides.
pub(super) fn settings(environment: &Environment) -> Vec<proto::Setting> {
    let mut definitions = HashMap::<_, Vec<_>>::new();
    for source in &environment.sources {
        for (key, property) in source.properties.iter() {
            let definition = (key.as_str(), Winner { source, property });
            definitions.entry(canonical_key(key)).or_default().push(definition);
        }
    }
    let described = environment.winners().into_iter().map(|(key, winner)| {
        // Only the highest spelling lists the others, or a file full of spellings would cost their square.
        let overridden = match definitions[&canonical_key(key)].split_first() {
            Some(((_, first), rest)) if ptr::eq(first.property, winner.property) => rest,
            _ => &[],
        };
        let overrides = overridden.iter().map(|&(key, loser)| setting(key, loser)).collect();
        proto::Setting { overrides, ..setting(key, winner) }
    });
    described.collect()
}

fn setting(key: &str, winner: Winner<'_>) -> proto::Setting {
    let text = winner.property.value.written();
    let secret = text.starts_with(MARKER) || winner.source.is_secret(key);
    proto::Setting {
        key: key.to_owned(),
        text: if secret { MASK } else { text }.to_owned(),
        secret,
        source: winner.source.name.clone(),
        file: winner.source.path().to_owned(),
        line: winner.property.position.map_or(0, |position| position.line),
        overrides: Vec::new(),
    }
}

pub(super) fn changes(before: Option<&Environment>, after: &Environment) -> Vec<proto::Change> {
    let changes =
        after.changes_since(before).into_iter().map(|(key, before, after)| proto::Change {
            key: key.to_owned(),
            before: before.map(|winner| setting(key, winner)),
            after: after.map(|winner| setting(key, winner)),
        });
    changes.collect()
}

impl From<&Fault> for proto::Fault {
    fn from(fault: &Fault) -> Self {
        let Fault { commit, file, line, message } = fault.clone();
        Self { commit: commit.unwrap_or_default(), file, line: line.unwrap_or_default(), message }
    }
}
