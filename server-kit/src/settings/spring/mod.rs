//! `--spring-config`: the file that ran the Spring server being replaced, as the lowest layer of settings.

mod bootstrap;
mod common;
mod follow;
mod local;
mod login;
mod other_registries;
mod remote;
mod tls;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_net::Dialer;
use muster_properties::{Environment, Reader, Setting};
use muster_sdk::telemetry::SpringTracing;
use serde::{Serialize, de::DeserializeOwned};

pub use self::follow::SpringOrigin;
use self::{local::LocalFiles, login::Login};
use crate::{Overrides, OwnSettings, ServerFlags, Settings};

/// Keys that only control which files are loaded. They are not reported as ignored.
const LOADER_KEYS: [&str; 3] = ["spring.profiles", "spring.config", bootstrap::SWITCH];

/// The log rate-limits a statement that writes many more lines than this, so a long list has several keys on a line.
const MAX_IGNORED_LINES: usize = 40;

/// The variables that are taken for Spring's. Under shorter prefixes, Kubernetes and shells set some of their own, such
/// as `KEYCLOAK_SERVICE_HOST`.
const VARIABLE_PREFIXES: [&str; 7] = [
    "SPRING_",
    "EUREKA_",
    "SECURITY_OAUTH2_",
    "OKTA_OAUTH2_",
    "KEYCLOAK_REALM",
    "KEYCLOAK_AUTH",
    "JHIPSTER_SECURITY_",
];

/// Maps a Spring server's settings to Muster's. See [`OwnSettings::from_spring`].
///
/// Keys bind as they would in Spring: under any spelling, from variables too, and with placeholders resolved. Each key
/// that nothing reads is logged as ignored, or stops the start if it guards access.
pub struct SpringFile<'a> {
    reader: Reader<'a>,
    files: &'a LocalFiles,
    overrides: Overrides,
    login: Login,
    claimed: Vec<&'static str>,
}

impl<'a> SpringFile<'a> {
    fn new(environment: &'a Environment, files: &'a LocalFiles) -> Self {
        Self {
            reader: environment.reader(),
            files,
            overrides: Overrides::default(),
            login: Login::default(),
            claimed: LOADER_KEYS.to_vec(),
        }
    }

    /// What is at and under a Spring key, if anything is. A struct reads only the keys that it has fields for.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        Ok(self.reader.get(key)?)
    }

    /// Says that the server reads and judges the keys under `prefix` itself, from [`SpringOrigin::source`].
    pub fn claim(&mut self, prefix: &'static str) {
        // Read only so that the keys which their placeholders refer to do not count as ignored.
        _ = self.reader.get_keeping_unknown::<serde_json::Value>(prefix);
        self.claimed.push(prefix);
    }

    /// Sets one of our settings, as [`Overrides::set`] does.
    pub fn set(&mut self, setting: &str, value: impl Into<serde_json::Value>) {
        self.overrides.set(setting, value);
    }

    /// Sets one of our settings to the value of a Spring key, read as a `T`, if there is one.
    pub fn copy<T: DeserializeOwned + Serialize>(
        &mut self,
        key: &str,
        setting: &str,
    ) -> anyhow::Result<()> {
        if let Some(value) = self.get::<T>(key)? {
            self.set(setting, serde_json::to_value(value)?);
        }
        Ok(())
    }

    /// The active profiles; the last wins.
    pub fn profiles(&self) -> &[String] {
        &self.files.profiles
    }

    /// The path of a Spring resource: `file:` is dropped, and `classpath:` is the folder of the Spring file.
    pub fn path(&self, resource: &str) -> PathBuf {
        match resource.strip_prefix("classpath:") {
            Some(relative) => self.files.folder.join(relative.trim_start_matches('/')),
            None => ["file://", "file:"]
                .iter()
                .find_map(|scheme| resource.strip_prefix(scheme))
                .unwrap_or(resource)
                .into(),
        }
    }

    /// The keys that nothing has read yet, and the key that each of Spring's variables stands for.
    fn unread_with_variables(&self) -> Vec<Setting> {
        let variables = self.files.variables.properties().iter().filter(|(name, property)| {
            VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !property.value.written().is_empty()
        });
        let variables = variables.map(|(name, _)| Setting {
            key: name.to_lowercase().replace('_', "."),
            origin: format!("the variable {name}"),
        });
        self.reader.unread().into_iter().chain(variables).collect()
    }
}

