//! The builder's options for configuration, and the order in which it layers their sources.

use std::{path::PathBuf, time::Duration};

use muster_net::{ServerUrl, variable_value};

use super::{MusterBuilder, builder::Urls};
use crate::{
    boilerplate::setters,
    config::{Config, ConfigBuilder, ConfigError, ConfigFile, ConfigServer, Source, StartOptions},
};

/// What a builder has been told about configuration.
#[derive(Default)]
pub(super) struct ConfigOptions {
    /// Used as it is, in place of all the rest.
    given: Option<Config>,
    defaults: ConfigBuilder,
    files: Vec<PathBuf>,
    servers: Urls,
    no_server: bool,
    sources: ConfigBuilder,
    profiles: Option<Vec<String>>,
    label: Option<String>,
    start: StartOptions,
}

/// Whatever the order of these calls, the layers are, from lowest to highest: defaults, files, the config server, other
/// sources, environment variables.
impl MusterBuilder {
    setters! {
        /// The config servers, as comma-separated URLs that are tried in order. The default is `MUSTER_CONFIG_URL`, or
        /// else `http://localhost:8888`. They may also be those of a real Spring Cloud Config, and the variable may be
        /// `none`.
        pub fn config_server(urls: impl AsRef<str>) {
            config.servers = Some(ServerUrl::parse_list(urls.as_ref()));
            config.no_server = false
        }

        /// Contacts no config server.
        pub fn without_config_server() { config.no_server = true }

        /// The active profiles, for the server and for files; the last wins. The default is `MUSTER_PROFILES`, or else
        /// `SPRING_PROFILES_ACTIVE`.
        pub fn profiles(profiles: impl IntoIterator<Item = impl Into<String>>) {
            config.profiles = Some(profiles.into_iter().map(Into::into).collect())
        }

        /// The branch, tag or commit to ask the server for. The default is `MUSTER_CONFIG_LABEL`, or else the
        /// repository's default branch.
        pub fn config_label(label: impl Into<String>) { config.label = Some(label.into()) }

        /// Starts without the server's values if no server answers. They are applied once one does.
        pub fn config_optional() { config.start.optional = true }

        /// How long the start keeps trying to reach a config server. The default is 5 seconds.
        pub fn config_wait(wait: Duration) { config.start.wait = Some(wait) }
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

impl ConfigOptions {
    /// Where the config servers are, if any are wanted.
    pub(super) fn take_servers(&mut self) -> Option<Urls> {
        (self.given.is_none() && !self.no_server).then(|| self.servers.take())
    }

    pub(super) async fn load(
        self,
        server: Option<ConfigServer>,
        cache: Option<PathBuf>,
    ) -> Result<Config, ConfigError> {
        if let Some(config) = self.given {
            return Ok(config);
        }
        let profiles = self.profiles.unwrap_or_else(|| {
            let variables = ["MUSTER_PROFILES", "SPRING_PROFILES_ACTIVE"];
            let list = variables.into_iter().find_map(variable_value).unwrap_or_default();
            list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
        });
        let mut builder = self.defaults;
        for path in self.files {
            builder = builder.source(ConfigFile::new(path).profiles(&profiles));
        }
        if let Some(server) = server {
            let label =
                self.label.or_else(|| variable_value("MUSTER_CONFIG_LABEL")).unwrap_or_default();
            let start = StartOptions { cache, ..self.start };
            builder = builder.source(server.profiles(&profiles).options(label, start));
        }
        builder.under(self.sources).environment().load().await
    }
}
