//! An environment merged into one `.properties`, YAML or JSON document, as Spring writes them.

mod tree;
mod yaml;

use std::borrow::Cow;

use indexmap::IndexMap;
use muster_properties::{PlaceholderError, Placeholders, Property, Typed, Unknown, Value, merge};

use self::tree::Node;
use crate::{environment::Environment, settings::HttpSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    Properties,
    Yaml,
    Json,
}

/// Why properties cannot be written as one document.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ViewError {
    #[error("the key `{key}` {reason}")]
    Key { key: String, reason: &'static str },
    #[error("the view is over the limit of {limit} {what}")]
    Limit { limit: usize, what: &'static str },
    #[error(transparent)]
    Placeholder(#[from] PlaceholderError),
}

impl View {
    pub(crate) fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "properties" => Some(Self::Properties),
            "yml" | "yaml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }

    pub(crate) fn render(
        self,
        environment: &Environment,
        resolve: bool,
        settings: &HttpSettings,
    ) -> Result<Vec<u8>, ViewError> {
        let merged = merge(environment.sources.iter().map(|source| &*source.properties));
        if self == Self::Properties {
            let lines: Vec<_> =
                merged.iter().map(|(key, property)| format!("{key}: {}", property.value)).collect();
            let text = lines.join("\n");
            return Ok(if resolve { substitute(environment, &text)?.into_owned() } else { text }
                .into_bytes());
        }
        let unknown =
            if settings.keep_nested_placeholders { Unknown::Keep } else { Unknown::FailWhenNested };
        let root = tree::build(&values(environment, &merged, resolve.then_some(unknown))?)?;
        Ok(match (self, &root) {
            (Self::Json, _) => serde_json::to_vec(&root).expect("every key is a string"),
            // A file that is a list or a scalar was put under this key.
            (_, Node::Map(map)) if settings.unwrap_document && map.len() == 1 => {
                yaml::write(map.get("document").unwrap_or(&root))?
            }
            _ => yaml::write(&root)?,
        })
    }
}

/// Writes flat keys, such as `hosts[0].name`, as one JSON document, like the server's `.json` view.
///
/// # Errors
///
/// If the keys do not make a tree, or are over the view's limits.
pub fn to_json<'a>(values: impl IntoIterator<Item = (&'a str, Value)>) -> anyhow::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&tree::build(&values.into_iter().collect())?)?)
}

/// Like [`to_json`], as YAML.
pub fn to_yaml<'a>(values: impl IntoIterator<Item = (&'a str, Value)>) -> anyhow::Result<Vec<u8>> {
    Ok(yaml::write(&tree::build(&values.into_iter().collect())?)?)
}

/// Resolves the placeholders in any text. Unknown ones stay as they are.
pub(crate) fn substitute<'t>(
    environment: &Environment,
    text: &'t str,
) -> Result<Cow<'t, str>, PlaceholderError> {
    Placeholders::new(|key| environment.lookup(key), Unknown::Keep).resolve(text)
}

fn values<'a>(
    environment: &Environment,
    merged: &IndexMap<&'a str, &'a Property>,
    resolve: Option<Unknown>,
) -> Result<IndexMap<&'a str, Value>, PlaceholderError> {
    let mut placeholders =
        resolve.map(|unknown| Placeholders::new(|key| environment.lookup(key.trim()), unknown));
    let resolved = merged.iter().map(|(&key, Property { value, .. })| match &mut placeholders {
        Some(placeholders) if *value.typed() == Typed::Text => {
            Ok((key, Value::text(placeholders.resolve(value.written())?)))
        }
        _ => Ok((key, value.clone())),
    });
    resolved.collect()
}
