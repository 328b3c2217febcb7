//! Merges the layers of settings as an untyped tree, so that each layer can set any part of a section.

use std::{fmt, path::Path};

use anyhow::{Context, bail};
use config::{Config, File, FileFormat};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{ServerSettings, typed};

/// What differs from a server's default settings, gathered from several places. Later wins: sections are merged, and
/// anything else, a list too, is replaced.
#[derive(Clone, Default, PartialEq)]
pub struct Overrides(pub(super) Map<String, Value>);

impl Overrides {
    /// Sets the setting at a dotted path, such as `tls.cert`. Text is converted if the setting is a number, a switch or
    /// a list.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let nested = path
            .rsplit('.')
            .fold(value.into(), |value, key| Map::from_iter([(key.to_owned(), value)]).into());
        self.add(nested);
    }

    /// Adds what a YAML or TOML file sets.
    pub fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let format = format_of(path)?;
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.add_text(path, format, &bytes)
    }

    /// Adds what the file at `path` sets, given its content.
    pub(crate) fn add_bytes(&mut self, path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        self.add_text(path, format_of(path)?, bytes)
    }

    fn add_text(&mut self, path: &Path, format: FileFormat, bytes: &[u8]) -> anyhow::Result<()> {
        let (text, _, undecodable) = encoding_rs::UTF_8.decode(bytes);
        anyhow::ensure!(!undecodable, "{} is not UTF-8 text", path.display());
        let parsed = Config::builder()
            .add_source(File::from_str(&text, format))
            .build()
            .and_then(Config::try_deserialize);
        self.add(parsed.map_err(|error| {
            // TOML errors quote the faulty line between their first and last, and it may hold a password.
            let message = error.to_string();
            let unquoted: Vec<_> = message.lines().filter(|line| !line.contains(" |")).collect();
            anyhow::anyhow!("cannot parse {}: {}", path.display(), unquoted.join(": "))
        })?);
        Ok(())
    }

    /// Adds the flags that were given. See [`OwnSettings::Flags`](super::OwnSettings::Flags).
    pub fn add_flags(&mut self, flags: &impl Serialize) {
        let Ok(Value::Object(flags)) = serde_json::to_value(flags) else {
            panic!("flags must serialise as a struct")
        };
        for (path, value) in flags
            .into_iter()
            .filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)))
        {
            self.set(&path, value);
        }
    }

    /// Whether a setting at the top level has been set.
    pub fn has(&self, setting: &str) -> bool {
        self.0.contains_key(setting)
    }

    /// Removes the setting at a dotted path.
    pub(crate) fn take(&mut self, path: &str) -> Option<Value> {
        let mut keys = path.split('.');
        let last = keys.next_back()?;
        keys.try_fold(&mut self.0, |section, key| section.get_mut(key)?.as_object_mut())?
            .remove(last)
    }

    /// Reads these as settings that every server has.
    pub(crate) fn into_server_settings(self) -> anyhow::Result<ServerSettings> {
        typed::read(self.0)
    }

    /// One for each setting or section at the top level.
    pub fn split(self) -> impl Iterator<Item = Self> {
        self.0.into_iter().map(|entry| Self(Map::from_iter([entry])))
    }

    /// Puts `upper` on top.
    pub fn extend(&mut self, upper: Self) {
        merge(&mut self.0, upper.0);
    }

    fn add(&mut self, table: Value) {
        if let Value::Object(table) = table {
            merge(&mut self.0, table);
        }
    }
}

fn format_of(path: &Path) -> anyhow::Result<FileFormat> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "toml" => Ok(FileFormat::Toml),
        Some(extension) if extension == "yml" || extension == "yaml" => Ok(FileFormat::Yaml),
        _ => bail!("{}: a settings file ends in .yml, .yaml or .toml", path.display()),
    }
}

fn merge(base: &mut Map<String, Value>, upper: Map<String, Value>) {
    for (key, value) in upper {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(section)), Value::Object(upper)) => merge(section, upper),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
