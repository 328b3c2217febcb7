//! The properties at and under one key, and the ways to divide them among fields, map keys and list items.

mod deserializer;
mod hints;

use std::borrow::Cow;
use std::collections::BTreeMap;

use indexmap::IndexMap;

pub(super) use self::hints::Hints;
use self::hints::MapKeys;
use super::scalar::Scalar;
use super::{BindError, Layer, Reader};
use crate::name::{self, Segment};
use crate::{Property, Typed};

/// Stops a recursive type from following a key of endless dots.
const MAX_DEPTH: usize = 128;

/// A property on its way down to the field that takes it.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// Of its layer; 0 is the highest.
    pub(super) rank: usize,
    pub(super) layer: &'a Layer,
    pub(super) key: &'a str,
    /// The part of the key that lies below the section.
    pub(super) rest: &'a str,
    pub(super) property: &'a Property,
}

impl<'a> Entry<'a> {
    /// This entry as seen from the child `name`, if it is under it.
    pub(super) fn under(self, name: &str) -> Option<Self> {
        let strip = if self.is_variable() { name::strip_variable } else { name::strip };
        Some(Self { rest: strip(self.rest, name)?, ..self })
    }

    fn origin(&self) -> String {
        self.layer.origin(self.property)
    }

    fn is_variable(&self) -> bool {
        self.layer.is_variables()
    }

    /// The child that it is under, and this entry as seen from there.
    fn step(self) -> Option<(Segment<'a>, Self)> {
        let (segment, rest) = if self.is_variable() && !self.rest.is_empty() {
            let (text, rest) = self.rest.split_once(['_', '.']).unwrap_or((self.rest, ""));
            (Segment { text, bracketed: true }, rest)
        } else {
            name::split_first(self.rest)?
        };
        Some((segment, Self { rest, ..self }))
    }

    fn is_at_index(self) -> bool {
        self.step().is_some_and(|(segment, _)| segment.bracketed && segment.index().is_some())
    }

    /// The map key that it is under, and this entry as seen from there.
    fn map_key(self, keys: MapKeys) -> Option<(String, Self)> {
        let (first, mut entry) = self.step()?;
        let mut key = first.text.to_owned();
        while keys == MapKeys::Whole || keys == MapKeys::UpToIndex && !entry.is_at_index() {
            let Some((segment, deeper)) = entry.step() else { break };
            key.extend([".", segment.text]);
            entry = deeper;
        }
        Some((if self.is_variable() { key.to_ascii_lowercase() } else { key }, entry))
    }
}

/// The entries at and under one key, highest layer first.
pub(super) struct Section<'r, 'a> {
    reader: &'r Reader<'a>,
    hints: &'r Hints<'a>,
    entries: Vec<Entry<'a>>,
    /// The type of the map that this is a value of, if it is one.
    in_map: Option<&'static str>,
    depth: usize,
}

impl<'r, 'a> Section<'r, 'a> {
    /// Leaves out the entries that `hints` has found to be stray.
    pub(super) fn new(reader: &'r Reader<'a>, hints: &'r Hints<'a>, entries: &[Entry<'a>]) -> Self {
        let entries = entries.iter().filter(|entry| !hints.is_stray(entry)).copied().collect();
        Self { reader, hints, entries, in_map: None, depth: 0 }
    }

    fn child(
        &self,
        entries: Vec<Entry<'a>>,
        in_map: Option<&'static str>,
    ) -> Result<Self, BindError> {
        if self.depth == MAX_DEPTH {
            return Err(BindError::new(format_args!("keys are nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self { entries, in_map, depth: self.depth + 1, ..*self })
    }

    /// Runs `bind`, and names this section in its error.
    pub(super) fn located<T>(
        self,
        bind: impl FnOnce(Self) -> Result<T, BindError>,
    ) -> Result<T, BindError> {
        let (reader, entry) = (self.reader, self.own().or(self.entries.first()).copied());
        bind(self).map_err(|error| Self::locate(error, entry, reader))
    }

    fn locate(error: BindError, entry: Option<Entry<'a>>, reader: &Reader<'a>) -> BindError {
        let Some(entry) = entry else { return error };
        let key = entry.key[..entry.key.len() - entry.rest.len()].trim_end_matches(['.', '_']);
        let value = entry.rest.is_empty().then(|| reader.resolve(entry.property.value.written()));
        error.without(&value.and_then(Result::ok).unwrap_or_default()).at(key, Some(entry.origin()))
    }

    /// The winning entry for this very key.
    fn own(&self) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.rest.is_empty())
    }

    fn deeper(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.iter().copied().filter(|entry| !entry.rest.is_empty())
    }

    /// Whether there is an empty value here and nothing below it.
    fn is_blank(&self) -> bool {
        let is_empty = |own: &Entry<'a>| {
            self.reader.resolve(own.property.value.written()).is_ok_and(|text| text.is_empty())
        };
        self.deeper().next().is_none() && self.own().is_some_and(is_empty)
    }

    /// The value of this very key.
    fn scalar(&self) -> Result<Scalar<'a>, BindError> {
        if let Some(map) = self.in_map.filter(|_| self.deeper().next().is_some()) {
            self.hints.widen_keys(map, MapKeys::Whole);
        }
        self.own_scalar("a single value, with no keys under it")
    }

    fn own_scalar(&self, expected: &str) -> Result<Scalar<'a>, BindError> {
        let Some(own) = self.own() else {
            return Err(if self.entries.is_empty() {
                BindError::new("is not set")
            } else {
                self.misfit(expected)
            });
        };
        let text = self.reader.resolve(own.property.value.written())?;
        let typed = if matches!(text, Cow::Borrowed(_)) {
            own.property.value.typed()
        } else {
            &Typed::Text
        };
        self.reader.note((&text, std::mem::discriminant(typed)));
        self.reader.mark_read(self.entries.iter().copied().filter(|entry| entry.rest.is_empty()));
        Ok(Scalar { text, typed })
    }