fn is_under_any(setting: &Setting, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| setting.is_under(prefix))
}

/// Each key with its place, and never its value.
fn list(settings: &[Setting]) -> String {
    let each = settings.iter().map(|Setting { key, origin }| format!("{key} ({origin})"));
    each.collect::<Vec<_>>().join(", ")
}

impl fmt::Debug for SpringFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpringFile").field("files", &self.files.paths).finish_non_exhaustive()
    }
}

/// The settings that `file` gives. `complete` puts the higher layers on top of the overrides that it is handed.
pub(super) async fn load<T: OwnSettings>(
    file: &Path,
    flags: &ServerFlags,
    complete: impl Fn(Overrides) -> anyhow::Result<Settings<T>>,
) -> anyhow::Result<Settings<T>> {
    let in_file = || format!("in {}", file.display());
    let files = LocalFiles::read(file, &flags.profile).await?;
    let higher = complete(Overrides::default())?.server;
    let dialer = Dialer::new(higher.client_tls.load()?);
    let (mut imported, mut read) = remote::import(&files, &dialer).await.with_context(in_file)?;
    if !flags.not_serving {
        let own = bootstrap::read(&files, &imported, &complete).await.with_context(in_file)?;
        if !own.is_empty() {
            read.extend(bootstrap::SELECTING_KEYS);
        }
        imported.splice(..0, own);
    }
    let environment = files.environment(imported.clone());

    let mut spring = SpringFile::new(&environment, &files);
    login::map(&mut spring).with_context(in_file)?;
    let other_registries = other_registries::in_use(&spring).with_context(in_file)?;
    let tls = tls::map(&mut spring, &higher.tls).with_context(in_file)?;
    let deferred = common::map(&mut spring).with_context(in_file)?;
    T::from_spring(&mut spring).with_context(in_file)?;
    // These keys are often in a file that all services share, and a server works without them.
    let tracing = SpringTracing::read(&spring.reader).unwrap_or_else(|error| {
        tracing::warn!("exporting no spans by Spring's keys: {error}");
        SpringTracing::default()
    });
    let SpringFile { reader, overrides, login, claimed, .. } = spring;
    Settings::<T>::from_overrides(overrides.clone()).with_context(in_file)?;

    let maps_registry = overrides.has("registry");
    let mut settings = complete(overrides)?;
    if !flags.not_serving {
        login.enforce(&mut settings.server).with_context(in_file)?;
        other_registries::refuse(other_registries, &settings.server).with_context(in_file)?;
        tls.apply(&mut settings.server.tls).with_context(in_file)?;
    }
    deferred.apply(maps_registry, &mut settings).with_context(in_file)?;
    tracing::info!(files = ?files.paths, profiles = ?files.profiles, "read Spring's settings");
    read.extend(claimed);
    let mut ignored = reader.unread();
    ignored.retain(|setting| !is_under_any(setting, &read));
    for keys in ignored.chunks(ignored.len().div_ceil(MAX_IGNORED_LINES).max(1)) {
        tracing::warn!("ignoring a Spring setting: {}", list(keys));
    }
    settings.server.files.extend(files.paths.iter().cloned());
    settings.server.spring = Some(SpringOrigin {
        file: std::path::absolute(file)?,
        profiles: flags.profile.clone(),
        imported,
        tracing,
    });
    Ok(settings)
}

#[cfg(test)]
mod tests;
