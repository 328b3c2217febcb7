//! Between the core's types and the contract's.

use muster_properties::{MASK, Property, Typed};
use muster_proto::config as proto;

use crate::{
    cipher::MARKER,
    environment::{Environment, Source, Winner},
    error::{Fault, ReadError},
    history,
    selector::Selector,
    store::CommitSummary,
};

pub(super) fn selector(selector: Option<proto::Selector>) -> Result<Selector, ReadError> {
    let proto::Selector { application, profiles, label } = selector.unwrap_or_default();
    let profiles = if profiles.is_empty() { "default".into() } else { profiles.join(",") };
    Selector::new(application, profiles, Some(label))
}

impl From<&Selector> for proto::Selector {
    fn from(selector: &Selector) -> Self {
        Self {
            application: selector.application().to_owned(),
            profiles: selector.profiles().map(str::to_owned).collect(),
            label: selector.label().unwrap_or_default().to_owned(),
        }
    }
}

pub(super) fn environment(environment: &Environment) -> proto::Environment {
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

fn source(source: &Source) -> proto::PropertySource {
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
            secret: source.was_decrypted(key),
        });
    proto::PropertySource {
        name: source.name.clone(),
        file: source.path().to_owned(),
        properties: properties.collect(),
    }
}

/// A value of an environment in which nothing was decrypted.
pub(super) fn setting(key: &str, winner: Winner<'_>) -> proto::Setting {
    let text = winner.property.value.written();
    let secret = text.starts_with(MARKER);
    proto::Setting {
        key: key.to_owned(),
        text: if secret { MASK } else { text }.to_owned(),
        secret,
        source: winner.source.name.clone(),
        file: winner.source.path().to_owned(),
        line: winner.property.position.map_or(0, |position| position.line),
    }
}

pub(super) fn changes(before: Option<&Environment>, after: &Environment) -> Vec<proto::Change> {
    let changes =
        history::changes(before, after).into_iter().map(|(key, before, after)| proto::Change {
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

impl From<CommitSummary> for proto::Commit {
    fn from(CommitSummary { id, author, time, subject }: CommitSummary) -> Self {
        Self { id, author, time: Some(time.into()), subject }
    }
}
