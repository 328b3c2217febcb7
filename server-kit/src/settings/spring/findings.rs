//! All that a Spring server's files come to, with every problem in them and not only the first.

use std::{collections::HashSet, path::Path};

use muster_properties::{Environment, Layer, Setting};
use muster_sdk::telemetry::SpringTracing;

use super::{
    LOADER_KEYS, SpringFile, SpringOrigin, bootstrap,
    common::{self, Deferred},
    harmless::is_harmless,
    is_under_any,
    local::LocalFiles,
    login, other_registries,
    remote::{self, Import},
    tls, unset,
};
use crate::{Overrides, OwnSettings, ServerFlags, Settings};

/// What a server makes of a Spring server's files. It names keys, and has no values apart from `settings` and
/// `environment`.
#[derive(Debug)]
#[non_exhaustive]
pub struct SpringFindings<T> {
    /// The server's settings. They lack some parts if there are problems.
    pub settings: Settings<T>,
    /// All of the Spring server's keys.
    pub environment: Environment,
    /// The active profiles.
    pub profiles: Vec<String>,
    /// The keys that the server reads.
    pub carried: Vec<Setting>,
    /// The keys that are ignored, and that no client can notice.
    pub harmless: Vec<Setting>,
    /// The other keys that are ignored. It is empty if a problem has kept some keys from being read.
    pub ignored: Vec<Setting>,
    /// For a [check](Settings::check_spring), the placeholders in `carried` that have no value here.
    pub variables: Vec<String>,
    /// What the server would start with, but warn of.
    pub warnings: Vec<String>,
    /// What stops the start. The first line of each says why, and any others are YAML to add.
    pub problems: Vec<String>,
}

impl<T: OwnSettings> Settings<T> {
    /// Reads `file` as a server with these flags would, but contacts no server and looks up no name. If the server
    /// would ask a config server for its settings, `import` is given its name and profiles, and answers in that
    /// server's place. A placeholder with no value gets a made-up one, since a check seldom runs where the server does.
    ///
    /// It fails if the files cannot be read at all.
    pub async fn check_spring(
        file: &Path,
        flags: &ServerFlags,
        import: impl FnOnce(&str, &str) -> anyhow::Result<Vec<Layer>>,
    ) -> anyhow::Result<SpringFindings<T>> {
        let mut files = LocalFiles::read(file, &flags.profile).await?;
        let complete = |lowest| Self::complete(lowest, flags, &serde_json::Map::new());
        let higher = complete(Overrides::default())?.server;
        files.made_up = unset::made_up(&unset::find(&files, &[]));
        let local = files.environment(Vec::new());
        let is_bootstrap = local.get(bootstrap::SWITCH)? == Some(true);
        let (mut imported, mut read) = (Vec::new(), remote::SWITCH_KEY.to_vec());
        if is_bootstrap || Import::of(&files, &higher)?.is_some() {
            let (application, profiles) = remote::application_and_profiles(&local, &files)?;
            (imported, read) = (import(&application, &profiles)?, remote::CLIENT_KEYS.to_vec());
        }
        files.made_up = unset::made_up(&[]);
        let unset = unset::find(&files, &imported);
        files.made_up = unset::made_up(&unset);

        let (mut found, _) = SpringFindings::of(file, &files, imported, read, flags, complete)?;
        let needed = unset
            .into_iter()
            .filter(|it| found.carried.iter().any(|setting| setting.is_under(&it.key)));
        found.variables = needed.map(|it| it.name).collect();
        found.variables.sort();
        found.variables.dedup();
        found
            .problems
            .extend(found.settings.server.tls.load().err().map(|error| format!("{error:#}")));
        Ok(found)
    }
}

impl<T: OwnSettings> SpringFindings<T> {
    /// Maps `files`, under which lies what was `imported` by the keys in `read`. `complete` puts the higher layers of
    /// settings on top of the overrides that it is handed.
    pub(super) fn of(
        file: &Path,
        files: &LocalFiles,
        imported: Vec<Layer>,
        mut read: Vec<&'static str>,
        flags: &ServerFlags,
        complete: impl Fn(Overrides) -> anyhow::Result<Settings<T>>,
    ) -> anyhow::Result<(Self, Option<Deferred>)> {
        let higher = complete(Overrides::default())?.server;
        let environment = files.environment(imported.clone());
        let mut spring = SpringFile::new(&environment, files);
        remote::judge_other_imports(&mut spring);
        spring.attempt(login::map);
        let other_registries = spring.attempt(|spring| other_registries::in_use(spring));
        let tls = spring.attempt(|spring| tls::map(spring, &higher.tls));
        let deferred = spring.attempt(common::map);
        spring.attempt(T::from_spring);
        // These keys are often in a file that all services share, and a server works without them.
        let tracing = SpringTracing::read(&spring.reader).unwrap_or_else(|error| {
            spring.warn(format!("exporting no spans by Spring's keys: {error}"));
            SpringTracing::default()
        });
        let SpringFile {
            reader, overrides, login, claimed, warnings, mut problems, is_whole, ..
        } = spring;

        let deferred = deferred.map(|deferred| deferred.given(&overrides));
        let mut usable = Overrides::default();
        for section in overrides.split() {
            match Settings::<T>::from_overrides(section.clone()) {
                Ok(_) => usable.extend(section),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        let mut settings = complete(usable)?;
        let server = &mut settings.server;
        if !flags.not_serving {
            problems.extend(login.enforce(server));
            let guards = [
                other_registries::refuse(other_registries.unwrap_or_default(), server),
                tls.unwrap_or_default().apply(&mut server.tls),
            ];
            problems.extend(
                guards.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")),
            );
        }
        server.files.extend(files.paths.iter().cloned());

        let logs_its_own = claimed.len() > LOADER_KEYS.len();
        read.extend(claimed);
        let mut unread = reader.unread();
        unread.retain(|setting| !is_under_any(setting, &read));
        let unread_keys: HashSet<_> = unread.iter().map(|it| &it.key).collect();
        let mut carried = environment.reader().unread();
        carried.retain(|setting| !unread_keys.contains(&setting.key));
        let (harmless, mut ignored): (Vec<_>, Vec<_>) =
            unread.into_iter().partition(|setting| is_harmless(setting) || server.ignores(setting));
        ignored.retain(|_| is_whole);
        server.spring = Some(SpringOrigin {
            file: std::path::absolute(file)?,
            profiles: flags.profile.clone(),
            imported,
            higher: Box::new(higher),
            harmless: if logs_its_own { harmless.clone() } else { Vec::new() },
            tracing,
        });
        // Two steps that read one key report its fault alike.
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert(problem.clone()));
        let (profiles, warnings, variables) =
            (files.profiles.clone(), warnings.into_inner(), Vec::new());
        let found = Self {
            settings,
            environment: environment.clone(),
            profiles,
            carried,
            harmless,
            ignored,
            variables,
            warnings,
            problems,
        };
        Ok((found, deferred))
    }
}
