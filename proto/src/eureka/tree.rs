//! The shape that JSON and XML documents share, so that one reader serves both.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer as _};
use serde_json::value::RawValue;

use super::ReadError;

/// A registration is four levels deep.
pub(super) const MAX_DEPTH: usize = 16;

/// A value in a document. As in Eureka's JSON, an XML attribute is the field `@name`, and the text beside it is `$`.
#[derive(Debug)]
pub(super) enum Node<'a> {
    Null,
    /// A string, or a number or boolean as it was written.
    Text(Cow<'a, str>),
    Object(Fields<'a>),
    /// No field of an instance is a list, so the items are not kept.
    List,
}

pub(super) type Fields<'a> = Vec<(Cow<'a, str>, Node<'a>)>;

pub(super) fn from_json(text: &str) -> Result<Node<'_>, ReadError> {
    let mut json = serde_json::Deserializer::from_str(text);
    let fields =
        json.deserialize_map(Object { depth: 1 }).and_then(|fields| json.end().map(|()| fields));
    fields.map(Node::Object).map_err(|error| ReadError::Syntax(error.to_string()))
}

/// Works from the raw text, so that a version of `1.10` does not pass through a float.
fn from_raw(raw: &RawValue, depth: usize) -> serde_json::Result<Node<'_>> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'{' | b'[') if depth > MAX_DEPTH => Err(de::Error::custom(ReadError::TooDeep)),
        Some(b'{') => serde_json::Deserializer::from_str(text)
            .deserialize_map(Object { depth })
            .map(Node::Object),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items.into_iter().try_for_each(|item| from_raw(item, depth + 1).map(drop))?;
            Ok(Node::List)
        }
        Some(b'"') if !text.contains('\\') => Ok(Node::Text(text[1..text.len() - 1].into())),
        Some(b'"') => serde_json::from_str(text).map(|Borrowed(text)| Node::Text(text)),
        Some(b'n') => Ok(Node::Null),
        _ => Ok(Node::Text(text.into())),
    }
}

#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

/// The `instance` wrapper's object. It is most of a body, so it is read in place and not from its raw text.
struct Wrapped<'a>(Fields<'a>);

impl<'a> Deserialize<'a> for Wrapped<'a> {
    fn deserialize<D: de::Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Object { depth: 2 }).map(Self)
    }
}

struct Object {
    depth: usize,
}

impl<'a> de::Visitor<'a> for Object {
    type Value = Fields<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: de::MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = Vec::new();
        while let Some(Borrowed(name)) = map.next_key()? {
            let node = if self.depth == 1 && name == "instance" {
                let wrapped: Option<Wrapped> = map.next_value()?;
                wrapped.map_or(Node::Null, |Wrapped(fields)| Node::Object(fields))
            } else {
                from_raw(map.next_value()?, self.depth + 1).map_err(de::Error::custom)?
            };
            fields.push((name, node));
        }
        Ok(fields)
    }
}
