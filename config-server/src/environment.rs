//! An application's resolved configuration: an immutable value that both edges serve.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use muster_properties::{self as properties, Properties, Property, Typed, Value, list_of};
use parking_lot::RwLock;

use crate::{
    cipher::{Cipher, MARKER},
    error::Fault,
    loader::{Layer, Origin},
    store::Layout,
};

/// One document of one file, or the overrides.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// Spring's clients read a source's profile out of this, so the file's name must be in it.
    pub(crate) name: String,
    /// `None` for the overrides.
    pub(crate) file: Option<SourceFile>,
    pub(crate) properties: Arc<Properties>,
    /// The keys whose values were decrypted.
    secrets: HashSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    pub(crate) layout: Arc<Layout>,
    pub(crate) path: String,
    /// Where it leads, if it is a link.
    pub(crate) real_path: Option<String>,
}

impl Source {
    pub(crate) fn of_file(
        layout: &Arc<Layout>,
        source: properties::Source,
        real_path: Option<String>,
    ) -> Self {
        let properties::Source { path, document, properties, .. } = source;
        let document = document.map(|number| format!(" (document #{number})")).unwrap_or_default();
        let name = format!("{}/{path}{document}", layout.location);
        let file = SourceFile { layout: Arc::clone(layout), path, real_path };
        Self { name, file: Some(file), properties, secrets: HashSet::new() }
    }

    pub(crate) fn of_overrides<'a>(
        overrides: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Self {
        // The backslash kept the server's own settings from resolving the placeholder.
        let unescape = |text: &str| Value::text(text.replace("\\${", "${").replace("\\{", "{"));
        let properties =
            overrides.map(|(key, text)| (key.clone(), unescape(text).into())).collect();
        Self {
            name: "overrides".into(),
            file: None,
            properties: Arc::new(properties),
            secrets: HashSet::new(),
        }
    }

    pub(crate) fn path(&self) -> &str {
        self.file.as_ref().map_or("", |file| &file.path)
    }

    pub(crate) fn was_decrypted(&self, key: &str) -> bool {
        self.secrets.contains(key)
    }

    /// Decrypts every `{cipher}` value. As in Spring, those move to the end. An error comes with its key.
    pub(crate) fn decrypt(&mut self, cipher: &Cipher) -> Result<(), (String, Fault)> {
        let decrypted: Vec<_> =
            plaintexts(&self.properties, self.path(), cipher).collect::<Result<_, _>>()?;
        if !decrypted.is_empty() {
            self.secrets = decrypted.iter().map(|(key, _)| key.clone()).collect();
            let properties = Arc::make_mut(&mut self.properties);
            properties.retain(|key, _| !self.secrets.contains(key));
            properties.extend(decrypted);
        }
        Ok(())
    }
}

/// Each `{cipher}` value of a document in `file`, decrypted, with its key.
pub(crate) fn plaintexts(
    properties: &Properties,
    file: &str,
    cipher: &Cipher,
) -> impl Iterator<Item = Result<(String, Property), (String, Fault)>> {
    properties.iter().filter_map(move |(key, Property { value, position })| {
        Some(match cipher.decrypt(value.written().strip_prefix(MARKER)?) {
            Ok(plaintext) => {
                Ok((key.clone(), Property { value: Value::text(plaintext), position: *position }))
            }
            Err(error) => Err((
                key.clone(),
                Fault {
                    commit: None,
                    file: file.to_owned(),
                    line: position.map(|position| position.line),
                    message: format!("the value of `{key}` does not decrypt: {error}"),
                },
            )),
        })
    })
}

/// Roughly the memory that some properties take.
pub(crate) fn weigh(properties: &Properties) -> usize {
    properties.iter().map(|(key, property)| 96 + key.len() + property.value.written().len()).sum()
}

/// The value that counts for a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Winner<'a> {
    pub(crate) source: &'a Source,
    pub(crate) property: &'a Property,
}

/// An encoding of an environment, which is kept once it is made.
pub(crate) type Encoding = &'static str;

#[derive(Debug)]
pub(crate) struct Environment {
    /// Highest precedence first.
    pub(crate) sources: Vec<Source>,
    /// For each store in order, for each label in the request's order.
    pub(crate) origins: Vec<Vec<Origin>>,
    /// The users whose grants have been found to cover every source.
    pub(crate) cleared: RwLock<HashSet<String>>,
    digest: OnceLock<[u8; 32]>,
    encodings: RwLock<Vec<(Encoding, Bytes)>>,
}