    /// The error for entries of the wrong shape. Variables are passed over, since they only happen to share a name.
    fn misfit(&self, expected: &str) -> BindError {
        if self
            .in_map
            .is_none_or(|map| self.hints.map_keys(map) == MapKeys::Step && self.own().is_some())
        {
            self.entries
                .iter()
                .filter(|entry| entry.is_variable())
                .for_each(|entry| self.hints.mark_stray(entry));
        }
        BindError::expected(expected)
    }

    /// Fails if there is a value here where keys were wanted.
    fn require_keys(&self) -> Result<(), BindError> {
        if self.deeper().next().is_none() && self.own().is_some() && !self.is_blank() {
            return Err(self.misfit("keys under it, not a single value"));
        }
        Ok(())
    }

    /// Divides the entries among a struct's fields. A file's keys that fit none are kept, for serde to judge.
    fn fields(&self, fields: &'static [&'static str]) -> Result<Vec<(String, Self)>, BindError> {
        self.require_keys()?;
        let mut groups: IndexMap<&str, Vec<_>> = IndexMap::new();
        for entry in self.deeper() {
            // `MAX_ITEMS` is under both `max` and `max_items`, and is meant for the longer.
            let fitting = fields.iter().filter_map(|field| Some((*field, entry.under(field)?)));
            let unknown = || {
                entry
                    .step()
                    .filter(|_| !entry.is_variable())
                    .map(|(segment, entry)| (segment.text, entry))
            };
            match fitting.min_by_key(|(_, entry)| entry.rest.len()).or_else(unknown) {
                Some((field, entry)) => groups.entry(field).or_default().push(entry),
                None => self.hints.mark_stray(&entry),
            }
        }
        groups
            .into_iter()
            .map(|(field, entries)| Ok((field.to_owned(), self.child(entries, None)?)))
            .collect()
    }

    /// Divides the entries among the keys of a map of type `map`.
    fn map_entries(&self, map: &'static str) -> Result<Vec<(String, Self)>, BindError> {
        self.require_keys()?;
        let keys = self.hints.map_keys(map);
        let mut groups: IndexMap<String, Vec<_>> = IndexMap::new();
        let (variables, written): (Vec<_>, Vec<_>) = self.deeper().partition(Entry::is_variable);
        for (key, entry) in written.into_iter().filter_map(|entry| entry.map_key(keys)) {
            groups.entry(key).or_default().push(entry);
        }
        // A variable cannot spell `my-service`, so it first looks for a key that a file has spelled.
        for variable in variables {
            let fitting = groups.keys().filter_map(|key| Some((key, variable.under(key)?)));
            let known =
                fitting.filter(|(_, entry)| keys != MapKeys::Whole || entry.rest.is_empty());
            let known = known
                .min_by_key(|(_, entry)| entry.rest.len())
                .map(|(key, entry)| (key.clone(), entry));
            if let Some((key, entry)) = known.or_else(|| variable.map_key(keys)) {
                let group = groups.entry(key).or_default();
                group.insert(group.partition_point(|other| other.rank <= entry.rank), entry);
            }
        }
        groups
            .into_iter()
            .map(|(key, entries)| Ok((key, self.child(entries, Some(map))?)))
            .collect()
    }

    /// The items of the highest layer that has this list, or `None` if that layer writes it as one value.
    fn items(&self) -> Result<Option<Vec<Self>>, BindError> {
        if let Some(map) = self.in_map.filter(|_| self.deeper().any(|entry| !entry.is_at_index())) {
            self.hints.widen_keys(map, MapKeys::UpToIndex);
        }
        let indexed = |entry: Entry<'a>| {
            entry.step().and_then(|(segment, item)| Some((segment.index()?, item)))
        };
        let Some(winner) =
            self.entries.iter().find(|entry| entry.rest.is_empty() || indexed(**entry).is_some())
        else {
            return if self.entries.is_empty() {
                Ok(Some(Vec::new()))
            } else {
                Err(self.misfit("a list"))
            };
        };
        self.reader
            .mark_read(self.entries.iter().copied().filter(|entry| entry.rank != winner.rank));
        let mut items: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for (index, item) in
            self.deeper().filter(|entry| entry.rank == winner.rank).filter_map(indexed)
        {
            items.entry(index).or_default().push(item);
        }
        if let Some(missing) = (0..items.len()).find(|index| !items.contains_key(index)) {
            return Err(BindError::expected(format_args!(
                "a list without gaps, but [{missing}] is missing"
            )));
        }
        let items = items.into_values().map(|entries| self.child(entries, None));
        (!winner.rest.is_empty()).then(|| items.collect()).transpose()
    }
}
