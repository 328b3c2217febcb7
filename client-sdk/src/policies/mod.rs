//! What breakers, bulkheads, retries, timeouts, rate limiters and clients have in common: settings that are given in
//! code, and that configuration overrides by name while the application runs.

use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use tower::BoxError;

use crate::{
    config::{Config, Live, Reader},
    status::answerable,
};

/// A policy's settings cannot be used, as given in code or in configuration.
#[derive(Debug, thiserror::Error)]
#[error("cannot build {kind} `{name}`: {problem}")]
pub struct PolicyError {
    kind: &'static str,
    name: Arc<str>,
    problem: BoxError,
}

answerable!(PolicyError => Internal, "a policy's settings cannot be used");

impl PolicyError {
    pub(crate) fn new(kind: &'static str, name: &str, problem: impl Into<BoxError>) -> Self {
        Self { kind, name: name.into(), problem: problem.into() }
    }
}

/// Settings that the keys under `muster.KIND.default` and `muster.KIND.NAME` override.
pub(crate) trait Tunable: Clone + Send + Sync + 'static {
    const KIND: &'static str;
    const WARNS_OF_UNKNOWN_KEYS: bool = true;
    /// The keys that other settings of the same `KIND` read, which are therefore not misspelt.
    const SHARED_KEYS: &'static [&'static str] = &[];

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError>;

    /// Names the first setting that cannot be used, by its key.
    fn check(&self) -> Result<(), &'static str>;
}

/// The keys under one prefix.
pub(crate) struct Section<'a, 'r> {
    reader: &'a Reader<'r>,
    prefix: String,
    /// It applies to every name.
    pub(crate) is_default: bool,
}

impl Section<'_, '_> {
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BoxError> {
        Ok(self.reader.get(&format!("{}.{key}", self.prefix))?)
    }

    /// `problem`, as a message that says where it is.
    pub(crate) fn locate(&self, problem: &str) -> String {
        format!("{}: {problem}", self.prefix)
    }

    /// Replaces `setting` if the key is present.
    pub(crate) fn set<T: DeserializeOwned>(
        &self,
        key: &str,
        setting: &mut T,
    ) -> Result<(), BoxError> {
        if let Some(value) = self.get(key)? {
            *setting = value;
        }
        Ok(())
    }
}

/// What every builder holds: a name, defaults from code, and the configuration to follow.
#[derive(Clone, Debug)]
pub(crate) struct Draft<S> {
    pub(crate) name: Arc<str>,
    pub(crate) defaults: S,
    pub(crate) config: Option<Config>,
    /// Further sections under the name's own, which override it in turn: `methods.Get`.
    pub(crate) subsections: Vec<String>,
}

impl<S: Tunable> Draft<S> {
    pub(crate) fn new(name: &str, defaults: S) -> Self {
        Self { name: name.into(), defaults, config: None, subsections: Vec::new() }
    }

    /// Fails if the defaults, or today's configuration on top of them, cannot be used.
    pub(crate) fn follow(&self) -> Result<Live<S>, PolicyError> {
        self.check()?;
        match &self.config {
            None => Ok(Live::fixed(self.defaults.clone())),
            Some(config) => config.derive(self.overlay()).map_err(|error| self.error(error)),
        }
    }

    /// Starts from the defaults if today's configuration cannot be used. The defaults must be valid.
    pub(crate) fn follow_or_defaults(&self, config: &Config) -> Live<S> {
        self.follow_or(self.defaults.clone(), config)
    }

    pub(crate) fn follow_or(&self, fallback: S, config: &Config) -> Live<S> {
        config.derive_or(fallback, self.overlay())
    }

    pub(crate) fn check(&self) -> Result<(), PolicyError> {
        self.defaults.check().map_err(|problem| self.error(problem))
    }

    pub(crate) fn error(&self, problem: impl Into<BoxError>) -> PolicyError {
        PolicyError::new(S::KIND, &self.name, problem)
    }

    fn overlay(&self) -> impl Fn(&Reader<'_>) -> Result<S, BoxError> + Send + Sync + use<S> {
        let (name, defaults) = (self.name.clone(), self.defaults.clone());
        let subsections = self.subsections.clone();
        move |reader| {
            let mut settings = defaults.clone();
            let section = |name: &str| Section {
                reader,
                prefix: format!("muster.{}.{name}", S::KIND),
                is_default: name == "default",
            };
            let own = section(&name);
            // Reading a setting searches all keys, and a gateway has thousands of keys and clients, so skip empty sections.
            let mut read = |section: &Section<'_, '_>| match reader.get(&section.prefix)? {
                Some(IgnoredAny) => settings.read(section),
                None => Ok(()),
            };
            read(&section("default"))?;
            read(&own)?;
            // Spring's users put a key that holds dots in brackets, which makes it another key.
            if name.contains('.') {
                read(&section(&format!("[{name}]")))?;
            }
            for subsection in &subsections {
                let narrow = section(&format!("{name}.{subsection}"));
                read(&narrow)?;
                warn_of_unknown_keys::<S>(reader, &narrow.prefix);
            }
            if S::WARNS_OF_UNKNOWN_KEYS {
                warn_of_unknown_keys::<S>(reader, &section("default").prefix);
                warn_of_unknown_keys::<S>(reader, &own.prefix);
            }
            settings.check().map_err(|problem| own.locate(problem))?;
            Ok(settings)
        }
    }
}

/// This is no error, since a shared file may hold a key that only a later version of the SDK knows.
fn warn_of_unknown_keys<S: Tunable>(reader: &Reader<'_>, prefix: &str) {
    let letters = |key: &str| key.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let is_shared = |key: &str| {
        S::SHARED_KEYS.iter().any(|shared| letters(&format!("{prefix}.{shared}")) == letters(key))
    };
    for key in reader.unread_in(prefix).into_iter().filter(|key| !is_shared(key)) {
        tracing::warn!(key, "this key is no setting of a {}, and has no effect", S::KIND);
    }
}

/// `Ok` if `condition` is true, for writing [`Tunable::check`] as a list of rules.
pub(crate) fn require(condition: bool, problem: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(problem) }
}

/// Calls `apply` now, and after each change of `settings` for as long as `owner` exists.
pub(crate) fn apply_live<S: Tunable, T: Send + Sync + 'static>(
    settings: &Live<S>,
    owner: &Arc<T>,
    apply: fn(&T),
) {
    let weak = Arc::downgrade(owner);
    settings.on_change(move |_| {
        if let Some(owner) = weak.upgrade() {
            apply(&owner);
        }
    });
    apply(owner);
}
