//! `--spring-config`: the file that ran the Spring server being replaced, as the lowest layer of settings.

mod common;
mod follow;
mod guards;
mod local;
mod remote;
mod tls;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_properties::Reader;
use muster_sdk::net::Dialer;
use serde::{Serialize, de::DeserializeOwned};

pub use self::follow::SpringOrigin;
use self::{guards::Guards, local::LocalFiles};
use crate::{Overrides, OwnSettings, Settings};

/// Keys that steered the reading of the files, and have done their work.
const STEERING: [&str; 2] = ["spring.profiles", "spring.config"];

/// A Spring server's settings on their way to becoming ours. See [`OwnSettings::from_spring`].
///
/// Keys bind as they would in Spring: under any spelling, from variables too, and with placeholders resolved. Each key
/// that nothing reads is logged as ignored, or stops the start if it guards access.
pub struct SpringFile<'a> {
    reader: Reader<'a>,
    files: &'a LocalFiles,
    overrides: Overrides,
    guards: Guards,
    claimed: Vec<&'static str>,
}

impl SpringFile<'_> {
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

    /// Stops the start if a key at or under `prefix` is left unread. It is for keys that guard access.
    pub fn guard(&mut self, prefix: &'static str) {
        self.guards.prefixes.push(prefix);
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
}

impl fmt::Debug for SpringFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpringFile").field("files", &self.files.paths).finish_non_exhaustive()
    }
}

/// The settings that `file` gives. `complete` puts the higher layers on top of the overrides that it is handed.
pub(crate) async fn load<T: OwnSettings>(
    file: &Path,
    profiles: &[String],
    complete: impl Fn(Overrides) -> anyhow::Result<Settings<T>>,
) -> anyhow::Result<Settings<T>> {
    let in_file = || format!("in {}", file.display());
    let files = LocalFiles::read(file, profiles).await?;
    let dialer = Dialer::new(complete(Overrides::default())?.server.client_tls.load()?);
    let (imported, mut read) = remote::import(&files, &dialer).await.with_context(in_file)?;
    let environment = files.environment(imported.clone());

    let mut spring = SpringFile {
        reader: environment.reader(),
        files: &files,
        overrides: Overrides::default(),
        guards: Guards::default(),
        claimed: STEERING.to_vec(),
    };
    let advertised_host = common::map(&mut spring).with_context(in_file)?;
    T::from_spring(&mut spring).with_context(in_file)?;
    let SpringFile { reader, overrides, guards, claimed, .. } = spring;
    Settings::<T>::from_overrides(overrides.clone()).with_context(in_file)?;

    let mut settings = complete(overrides)?;
    read.extend(claimed);
    let mut ignored = reader.unread();
    ignored.retain(|setting| !read.iter().any(|prefix| setting.is_under(prefix)));
    guards.enforce(&ignored, &files.variables, &mut settings.server).with_context(in_file)?;
    if let Some(host) = advertised_host {
        common::advertise(&host, &mut settings).with_context(in_file)?;
    }
    tracing::info!(files = ?files.paths, profiles = ?files.profiles, "read Spring's settings");
    for setting in ignored {
        tracing::warn!(key = setting.key, at = setting.origin, "ignoring a Spring setting");
    }
    settings.server.files.extend(files.paths.iter().cloned());
    settings.server.spring = Some(SpringOrigin {
        file: std::path::absolute(file)?,
        profiles: profiles.to_vec(),
        imported,
    });
    Ok(settings)
}

#[cfg(test)]
mod tests;
