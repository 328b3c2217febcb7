//! A server's settings. Later wins: defaults, the `--spring-config` file, the `--settings` file,
//! `MUSTER_*` variables, flags.

mod common;
mod flags;
mod overrides;
mod spring;
mod tls;
mod typed;

use std::path::Path;

use anyhow::Context;
pub(crate) use common::socket_address;
pub use common::{Limits, ServerSettings};
pub use flags::ServerFlags;
use muster_properties::{Environment, Layer};
pub use overrides::Overrides;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use spring::{SpringFile, SpringFindings, SpringOrigin};
pub use tls::{ClientTlsSettings, TlsSettings};

/// The settings that only one server has. They share the top level of the file with [`ServerSettings`].
///
/// Give every struct `#[serde(default, deny_unknown_fields)]`, and keep secrets in types that serialise as a mask. The
/// serialised default is the schema for variables: `git.uri` is `MUSTER_GIT_URI`, read as the type of its default, or as
/// text if that is `None`. So a section should not be an `Option`.
pub trait OwnSettings: Default + Serialize + DeserializeOwned {
    /// The binary's name, which is also the default name to register under.
    const NAME: &'static str;
    /// The default port.
    const PORT: u16;
    /// Variables other than `MUSTER_*`, each with the setting that it gives.
    const VARIABLES: &'static [(&'static str, &'static str)] = &[];
    /// Its own flags. Each serialises under the path of the setting that it gives (`#[serde(rename = "git.uri")]`), and
    /// counts unless it is `None` or `false`. Take lists and URLs as `Option<String>`: a list is split at its commas, and
    /// clap would quote a bad URL with its password. The type's doc comment opens `--help`.
    type Flags: clap::Args + Serialize;

    /// Maps the keys of the Spring server that this one replaces. The keys that all servers share are mapped already.
    fn from_spring(_spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        Ok(())
    }

    /// The problems in a Spring file that the server finds only as it starts. It is asked when the file is refused for
    /// other reasons, so that the refusal lists them all.
    fn later_problems(_settings: &Settings<Self>, _environment: &Environment) -> Vec<String> {
        Vec::new()
    }

    /// For a config server whose Spring file has `bootstrap: true`: what the sources in `settings` hold for the server
    /// itself, highest first. Other servers have no sources, and may only share a file that has the key.
    fn bootstrap(
        _settings: Settings<Self>,
        _application: &str,
        _profiles: &str,
        _label: Option<&str>,
    ) -> impl Future<Output = anyhow::Result<Vec<Layer>>> {
        async { Ok(Vec::new()) }
    }
}

/// All the settings of one server.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Settings<T> {
    /// Those that every server has.
    #[serde(flatten)]
    pub server: ServerSettings,
    /// Its own.
    #[serde(flatten)]
    pub own: T,
}

impl<T: OwnSettings> Settings<T> {
    /// Reads the settings of a server that was started with these flags, in this process's environment.
    pub async fn load(server_flags: &ServerFlags, own_flags: &T::Flags) -> anyhow::Result<Self> {
        let complete = |lowest| Self::complete(lowest, server_flags, own_flags);
        let mut settings = match &server_flags.spring_config {
            Some(file) => spring::load(file, server_flags, complete).await?,
            None => complete(Overrides::default())?,
        };
        settings.server.read_from(server_flags.settings.as_deref());
        Ok(settings)
    }

    /// Puts the settings file, the variables and the flags on top of `overrides`.
    fn complete(
        mut overrides: Overrides,
        server_flags: &ServerFlags,
        own_flags: &impl Serialize,
    ) -> anyhow::Result<Self> {
        if let Some(file) = &server_flags.settings {
            overrides.add_file(file)?;
            // Now, while a mistake can only be the file's.
            Self::from_overrides(overrides.clone())
                .with_context(|| format!("in {}", file.display()))?;
        }
        Self::add_variables(&mut overrides, |name| std::env::var(name).ok())?;
        overrides.add_flags(server_flags);
        overrides.add_flags(own_flags);
        Self::from_overrides(overrides)
    }

    /// The defaults, with what a YAML or TOML file sets.
    pub fn from_file(file: &Path) -> anyhow::Result<Self> {
        let mut overrides = Overrides::default();
        overrides.add_file(file)?;
        Self::from_overrides(overrides).with_context(|| format!("in {}", file.display()))
    }

    /// Adds the variables that name a setting. Others are not errors: Kubernetes sets `MUSTER_REGISTRY_PORT`.
    pub fn add_variables(
        overrides: &mut Overrides,
        read: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<()> {
        let named =
            T::VARIABLES.iter().map(|&(variable, path)| (variable.to_owned(), path.to_owned()));
        let derived = typed::paths(&Self::default().masked())
            .into_iter()
            .map(|path| (format!("MUSTER_{}", path.replace('.', "_").to_uppercase()), path));
        for (variable, path) in named.chain(derived) {
            if let Some(text) = read(&variable).filter(|text| !text.is_empty()) {
                overrides.set(&path, text);
                Self::from_overrides(overrides.clone())
                    .with_context(|| format!("in the variable {variable}"))?;
            }
        }
        Ok(())
    }

    /// The defaults, with `overrides` applied.
    pub fn from_overrides(overrides: Overrides) -> anyhow::Result<Self> {
        let (server, own) = read_common(overrides, &Self::default().masked())?;
        Ok(Self { server, own: typed::read(own)? })
    }

    /// Every setting, with secrets masked.
    pub fn masked(&self) -> Value {
        serde_json::to_value(self).expect("settings have only text for keys")
    }
}

/// Checks all of `overrides` against `schema`. Returns the settings that every server has, and the keys that are left.
fn read_common(
    Overrides(mut given): Overrides,
    schema: &Value,
) -> anyhow::Result<(ServerSettings, Map<String, Value>)> {
    typed::coerce(&mut given, schema);
    typed::reject_unknown_keys(&given, schema)?;
    let common = serde_json::to_value(ServerSettings::default())?;
    let (server, own) = given.into_iter().partition(|(key, _)| common.get(key).is_some());
    Ok((typed::read(server)?, own))
}

#[cfg(test)]
mod tests;
