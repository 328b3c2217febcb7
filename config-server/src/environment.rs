//! An application's resolved configuration: an immutable value that both edges serve.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use indexmap::IndexMap;
use muster_properties::{Properties, Property, Typed, Value, list_of};
use muster_proto::{config::Commit, rollout::Pin};
use parking_lot::RwLock;

use crate::{
    cipher::{Cipher, MARKER},
    error::Fault,
    rollout::{InvalidPolicy, Policy},
    tree::Layout,
};

/// The name of the property source that the setting `overrides` makes.
pub(crate) const OVERRIDES: &str = "overrides";
/// As in `git describe`, it follows a commit's id in the version of values that have been edited since.
pub const EDITED: &str = "-dirty";

/// One named layer of properties, such as a document of a file, or the rows for one profile.
#[derive(Clone)]
pub struct PropertySource {
    /// Spring's clients read a source's profile out of this, so the file's name must be in it.
    pub(crate) name: String,
    /// `None` for the overrides, and for what a program's own source gave.
    pub(crate) file: Option<SourceFile>,
    pub(crate) properties: Arc<Properties>,
    /// The keys whose values were decrypted, or came from a store of secrets.
    secrets: HashSet<String>,
    /// Some of its values came from a store of secrets, and nothing on this machine's disk may help to guess them.
    is_confidential: bool,
    /// The other applications that it would belong to, if they existed.
    pub(crate) namesakes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    pub(crate) layout: Arc<Layout>,
    pub(crate) path: String,
    /// Where it leads, if it is a link.
    pub(crate) real_path: Option<String>,
}

impl PropertySource {
    /// Takes flat keys, such as `servers[0].host`.
    pub fn new<K: Into<String>>(
        name: impl Into<String>,
        values: impl IntoIterator<Item = (K, Value)>,
    ) -> Self {
        let properties = values.into_iter().map(|(key, value)| (key.into(), value.into()));
        Self::of(name.into(), None, Arc::new(properties.collect()))
    }

    fn of(name: String, file: Option<SourceFile>, properties: Arc<Properties>) -> Self {
        let (secrets, namesakes) = Default::default();
        Self { name, file, properties, secrets, is_confidential: false, namesakes }
    }

    /// Marks every value as a secret, which is treated like a decrypted one and masked for operators.
    #[must_use]
    pub fn secret(self) -> Self {
        Self { secrets: self.properties.keys().cloned().collect(), is_confidential: true, ..self }
    }

    /// Replaces some values with secrets. As in Spring, those move to the end.
    pub(crate) fn put_secrets(&mut self, values: Vec<(String, Value)>) {
        self.is_confidential |= !values.is_empty();
        self.replace(values.into_iter().map(|(key, value)| (key, value.into())).collect());
    }

    fn replace(&mut self, secrets: Properties) {
        if !secrets.is_empty() {
            self.secrets.extend(secrets.keys().cloned());
            let properties = Arc::make_mut(&mut self.properties);
            properties.retain(|key, _| !secrets.contains_key(key));
            properties.extend(secrets);
        }
    }

    pub(crate) fn of_file(
        layout: &Arc<Layout>,
        source: muster_properties::Source,
        real_path: Option<String>,
    ) -> Self {
        let muster_properties::Source { path, document, properties, .. } = source;
        let document = document.map(|number| format!(" (document #{number})")).unwrap_or_default();
        let name = format!("{}/{path}{document}", layout.location);
        let file = SourceFile { layout: Arc::clone(layout), path, real_path };
        Self::of(name, Some(file), properties)
    }

    pub(crate) fn of_overrides(overrides: &IndexMap<String, String>) -> Option<Self> {
        // The backslash kept the server's own settings from resolving the placeholder.
        let unescape = |text: &str| Value::text(text.replace("\\${", "${").replace("\\{", "{"));
        let values = overrides.iter().map(|(key, text)| (key, unescape(text)));
        (!overrides.is_empty()).then(|| Self::new(OVERRIDES, values))
    }

