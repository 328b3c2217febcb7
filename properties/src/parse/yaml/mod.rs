//! YAML as Spring Boot reads it: events from the parser become a tree, and the tree flat keys.

mod events;
mod node;
mod scalar;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, ScalarStyle, Tag};
use indexmap::IndexMap;

use self::events::Events;
use self::node::{Content, Key, MAX_DEPTH, Node};
use super::{Text, Weight};
use crate::error::within;
use crate::{ParseError, Problem, Properties, Typed, Value};

/// Nodes read plus entries merged. A node's weight misses the work spent on what `<<` then overrides.
const MAX_STEPS: usize = 2_000_000;
/// How much text may be parsed again for the sake of comments with no space before them.
const MAX_REPARSED_BYTES: usize = 4 << 20;

pub(super) fn parse(text: &Text<'_>) -> Result<Vec<Properties>, ParseError> {
    let mut content = Cow::Borrowed(&*text.content);
    let mut parsed_bytes = 0;
    loop {
        let events = Events::new(&content);
        let mut composer =
            Composer { text, events, anchors: HashMap::new(), steps: 0, weight: Weight::default() };
        let documents = composer.documents();
        let crowded_comment = composer.events.crowded_comment;
        drop(composer);
        parsed_bytes += content.len();
        // Spring takes `"value"# comment`, and the parser has no option for it. A space there moves no value.
        match crowded_comment
            .filter(|at| content.is_char_boundary(*at) && parsed_bytes < MAX_REPARSED_BYTES)
        {
            Some(at) => content.to_mut().insert(at, ' '),
            None => return documents,
        }
    }
}

struct Composer<'a> {
    text: &'a Text<'a>,
    events: Events<'a>,
    anchors: HashMap<usize, Rc<Node>>,
    steps: usize,
    /// Of the documents so far, and of the collections that were printed as keys.
    weight: Weight,
}

