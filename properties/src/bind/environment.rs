//! Layers of properties, as an application sees them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::{BindError, Reader};
use crate::{Placeholders, Properties, Property, Source, Unknown, Value, name};

/// Properties from one place. Cheap to clone. `Debug` shows no values.
#[derive(Clone)]
pub struct Layer(Arc<LayerContent>);

struct LayerContent {
    name: String,
    properties: Arc<Properties>,
    variables: bool,
    /// Indexes into `properties` by canonical key, built when a placeholder first needs it.
    relaxed: OnceLock<HashMap<String, usize>>,
    /// The same by each key's first segment, so that binding one section does not search the others.
    sections: OnceLock<HashMap<String, Vec<usize>>>,
}

impl Layer {
    /// A layer that errors will call `name`.
    pub fn new(name: impl Into<String>, properties: impl Into<Arc<Properties>>) -> Self {
        Self::of(name.into(), properties.into(), false)
    }

    fn of(name: String, properties: Arc<Properties>, variables: bool) -> Self {
        let (relaxed, sections) = Default::default();
        Self(Arc::new(LayerContent { name, properties, variables, relaxed, sections }))
    }

    /// Environment variables: `POOL_MAX_SIZE` and `POOL_MAXSIZE` both set `pool.max-size`, and `HOSTS_0` sets
    /// `hosts[0]`. A variable that fits no field is passed over, even where unknown fields are denied.
    pub fn variables(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let properties = variables.into_iter().map(|(name, text)| (name, Value::text(text).into()));
        Self::of("the environment".into(), Arc::new(properties.collect()), true)
    }

    /// This process's [variables](Self::variables), without those that are not Unicode.
    pub fn process_variables() -> Self {
        let all = std::env::vars_os();
        Self::variables(
            all.filter_map(|(name, text)| name.into_string().ok().zip(text.into_string().ok())),
        )
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its content.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// The text of `key` as written, under any spelling.
    pub fn text(&self, key: &str) -> Option<&str> {
        let properties = self.properties();
        let property = properties.get(key).or_else(|| {
            if self.is_variables() {
                let steps: Vec<_> =
                    name::segments(key).map(|segment| segment.text.to_ascii_uppercase()).collect();
                let variable = steps.join("_");
                return ["", "_"]
                    .iter()
                    .find_map(|hyphen| properties.get(&variable.replace('-', hyphen)));
            }
            let index = || {
                properties
                    .keys()
                    .enumerate()
                    .rev()
                    .map(|(at, key)| (name::canonical(key), at))
                    .collect()
            };
            Some(&properties[*self.0.relaxed.get_or_init(index).get(&name::canonical(key))?])
        });
        Some(property?.value.written())
    }

    /// Its properties in order, less some that cannot be under the segment `first`.
    pub(super) fn near(&self, first: Option<&str>) -> Vec<(&String, &Property)> {
        let properties = self.properties();
        // A variable's name has no clear segments, and a name with dots may span several.
        let Some(first) = first.filter(|first| !self.is_variables() && !first.contains('.')) else {
            return properties.iter().collect();
        };
        let sections = self.0.sections.get_or_init(|| {
            let mut sections = HashMap::<_, Vec<_>>::new();
            for (at, key) in properties.keys().enumerate() {
                let first = name::segments(key).next().map_or("", |segment| segment.text);
                sections.entry(name::significant(first).collect()).or_default().push(at);
            }
            sections
        });
        let section = sections.get(&name::significant(first).collect::<String>());
        section.into_iter().flatten().filter_map(|&at| properties.get_index(at)).collect()
    }

    pub(super) fn is_variables(&self) -> bool {
        self.0.variables
    }

    /// `shop.yml:3`, or just the layer's name.
    pub(super) fn origin(&self, property: &Property) -> String {
        property.position.map_or_else(
            || self.name().to_owned(),
            |position| format!("{}:{}", self.name(), position.line),
        )
    }
}

impl From<Source> for Layer {
    fn from(source: Source) -> Self {
        Self::new(source.path, source.properties)
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer")
            .field("name", &self.name())
            .field("keys", &self.properties().len())
            .finish()
    }
}

/// A key that is in effect, and where it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// As the winning layer spells it.
    pub key: String,
    /// Such as `shop.yml:3`.
    pub origin: String,
}

