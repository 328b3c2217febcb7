//! One session of binding, and what it has read.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use serde::de::DeserializeOwned;

use super::section::{Entry, Hints, Section};
use super::{BindError, Environment, Setting};
use crate::{Placeholders, Unknown, name};

type Lookup<'a> = Box<dyn Fn(&str) -> Option<Cow<'a, str>> + 'a>;

/// Binds from an [`Environment`], and remembers what it has read.
pub struct Reader<'a> {
    environment: &'a Environment,
    placeholders: RefCell<Placeholders<Lookup<'a>>>,
    transcript: RefCell<DefaultHasher>,
    /// Keys that were bound, or that a placeholder referred to.
    read: Rc<RefCell<Vec<Cow<'a, str>>>>,
}

/// A fingerprint of all that a [`Reader`] has handed out. The same calls with the same reading gave the same values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reading(u64);

impl<'a> Reader<'a> {
    pub(super) fn new(environment: &'a Environment) -> Self {
        let read = Rc::new(RefCell::new(Vec::new()));
        let referred = Rc::clone(&read);
        let lookup: Lookup<'a> = Box::new(move |key| {
            let text = environment.text(key)?;
            referred.borrow_mut().push(Cow::Owned(key.to_owned()));
            Some(Cow::Borrowed(text))
        });
        let placeholders = RefCell::new(Placeholders::new(lookup, Unknown::Fail));
        Self { environment, placeholders, transcript: RefCell::default(), read }
    }

    /// Binds what is at and under `prefix`. If nothing is, a struct gets its serde defaults.
    pub fn bind<T: DeserializeOwned>(&self, prefix: &str) -> Result<T, BindError> {
        let entries = self.entries_under(prefix);
        let hints = Hints::default();
        loop {
            let known = hints.count();
            let section = Section::new(self, &hints, &entries);
            let bound = section.located(T::deserialize).map_err(|error| error.at(prefix, None));
            if hints.count() == known {
                return bound;
            }
        }
    }

    /// Binds what is at and under `key`, if anything is.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BindError> {
        self.bind(key)
    }

    /// Like [`get`](Self::get), but a placeholder that has no value stays as it is written. It is for text in which
    /// `${name}` may mean something else, such as a regular expression's group.
    pub fn get_keeping_unknown<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Option<T>, BindError> {
        self.placeholders.borrow_mut().on_unknown(Unknown::Keep);
        let bound = self.get(key);
        self.placeholders.borrow_mut().on_unknown(Unknown::Fail);
        bound
    }

    /// The fingerprint of what has been read so far.
    pub fn reading(&self) -> Reading {
        Reading(self.transcript.borrow().finish())
    }

    /// The keys in effect that have a value which nothing has bound or referred to. Environment variables are not among them.
    pub fn unread(&self) -> Vec<Setting> {
        let read = self.canonical_keys_read();
        let mut unread = self.environment.effective();
        unread.retain(|key, (_, it, _)| !read.contains(key) && !it.value.written().is_empty());
        let settings = unread.into_values();
        settings
            .map(|(key, it, layer)| Setting { key: key.into(), origin: layer.origin(it) })
            .collect()
    }

    /// The keys directly under `prefix` that nothing has bound or referred to: probably misspelt ones.
    pub fn unread_in(&self, prefix: &str) -> Vec<&'a str> {
        let read = self.canonical_keys_read();
        let leaves = self
            .entries_under(prefix)
            .into_iter()
            .filter(|entry| name::segments(entry.rest).count() == 1);
        leaves.map(|entry| entry.key).filter(|key| !read.contains(&name::canonical(key))).collect()
    }

    fn canonical_keys_read(&self) -> HashSet<String> {
        self.read.borrow().iter().map(|key| name::canonical(key)).collect()
    }

    fn entries_under(&self, prefix: &str) -> Vec<Entry<'a>> {
        let prefix: Vec<_> = name::segments(prefix).collect();
        let all = self.environment.layers().iter().enumerate().flat_map(|(rank, layer)| {
            layer
                .near(prefix.first().map(|segment| segment.text))
                .into_iter()
                .map(move |(key, property)| Entry { rank, layer, key, rest: key, property })
        });
        all.filter_map(|entry| {
            prefix.iter().try_fold(entry, |entry, segment| entry.under(segment.text))
        })
        .collect()
    }

    pub(super) fn resolve(&self, text: &'a str) -> Result<Cow<'a, str>, BindError> {
        self.placeholders.borrow_mut().resolve(text).map_err(BindError::new)
    }

    /// Adds something that was handed to serde to the fingerprint.
    pub(super) fn note(&self, handed: impl Hash) {
        handed.hash(&mut *self.transcript.borrow_mut());
    }

    pub(super) fn mark_read(&self, entries: impl Iterator<Item = Entry<'a>>) {
        self.read.borrow_mut().extend(entries.map(|entry| Cow::Borrowed(entry.key)));
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("environment", self.environment).finish_non_exhaustive()
    }
}

/// The hash is left out, since a short secret could be guessed from it.
impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reading").finish_non_exhaustive()
    }
}