impl Composer<'_> {
    fn documents(&mut self) -> Result<Vec<Properties>, ParseError> {
        let mut documents = Vec::new();
        loop {
            match self.events.next()?.0 {
                Event::DocumentStart { .. } => documents.extend(self.document()?),
                Event::StreamEnd { .. } => return Ok(documents),
                _ => {}
            }
        }
    }

    fn document(&mut self) -> Result<Option<Properties>, ParseError> {
        self.anchors.clear();
        let Some(root) = self.node(0)? else { return Ok(None) };
        self.weight.add(root.weight, 0).map_err(|problem| problem.at(root.position))?;
        root.flatten()
    }

    /// The next node, or `None` at the end of the collection that is open.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node>>, ParseError> {
        let (event, position) = self.events.next()?;
        let located = |problem: Problem| problem.at(position);
        self.step().and(within(depth, MAX_DEPTH, "levels of nesting")).map_err(located)?;
        let tag = event.tag().map(standard_tag).transpose().map_err(located)?.flatten();
        let content = match (&event, tag.as_deref()) {
            (Event::Alias { anchor_id, .. }, _) => {
                let anchored = self.anchors.get(anchor_id).cloned();
                return anchored
                    .map(Some)
                    .ok_or_else(|| located(Problem::syntax("an alias is inside its own anchor")));
            }
            (Event::Scalar { value, style, .. }, tag) => {
                self.text.check(value).and_then(|()| scalar(value, *style, tag)).map_err(located)?
            }
            (Event::SequenceStart { .. }, None | Some("seq")) => {
                Content::List(self.list(depth + 1)?)
            }
            (Event::MappingStart { .. }, None | Some("map")) => Content::Map(self.map(depth + 1)?),
            (Event::SequenceStart { .. }, Some("omap")) => {
                let mut entries = IndexMap::new();
                self.list(depth + 1)?.iter().try_for_each(|item| self.merge(item, &mut entries))?;
                Content::Map(entries)
            }
            (Event::MappingStart { .. }, Some("set")) => {
                let member = |(key, value): (Key, Rc<Node>)| {
                    Node::new(Content::Scalar(Value::text(&*key.text)), value.position)
                };
                Content::List(
                    self.map(depth + 1)?
                        .into_iter()
                        .map(member)
                        .collect::<Result<_, _>>()
                        .map_err(located)?,
                )
            }
            (_, Some(tag)) => return Err(located(unfit_tag(tag))),
            _ => return Ok(None),
        };
        let node = Node::new(content, position).map_err(located)?;
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Rc<Node>>, ParseError> {
        std::iter::from_fn(|| self.node(depth).transpose()).collect()
    }

    fn map(&mut self, depth: usize) -> Result<IndexMap<Key, Rc<Node>>, ParseError> {
        let mut entries = IndexMap::new();
        let mut own = HashSet::new();
        while let Some(key_node) = self.node(depth)? {
            let located = |problem: Problem| problem.at(key_node.position);
            let value =
                self.node(depth)?.ok_or_else(|| located(Problem::syntax("a key has no value")))?;
            match (&key_node.content, &value.content) {
                (Content::Merge, Content::List(maps)) => {
                    maps.iter().try_for_each(|map| self.merge(map, &mut entries))?
                }
                (Content::Null { omitted: true }, _) => {
                    return Err(located(Problem::syntax("a value has no key")));
                }
                (Content::Merge, _) => self.merge(&value, &mut entries)?,
                _ => {
                    // An alias may bring a large key many times, and each is a copy.
                    if Rc::strong_count(&key_node) > 1
                        || !matches!(key_node.content, Content::Scalar(_))
                    {
                        self.weight.add(key_node.weight, 0).map_err(located)?;
                    }
                    let key = key_node.as_key();
                    if !own.insert(key.clone()) {
                        return Err(located(Problem::DuplicateKey(key.text.to_string())));
                    }
                    entries.insert(key, value);
                }
            }
        }
        Ok(entries)
    }

    /// Adds those of the entries of `map` that `entries` lacks.
    fn merge(
        &mut self,
        map: &Node,
        entries: &mut IndexMap<Key, Rc<Node>>,
    ) -> Result<(), ParseError> {
        let Content::Map(merged) = &map.content else {
            return Err(Problem::syntax("only mappings can be merged").at(map.position));
        };
        self.steps += 1 + map.weight.bytes / 256;
        for (key, value) in merged {
            self.steps += 1;
            entries.entry(key.clone()).or_insert_with(|| value.clone());
        }
        self.step().map_err(|problem| problem.at(map.position))
    }

    fn step(&mut self) -> Result<(), Problem> {
        self.steps += 1;
        within(self.steps, MAX_STEPS, "YAML nodes in a file, with merges expanded")
    }
}

/// The `int` of `!!int`. A lone `!` says nothing.
fn standard_tag(tag: &Tag) -> Result<Option<String>, Problem> {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(name) => Ok(Some(name.into_owned())),
        None if tag.original() == "!" => Ok(None),
        None => Err(Problem::syntax("unknown tag; quote a value that starts with `!`")),
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Content, Problem> {
    let is_plain = matches!(style, ScalarStyle::Plain { .. });
    let value = match tag {
        None if is_plain && text == "<<" => return Ok(Content::Merge),
        None if is_plain && scalar::is_null(text) => {
            return Ok(Content::Null { omitted: style.is_omitted() });
        }
        None if is_plain => Value::plain(text),
        None | Some("str" | "timestamp") => Value::text(text),
        Some("merge") => return Ok(Content::Merge),
        Some("null") => Value::text(""),
        Some("binary") => Value::text(text.split_whitespace().collect::<String>()),
        Some(tag) => match (tag, Value::plain(text).typed()) {
            ("bool", typed @ Typed::Bool(_))
            | ("int", typed @ (Typed::Integer(_) | Typed::BigInteger(_)))
            | ("float", typed @ Typed::Float(_)) => Value::new(text, typed.clone()),
            ("float", _) => Value::new(
                text,
                Typed::Float(text.replace('_', "").parse().map_err(|_| unfit_tag(tag))?),
            ),
            _ => return Err(unfit_tag(tag)),
        },
    };
    Ok(Content::Scalar(value))
}

fn unfit_tag(tag: &str) -> Problem {
    // Anything else may be a password that starts with `!!`.
    let known =
        ["bool", "int", "float", "str", "seq", "map", "set", "omap", "pairs"].contains(&tag);
    Problem::syntax(if known {
        format!("the value cannot be read as !!{tag}")
    } else {
        "unknown tag".to_owned()
    })
}