    pub(crate) fn path(&self) -> &str {
        self.file.as_ref().map_or("", |file| &file.path)
    }

    pub(crate) fn has_policy(&self) -> bool {
        self.properties.keys().any(|key| Policy::has_key(key))
    }

    pub(crate) fn is_secret(&self, key: &str) -> bool {
        self.secrets.contains(key)
    }

    /// Decrypts every `{cipher}` value. As in Spring, those move to the end. An error comes with its key.
    pub(crate) fn decrypt(&mut self, cipher: &Cipher) -> Result<(), (String, Fault)> {
        let file = self.file.as_ref().map_or(&self.name, |file| &file.path);
        let decrypted: Properties =
            plaintexts(&self.properties, file, cipher).collect::<Result<_, _>>()?;
        self.replace(decrypted);
        Ok(())
    }
}

/// Shows no values, since they may be secrets.
impl fmt::Debug for PropertySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// Each `{cipher}` value of a document in `file`, decrypted, with its key.
pub(crate) fn plaintexts(
    properties: &Properties,
    file: &str,
    cipher: &Cipher,
) -> impl Iterator<Item = Result<(String, Property), (String, Fault)>> {
    properties.iter().filter_map(move |(key, Property { value, position })| {
        let plaintext = cipher.decrypt(value.written().strip_prefix(MARKER)?).map_err(|error| {
            let message = format!("the value of `{key}` does not decrypt: {error}");
            let line = position.map(|position| position.line);
            (key.clone(), Fault { commit: None, file: file.to_owned(), line, message })
        });
        let property = |text| Property { value: Value::text(text), position: *position };
        Some(plaintext.map(|text| (key.clone(), property(text))))
    })
}

/// The rollout policy in those of `sources` that are files, if they have one.
pub(crate) fn policy_in(sources: &[PropertySource]) -> Option<Result<Policy, InvalidPolicy>> {
    let files = sources.iter().filter(|source| source.file.is_some());
    // Most applications have none, and are spared the indexing of all their keys.
    files.clone().find(|source| source.has_policy())?;
    Policy::read(files.map(|it| muster_properties::Layer::new(it.path(), it.properties.clone())))
}

/// What one source has for one label.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub(crate) origin: Origin,
    /// Highest precedence first.
    pub(crate) sources: Vec<PropertySource>,
}

/// Where a layer was read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    /// `None` unless it was read from a repository or folder.
    pub(crate) layout: Option<Arc<Layout>>,
    pub(crate) label: String,
    /// `None` for files on disk.
    pub(crate) commit: Option<String>,
    pub(crate) version: Option<String>,
    /// It is a work tree, whose values are not those of the commit that `version` names.
    pub(crate) is_edited: bool,
    /// Why `commit` is not the label's newest.
    pub(crate) fault: Option<Arc<Fault>>,
}

/// Roughly the memory that some properties take.
pub(crate) fn weigh(properties: &Properties) -> usize {
    properties.iter().map(|(key, property)| 96 + key.len() + property.value.written().len()).sum()
}

/// The value that counts for a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Winner<'a> {
    pub(crate) source: &'a PropertySource,
    pub(crate) property: &'a Property,
}

/// A key whose winning value differs, with what it was and what it is.
pub(crate) type Change<'a> = (&'a str, Option<Winner<'a>>, Option<Winner<'a>>);

/// An encoding of an environment, which is kept once it is made.
pub(crate) type Encoding = &'static str;

#[derive(Debug)]
pub(crate) struct Environment {
    /// Highest precedence first.
    pub(crate) sources: Vec<PropertySource>,
    /// For each source in order, for each label in the request's order.
    pub(crate) origins: Vec<Vec<Origin>>,
    /// The grants that have been found to cover every source, each with the generation of the server's users.
    pub(crate) authorized: RwLock<HashSet<([u8; 32], u64)>>,
    digest: OnceLock<[u8; 32]>,
    policy: OnceLock<Option<Result<Policy, InvalidPolicy>>>,
    encodings: RwLock<Vec<(Encoding, Bytes)>>,
}