impl Environment {
    /// Stacks layers, given as in [`origins`](Self::origins): the first store wins, and in it the last label.
    pub(crate) fn new(overrides: Option<&Source>, stores: Vec<Vec<Layer>>) -> Self {
        let mut sources: Vec<_> = overrides.into_iter().cloned().collect();
        let mut origins = Vec::new();
        for layers in stores {
            let mut lowest_first = Vec::new();
            let mut names = HashSet::new();
            let store_origins = layers.into_iter().map(|Layer { origin, sources, .. }| {
                // A folder's labels share its base files, which keep their lowest place.
                let is_new =
                    |source: &Source| !origin.layout.is_folder || names.insert(source.name.clone());
                lowest_first.extend(sources.into_iter().rev().filter(is_new));
                origin
            });
            origins.push(store_origins.collect());
            sources.extend(lowest_first.into_iter().rev());
        }
        Self {
            sources,
            origins,
            cleared: RwLock::default(),
            digest: OnceLock::new(),
            encodings: RwLock::default(),
        }
    }

    /// The commits that the values come from, with commas between them. Empty for a plain folder.
    pub(crate) fn version(&self) -> String {
        let versions = self.origins.iter().flatten().filter_map(|origin| origin.version.as_deref());
        versions.collect::<Vec<_>>().join(",")
    }

    /// Why an older commit is served.
    pub(crate) fn faults(&self) -> impl Iterator<Item = &Arc<Fault>> {
        self.origins.iter().flatten().filter_map(|origin| origin.fault.as_ref())
    }

    /// What a placeholder for `key` stands for.
    pub(crate) fn lookup(&self, key: &str) -> Option<Cow<'_, str>> {
        let Property { value, .. } =
            self.sources.iter().find_map(|source| source.properties.get(key))?;
        Some(if *value.typed() == Typed::Text {
            value.written().into()
        } else {
            value.to_string().into()
        })
    }

    /// The values that an application ends up with. A list replaces a lower one whole, while maps merge.
    pub(crate) fn winners(&self) -> BTreeMap<&str, Winner<'_>> {
        let mut winners = BTreeMap::new();
        let mut lists = HashSet::new();
        for source in &self.sources {
            for (key, property) in source.properties.iter() {
                if list_of(key).is_none_or(|list| !lists.contains(list)) {
                    winners.entry(key.as_str()).or_insert(Winner { source, property });
                }
            }
            // A map with numbers for keys looks the same as a list, except that a list starts at 0.
            let starts = |key: &'_ str| {
                list_of(key).is_some_and(|list| key[list.len()..].starts_with("[0]"))
            };
            lists.extend(
                source.properties.keys().filter(|key| starts(key)).filter_map(|key| list_of(key)),
            );
        }
        winners
    }

    /// Changes when the [`winners`](Self::winners) do, and only then.
    pub(crate) fn digest(&self) -> &[u8; 32] {
        self.digest.get_or_init(|| {
            let mut hash = Context::new(&SHA256);
            for (key, Winner { property: Property { value, .. }, .. }) in self.winners() {
                for text in [key, value.written()] {
                    hash.update(&(text.len() as u64).to_be_bytes());
                    hash.update(text.as_bytes());
                }
                hash.update(&[u8::from(*value.typed() == Typed::Text)]);
            }
            hash.finish().as_ref().try_into().expect("it has 32 bytes")
        })
    }

    pub(crate) fn weight(&self) -> usize {
        self.sources.iter().map(|source| 256 + weigh(&source.properties)).sum()
    }

    /// The bytes of an encoding, if they have been made and kept.
    pub(crate) fn kept(&self, encoding: Encoding) -> Option<Bytes> {
        let kept = self.encodings.read();
        kept.iter().find(|(name, _)| *name == encoding).map(|(_, bytes)| bytes.clone())
    }

    /// Returns the bytes of an encoding, which `encode` makes the first time.
    pub(crate) fn encoded<E>(
        &self,
        encoding: Encoding,
        encode: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Bytes, E> {
        if let Some(bytes) = self.kept(encoding) {
            return Ok(bytes);
        }
        let bytes = Bytes::from(encode()?.into_boxed_slice());
        let mut kept = self.encodings.write();
        // The cache allowed for this much. Placeholders can make a view far larger.
        let size = bytes.len() + kept.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        if size <= self.room_for_encodings() && kept.iter().all(|(name, _)| *name != encoding) {
            kept.push((encoding, bytes.clone()));
        }
        Ok(bytes)
    }

    pub(crate) fn room_for_encodings(&self) -> usize {
        4096 + 3 * self.weight()
    }
}
