//! The configuration that a [`MusterBuilder`] assembles.

use std::{
    mem,
    path::{Path, PathBuf},
    time::Duration,
};

use muster_net::{ServerUrl, variable_value};
use tokio::sync::watch;

use super::{Config, ConfigBuilder, ConfigError, ConfigFile, ConfigServer, Source};
use crate::{MusterBuilder, muster::Urls};

/// What a builder has been told about configuration.
#[derive(Default)]
pub(crate) struct Setup {
    /// Used as it is, in place of all the rest.
    given: Option<Config>,
    defaults: ConfigBuilder,
    files: Vec<PathBuf>,
    servers: Urls,
    no_server: bool,
    sources: ConfigBuilder,
    profiles: Option<Vec<String>>,
    label: Option<String>,
    wait: Option<Duration>,
    optional: bool,
}

/// Whatever the order of these calls, the layers are, from lowest to highest: defaults, files, the config server, other
/// sources, environment variables.
impl MusterBuilder {
    /// The config servers, as comma-separated URLs that are tried in order. The default is `MUSTER_CONFIG_URL`, or else
    /// `http://localhost:8888`.
    pub fn config_server(mut self, urls: impl AsRef<str>) -> Self {
        self.config.servers = Urls(Some(ServerUrl::parse_list(urls.as_ref())));
        self.config.no_server = false;
        self
    }

    /// Contacts no config server.
    pub fn without_config_server(mut self) -> Self {
        self.config.no_server = true;
        self
    }

    /// The active profiles, for the server and for files; the last wins. The default is `MUSTER_PROFILES`, or else
    /// `SPRING_PROFILES_ACTIVE`.
    pub fn profiles(mut self, profiles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.profiles = Some(profiles.into_iter().map(Into::into).collect());
        self
    }

    /// The branch, tag or commit to ask the server for. The default is `MUSTER_CONFIG_LABEL`, or else the repository's
    /// default branch.
    pub fn config_label(mut self, label: impl Into<String>) -> Self {
        self.config.label = Some(label.into());
        self
    }

    /// See [`ConfigServer::optional`].
    pub fn config_optional(mut self) -> Self {
        self.config.optional = true;
        self
    }

    /// See [`ConfigServer::wait`].
    pub fn config_wait(mut self, wait: Duration) -> Self {
        self.config.wait = Some(wait);
        self
    }

    /// Values written in the program, as YAML.
    pub fn config_defaults(mut self, yaml: &str) -> Self {
        self.config.defaults = self.config.defaults.defaults(yaml);
        self
    }

    /// Adds a [local file](ConfigFile), which outranks those added before it.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.files.push(path.into());
        self
    }

    /// Adds a source, which outranks those added before it.
    pub fn config_source(mut self, source: impl Source) -> Self {
        self.config.sources = self.config.sources.source(source);
        self
    }

    /// Uses `config` as it is, in place of all the other layers.
    pub fn config(mut self, config: Config) -> Self {
        self.config.given = Some(config);
        self
    }
}

impl Setup {
    /// Where the config servers are, if any are wanted.
    pub(crate) fn take_servers(&mut self) -> Option<Urls> {
        (self.given.is_none() && !self.no_server).then(|| mem::take(&mut self.servers))
    }

    pub(crate) async fn load(
        self,
        server: Option<ConfigServer>,
        cache_dir: Option<&Path>,
    ) -> Result<Config, ConfigError> {
        if let Some(config) = self.given {
            return Ok(config);
        }
        let profiles = self.profiles.unwrap_or_else(|| {
            let list = ["MUSTER_PROFILES", "SPRING_PROFILES_ACTIVE"]
                .into_iter()
                .find_map(variable_value)
                .unwrap_or_default();
            list.split(',')
                .map(str::trim)
                .filter(|profile| !profile.is_empty())
                .map(str::to_owned)
                .collect()
        });
        let mut builder = self.defaults;
        for path in self.files {
            builder = builder.source(ConfigFile::new(path).profiles(&profiles));
        }
        let (instance, renames) = watch::channel(String::new());
        if let Some(server) = server {
            let label =
                self.label.or_else(|| variable_value("MUSTER_CONFIG_LABEL")).unwrap_or_default();
            let mut server = server.profiles(&profiles).label(label).renamed_by(renames);
            if let Some(folder) = cache_dir {
                server = server.cache(folder);
            }
            if let Some(wait) = self.wait {
                server = server.wait(wait);
            }
            builder = builder.source(if self.optional { server.optional() } else { server });
        }
        let config = builder.under(self.sources).environment().load().await?;
        Ok(Config { instance: Some(instance), ..config })
    }
}