impl Setting {
    /// Whether this is `prefix` or a key under it, in any spelling.
    pub fn is_under(&self, prefix: &str) -> bool {
        name::strip_prefix(&self.key, prefix).is_some()
    }
}

/// Layers of properties that bind to serde types.
///
/// | Type | Binds from |
/// |---|---|
/// | struct | Keys under the prefix, from all layers. `max_items`, `max-items` and `maxItems` are one name |
/// | map | The same, with keys spelled as written. Keys of scalars keep their dots; others need `[a.b]` |
/// | list | `a[0]`, `a[1]`, or `x, y`. The highest layer that has the list supplies all of it |
/// | `String` | The text as written, so `1.10` and `no` are unchanged |
/// | `bool` | `true`, `yes`, `on`, `1` and their opposites |
/// | `Duration` | `500ms`, `1m30s`, `PT5S`, or a number of milliseconds |
/// | [`DataSize`](super::DataSize) | `10MB`, or a number of bytes |
/// | enum | A variant's name, relaxed as above, alone or as the key over its fields |
/// | `Option` | `None` if the key is absent or its value is empty; an empty list stays a list |
///
/// Placeholders are resolved from all layers, and one with no value or default is an error.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    layers: Vec<Layer>,
}

impl Environment {
    /// Layers from the highest precedence to the lowest.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self { layers: layers.into_iter().collect() }
    }

    /// Binds what is at and under `prefix`. If nothing is, a struct gets its serde defaults.
    pub fn bind<T: DeserializeOwned>(&self, prefix: &str) -> Result<T, BindError> {
        self.reader().bind(prefix)
    }

    /// Binds what is at and under `key`, if anything is.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BindError> {
        self.reader().get(key)
    }

    /// A reader, which binds likewise and remembers what it has read.
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self)
    }

    /// The keys that were added, removed or given another value since `earlier`, sorted. A change that a higher layer
    /// hides does not count, and one that arrives through a placeholder does.
    pub fn changed_keys(&self, earlier: &Self) -> Vec<String> {
        let (now, mut before) = (self.resolved(), earlier.resolved());
        let mut changed = Vec::new();
        for (canonical, (key, text)) in now {
            if before.remove(&canonical).is_none_or(|(_, earlier_text)| earlier_text != text) {
                changed.push(key.to_owned());
            }
        }
        changed.extend(before.into_values().map(|(key, _)| key.to_owned()));
        changed.sort_unstable();
        changed
    }

    pub(super) fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.layers.iter().find_map(|layer| layer.text(key))
    }

    /// The winning spelling and layer of each key, by canonical key. Variables add no keys of their own.
    pub(super) fn effective(&self) -> IndexMap<String, (&str, &Property, &Layer)> {
        let mut effective = IndexMap::new();
        // The rank of the highest layer to have each key, or a list that starts at it.
        let mut owners = HashMap::new();
        for (rank, layer) in
            self.layers.iter().enumerate().filter(|(_, layer)| !layer.is_variables())
        {
            for (key, property) in layer.properties() {
                let list = name::list_of(key).unwrap_or(key);
                if *owners.entry(name::canonical(list)).or_insert(rank) == rank {
                    effective.entry(name::canonical(key)).or_insert((
                        key.as_str(),
                        property,
                        layer,
                    ));
                }
            }
        }
        effective
    }

    fn resolved(&self) -> HashMap<String, (&str, Cow<'_, str>)> {
        let mut placeholders =
            Placeholders::new(|key| self.text(key).map(Cow::Borrowed), Unknown::Keep);
        let mut resolved = HashMap::new();
        for (canonical, (key, property, _)) in self.effective() {
            let text = self.text(key).unwrap_or(property.value.written());
            resolved.insert(
                canonical,
                (key, placeholders.resolve(text).unwrap_or(Cow::Borrowed(text))),
            );
        }
        resolved
    }
}
