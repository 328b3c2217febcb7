//! `--spring-config`: the file that ran the Spring server being replaced, as the lowest layer of settings.

mod bootstrap;
mod common;
mod discovery;
mod findings;
mod follow;
mod harmless;
mod local;
mod login;
mod other_registries;
mod remote;
mod request;
mod tls;
mod unset;

use std::{
    cell::RefCell,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use muster_properties::{Environment, Reader, Setting};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{findings::SpringFindings, follow::SpringOrigin};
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
    warnings: RefCell<Vec<String>>,
    problems: Vec<String>,
    /// No step has failed, and so left keys unread.
    is_whole: bool,
}

impl<'a> SpringFile<'a> {
    fn new(environment: &'a Environment, files: &'a LocalFiles) -> Self {
        Self {
            reader: environment.reader(),
            files,
            overrides: Overrides::default(),
            login: Login::default(),
            claimed: LOADER_KEYS.to_vec(),
            warnings: RefCell::default(),
            problems: Vec::new(),
            is_whole: true,
        }
    }

    /// Runs one step of the mapping. Its error stops the start, but only after the other steps have reported theirs.
    pub fn attempt<R>(&mut self, step: impl FnOnce(&mut Self) -> anyhow::Result<R>) -> Option<R> {
        let outcome = step(self);
        self.is_whole &= outcome.is_ok();
        outcome.map_err(|error| self.problems.push(format!("{error:#}"))).ok()
    }

    /// Fails with all of a file's `problems`, if there are any. The lines after the first of each are indented.
    pub fn refuse(problems: &[String]) -> anyhow::Result<()> {
        let problems: Vec<_> = problems.iter().map(|it| it.replace('\n', "\n    ")).collect();
        match &problems[..] {
            [] => Ok(()),
            [only] => bail!("{only}"),
            all => bail!("there are {} problems:\n- {}", all.len(), all.join("\n- ")),
        }
    }

    /// Tells the operator of a difference that does not stop the start.
    pub fn warn(&self, text: impl Into<String>) {
        self.warnings.borrow_mut().push(text.into());
    }

    /// What is at and under a Spring key, if anything is. A struct reads only the keys that it has fields for.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        Ok(self.reader.get(key)?)
    }

    /// Says that the server reads and judges the keys under `prefix` itself, from [`SpringOrigin::source`].
    /// It then also logs [`SpringOrigin::harmless`].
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
    let (mut imported, mut read) = remote::import(&files, &higher).await.with_context(in_file)?;
    if !flags.not_serving {
        let own = bootstrap::read(&files, &imported, &complete).await.with_context(in_file)?;
        if !own.is_empty() {
            read.extend(bootstrap::SELECTING_KEYS);
        }
        imported.splice(..0, own);
    }
    let (found, deferred) = SpringFindings::of(file, &files, imported, read, flags, complete)?;
    let SpringFindings {
        mut settings, environment, harmless, ignored, warnings, mut problems, ..
    } = found;
    let applied = deferred.map_or(Ok(()), |deferred| deferred.apply(&mut settings));
    problems.extend(applied.err().map(|error| format!("{error:#}")));
    if !problems.is_empty() {
        problems.extend(T::later_problems(&settings, &environment));
    }
    SpringFile::refuse(&problems).with_context(in_file)?;

    tracing::info!(files = ?files.paths, profiles = ?files.profiles, "read Spring's settings");
    if !harmless.is_empty() && settings.server.spring.iter().all(|it| it.harmless().is_empty()) {
        let keys: Vec<_> = harmless.iter().map(|setting| &*setting.key).collect();
        tracing::info!("ignoring harmless Spring settings: {}", keys.join(", "));
    }
    for keys in ignored.chunks(ignored.len().div_ceil(MAX_IGNORED_LINES).max(1)) {
        tracing::warn!("ignoring a Spring setting: {}", list(keys));
    }
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok(settings)
}

#[cfg(test)]
mod tests;