impl Environment {
    /// Stacks layers, given as in [`origins`](Self::origins): the first source wins, and in it the last label.
    pub(crate) fn new(overrides: Option<&PropertySource>, stores: Vec<Vec<Layer>>) -> Self {
        let mut sources: Vec<_> = overrides.into_iter().cloned().collect();
        let mut origins = Vec::new();
        for layers in stores {
            let mut lowest_first = Vec::new();
            let mut names = HashSet::new();
            let store_origins = layers.into_iter().map(|Layer { origin, sources }| {
                // A folder's labels share its base files, which keep their lowest place.
                let is_folder = origin.layout.as_ref().is_some_and(|layout| layout.is_folder);
                let is_new = |it: &PropertySource| !is_folder || names.insert(it.name.clone());
                lowest_first.extend(sources.into_iter().rev().filter(is_new));
                origin
            });
            origins.push(store_origins.collect());
            sources.extend(lowest_first.into_iter().rev());
        }
        Self {
            sources,
            origins,
            authorized: RwLock::default(),
            digest: OnceLock::new(),
            policy: OnceLock::new(),
            encodings: RwLock::default(),
        }
    }

    /// The versions of the layers, such as their commits, with commas between them. Empty for a plain folder.
    pub(crate) fn version(&self) -> String {
        let versions = self.origins.iter().flatten().filter_map(|origin| {
            Some([origin.version.as_deref()?, if origin.is_edited { EDITED } else { "" }].concat())
        });
        versions.collect::<Vec<_>>().join(",")
    }

    /// Whether some of its values have yet to be committed.
    pub(crate) fn is_edited(&self) -> bool {
        self.origins.iter().flatten().any(|origin| origin.is_edited)
    }

    /// The commit of each label of each repository. For a work tree it is the one that is checked out.
    pub(crate) fn pins(&self) -> Vec<Pin> {
        let pins = self.origins.iter().flatten().filter_map(|origin| {
            let repository = origin.layout.as_ref().filter(|it| !it.is_folder)?.location.clone();
            let commit = Some(Commit { id: origin.version.clone()?, ..Commit::default() });
            Some(Pin { repository, label: origin.label.clone(), commit })
        });
        pins.collect()
    }

    /// The rollout policy in its files, if it is from a repository.
    pub(crate) fn policy(&self) -> Option<&Result<Policy, InvalidPolicy>> {
        let read = || policy_in(&self.sources).filter(|_| !self.pins().is_empty());
        self.policy.get_or_init(read).as_ref()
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

    /// How the winning values differ from those of `before`, sorted by key.
    pub(crate) fn changes_since<'a>(&'a self, before: Option<&'a Self>) -> Vec<Change<'a>> {
        let (before, after) = (before.map(Self::winners).unwrap_or_default(), self.winners());
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).copied().collect();
        let value = |winner: &Option<Winner<'a>>| winner.map(|winner| &winner.property.value);
        let all =
            keys.into_iter().map(|key| (key, before.get(key).copied(), after.get(key).copied()));
        all.filter(|(_, before, after)| value(before) != value(after)).collect()
    }

    /// Changes when the [`winners`](Self::winners) do, and only then.
    ///
    /// Digests are written to disk, where one would let a secret be guessed. So with values from a store of secrets, it is
    /// salted with what only this process knows, and differs after a restart.
    pub(crate) fn digest(&self) -> &[u8; 32] {
        static SALT: LazyLock<[u8; 32]> = LazyLock::new(|| {
            let mut salt = [0; 32];
            getrandom::fill(&mut salt).expect("the system has random numbers");
            salt
        });
        self.digest.get_or_init(|| {
            let mut hash = Context::new(&SHA256);
            for (key, Winner { property: Property { value, .. }, source }) in self.winners() {
                if source.is_confidential && source.is_secret(key) {
                    hash.update(&*SALT);
                }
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
        self.sources.iter().map(|source| 512 + weigh(&source.properties)).sum()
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
