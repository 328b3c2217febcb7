//! A YAML document as a tree, and its flat keys.
//!
//! An alias shares its anchor's node, and each node knows what it will weigh once flattened. An alias bomb is
//! therefore refused while it is still as small as its text.

use std::fmt::{self, Write};
use std::rc::Rc;

use indexmap::IndexMap;

use crate::error::within;
use crate::parse::Weight;
use crate::{ParseError, Position, Problem, Properties, Property, Typed, Value};

/// As in Spring.
pub(super) const MAX_DEPTH: usize = 50;
/// The most that a list index adds to a key.
const INDEX_BYTES: usize = "[499999]".len();

pub(super) struct Node {
    pub(super) content: Content,
    pub(super) position: Position,
    pub(super) weight: Weight,
    height: usize,
}

pub(super) enum Content {
    Scalar(Value),
    /// The empty string, except as a key.
    Null {
        omitted: bool,
    },
    /// `<<`, which is special only as a key.
    Merge,
    List(Vec<Rc<Node>>),
    Map(IndexMap<Key, Rc<Node>>),
}

/// A mapping's key as Java prints it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) text: Rc<str>,
    /// Other keys are put in brackets.
    is_string: bool,
}

impl Node {
    pub(super) fn new(content: Content, position: Position) -> Result<Rc<Self>, Problem> {
        let mut weight = Weight::default();
        let mut height = 0;
        let mut add = |child: &Node, key_bytes| {
            height = height.max(child.height + 1);
            weight.add(child.weight, key_bytes)
        };
        match &content {
            Content::List(items) => items.iter().try_for_each(|item| add(item, INDEX_BYTES))?,
            Content::Map(entries) => {
                entries.iter().try_for_each(|(key, value)| add(value, key.text.len() + 2))?
            }
            Content::Scalar(value) => weight = Weight::of_value(value.written()),
            Content::Null { .. } | Content::Merge => {}
        }
        weight.properties = weight.properties.max(1);
        within(height, MAX_DEPTH, "levels of nesting")?;
        Ok(Rc::new(Self { content, position, weight, height }))
    }

    pub(super) fn as_key(&self) -> Key {
        let is_string =
            matches!(&self.content, Content::Scalar(value) if *value.typed() == Typed::Text);
        let is_null = matches!(self.content, Content::Null { .. });
        Key { text: if is_null { "null".into() } else { self.to_string().into() }, is_string }
    }

    /// The properties of the document that this is the root of, unless the document is empty.
    pub(super) fn flatten(&self) -> Result<Option<Properties>, ParseError> {
        let mut path = match &self.content {
            Content::Map(entries) if entries.is_empty() => return Ok(Some(Properties::new())),
            Content::Map(_) => String::new(),
            Content::Null { .. } => return Ok(None),
            Content::Scalar(value) if value.written().is_empty() => return Ok(None),
            Content::List(items) if items.is_empty() => return Ok(None),
            _ => "document".to_owned(),
        };
        let mut properties = Properties::with_capacity(self.weight.properties);
        self.flatten_into(&mut path, false, &mut properties)?;
        Ok(Some(properties))
    }

    fn flatten_into(
        &self,
        path: &mut String,
        in_list: bool,
        out: &mut Properties,
    ) -> Result<(), ParseError> {
        let length = path.len();
        let (value, position) = match &self.content {
            Content::Scalar(value) => (value.clone(), Some(self.position)),
            Content::Null { .. } => (Value::text(""), Some(self.position)),
            Content::Merge => (Value::text("<<"), Some(self.position)),
            Content::List(items) if items.is_empty() => (Value::text(""), Some(self.position)),
            Content::Map(entries) if entries.is_empty() => (Value::text(""), None),
            Content::List(items) => {
                return items.iter().enumerate().try_for_each(|(index, item)| {
                    path.truncate(length);
                    write!(path, "[{index}]").expect("a string takes any write");
                    item.flatten_into(path, true, out)
                });
            }
            Content::Map(entries) => {
                return entries.iter().try_for_each(|(key, value)| {
                    path.truncate(length);
                    key.append_to(path, in_list).map_err(|problem| problem.at(value.position))?;
                    value.flatten_into(path, in_list, out)
                });
            }
        };
        out.insert(path.clone(), Property { value, position });
        Ok(())
    }
}

impl Key {
    fn append_to(&self, path: &mut String, in_list: bool) -> Result<(), Problem> {
        match self.is_string {
            true if path.is_empty() || self.text.starts_with('[') => path.push_str(&self.text),
            true => path.extend([".", &self.text]),
            false if in_list => {
                return Err(Problem::syntax(format!(
                    "a key under `{path}` is not a string; inside a list, quote it"
                )));
            }
            false => path.extend(["[", &self.text, "]"]),
        }
        Ok(())
    }
}

/// As Java prints it, which is how an unquoted key such as `[/**]` reaches Spring's clients.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Scalar(value) => value.fmt(f),
            Content::Null { .. } => Ok(()),
            Content::Merge => f.write_str("<<"),
            Content::List(items) => {
                write!(f, "[{}]", items.iter().map(Rc::to_string).collect::<Vec<_>>().join(", "))
            }
            Content::Map(entries) => {
                let entries: Vec<_> =
                    entries.iter().map(|(key, value)| format!("{}={value}", key.text)).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
        }
    }
}
