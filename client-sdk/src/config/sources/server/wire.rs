//! From the server's messages to layers.

use muster_properties::{Layer, Position, Properties, Property, Typed, Value};
use muster_proto::config::{self as proto, property};

use crate::config::Snapshot;

pub(super) fn snapshot(environment: &proto::Environment) -> Snapshot {
    let layer = |source: &proto::PropertySource| {
        let name = if source.file.is_empty() { &source.name } else { &source.file };
        Layer::new(
            name,
            source
                .properties
                .iter()
                .map(|sent| (sent.key.clone(), received(sent)))
                .collect::<Properties>(),
        )
    };
    Snapshot::new(environment.sources.iter().map(layer)).version(&environment.version)
}

fn received(sent: &proto::Property) -> Property {
    let typed = match &sent.typed {
        None => Typed::Text,
        Some(property::Typed::Boolean(value)) => Typed::Bool(*value),
        Some(property::Typed::Float(value)) => Typed::Float(*value),
        Some(property::Typed::Integer(digits)) => digits
            .parse()
            .map_or_else(|_| Typed::BigInteger(digits.as_str().into()), Typed::Integer),
    };
    let position = (sent.line > 0).then_some(Position { line: sent.line, column: sent.column });
    Property { value: Value::new(sent.text.as_str(), typed), position }
}
