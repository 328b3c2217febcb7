//! A document, with the keys that steer loading picked out once, when its file is parsed.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{ParseError, Position, Problem, Properties, Property, name};

pub(crate) const ON_PROFILE: &str = "spring.config.activate.on-profile";
pub(crate) const ON_PLATFORM: &str = "spring.config.activate.on-cloud-platform";
pub(crate) const IMPORT: &str = "spring.config.import";
pub(crate) const ACTIVE: &str = "spring.profiles.active";
pub(crate) const INCLUDE: &str = "spring.profiles.include";
pub(crate) const DEFAULT: &str = "spring.profiles.default";
const GROUP: &str = "spring.profiles.group";
/// How documents chose their profiles before Spring Boot 2.4.
pub(crate) const LEGACY_ON_PROFILE: &str = "spring.profiles";

#[derive(Debug)]
pub(crate) struct Document {
    /// Without the legacy selector, which Spring Boot 3 and later refuse to receive.
    pub(crate) properties: Arc<Properties>,
    directives: Vec<Directive>,
    /// By the profile that names the group.
    pub(crate) groups: IndexMap<String, Directive>,
}

/// A key that takes a list, written as one or with commas.
#[derive(Debug)]
pub(crate) struct Directive {
    pub(crate) key: &'static str,
    /// Placeholders are not resolved yet, so commas are not split yet.
    pub(crate) values: Vec<Box<str>>,
    position: Option<Position>,
}

impl Document {
    pub(crate) fn new(mut properties: Properties) -> Self {
        let mut directives = IndexMap::new();
        let mut groups = IndexMap::new();
        properties.retain(|key, property| {
            if name::strip(key, "spring").is_none() {
                return true;
            }
            let key = without_index(key);
            let new = |key| Directive { key, values: Vec::new(), position: property.position };
            if let Some(group) = name::strip_prefix(key, GROUP).filter(|group| !group.is_empty()) {
                let group = group.trim_matches(['[', ']']).to_owned();
                groups.entry(group).or_insert_with(|| new(GROUP)).push(property);
            }
            let known =
                [ON_PROFILE, ON_PLATFORM, IMPORT, ACTIVE, INCLUDE, DEFAULT, LEGACY_ON_PROFILE];
            let directive =
                known.into_iter().find(|known| name::strip_prefix(key, known) == Some(""));
            if let Some(key) = directive {
                directives.entry(key).or_insert_with(|| new(key)).push(property);
            }
            directive != Some(LEGACY_ON_PROFILE)
        });
        properties.shrink_to_fit();
        let directives =
            directives.into_values().filter(|directive| !directive.values.is_empty()).collect();
        Self { properties: Arc::new(properties), directives, groups }
    }

    pub(crate) fn directive(&self, key: &str) -> Option<&Directive> {
        self.directives.iter().find(|directive| directive.key == key)
    }

    /// The directives that tie this document to profiles.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Directive> {
        [ON_PROFILE, LEGACY_ON_PROFILE].into_iter().filter_map(|key| self.directive(key))
    }
}

impl Directive {
    fn push(&mut self, property: &Property) {
        let text = property.value.written().trim();
        if !text.is_empty() {
            self.values.push(text.into());
        }
    }

    pub(crate) fn error(&self, problem: Problem) -> ParseError {
        problem.at(self.position)
    }

    pub(crate) fn misuse(&self, reason: impl Into<String>) -> ParseError {
        self.error(Problem::Directive { key: self.key, reason: reason.into() })
    }
}

/// `a.b` for `a.b[3]`.
fn without_index(key: &str) -> &str {
    let split = key.strip_suffix(']').and_then(|key| key.rsplit_once('['));
    split.filter(|(_, index)| index.parse::<usize>().is_ok()).map_or(key, |(list, _)| list)
}
