//! The configuration server's settings and flags. They are plain data, which every other module may import.

mod encrypt;
mod source;
pub(crate) mod spring;
mod sql;
mod vault;

use std::time::Duration;

use anyhow::ensure;
use indexmap::IndexMap;
use muster_net::Secret;
use muster_properties::Charset;
use muster_server_kit::instance::Network;
use serde::{Deserialize, Serialize};

pub use self::{
    encrypt::{EncryptSettings, KeyStoreSettings, RsaAlgorithm, RsaSettings},
    source::{FolderSettings, GitSettings, SourceSettings, SshSettings},
    sql::SqlSettings,
    vault::{VaultLogin, VaultSettings},
};

/// All of a configuration server's settings.
pub type Settings = muster_server_kit::Settings<ConfigSettings>;

/// The settings that only the configuration server has.
///
/// Give `sources`, or else any of `vault`, `sql` and either `git` or `folder`, which win in that order.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ConfigSettings {
    /// The git repository to serve.
    pub git: GitSettings,
    /// The plain folder to serve.
    pub folder: FolderSettings,
    /// The secrets in Vault to serve.
    pub vault: VaultSettings,
    /// The table in a database to serve.
    pub sql: SqlSettings,
    /// Several sources, of which the first wins.
    pub sources: Vec<SourceSettings>,
    /// Replaces the search paths of `git` or `folder`.
    pub search_paths: Vec<String>,
    /// Values that every application gets, above all files.
    pub overrides: IndexMap<String, String>,
    /// How `.properties` files without a byte-order mark are read.
    pub properties_charset: Charset,
    /// How often changes are looked for while anyone watches. The default is 5 s.
    #[serde(with = "humantime_serde")]
    pub poll_interval: Duration,
    /// The keys for `{cipher}` values.
    pub encrypt: EncryptSettings,
    /// What signs the webhooks that arrive at `/monitor`.
    pub webhook_secret: Option<Secret>,
    /// Telling Spring applications of changes.
    pub refresh: RefreshSettings,
    /// Details of the Spring Cloud Config API.
    pub http: HttpSettings,
}

impl Default for ConfigSettings {
    fn default() -> Self {
        Self {
            git: GitSettings::default(),
            folder: FolderSettings::default(),
            vault: VaultSettings::default(),
            sql: SqlSettings::default(),
            sources: Vec::new(),
            search_paths: Vec::new(),
            overrides: IndexMap::new(),
            properties_charset: Charset::default(),
            poll_interval: Duration::from_secs(5),
            encrypt: EncryptSettings::default(),
            webhook_secret: None,
            refresh: RefreshSettings::default(),
            http: HttpSettings::default(),
        }
    }
}

impl ConfigSettings {
    /// Whether there is anything to serve.
    pub fn has_source(&self) -> bool {
        self.has_git()
            || self.has_folder()
            || self.has_vault()
            || self.has_sql()
            || !self.sources.is_empty()
    }

    fn has_vault(&self) -> bool {
        !self.vault.url.expose().is_empty()
    }

    fn has_sql(&self) -> bool {
        !self.sql.url.expose().is_empty()
    }

    fn has_git(&self) -> bool {
        !self.git.uri.expose().is_empty() || !self.git.repos.is_empty()
    }

    fn has_folder(&self) -> bool {
        !self.folder.path.as_os_str().is_empty()
    }

    /// The sources, however they were given.
    pub(crate) fn all_sources(&self) -> anyhow::Result<Vec<SourceSettings>> {
        let (mut git, mut folder) = (self.git.clone(), self.folder.clone());
        if !self.search_paths.is_empty() {
            ensure!(
                self.sources.is_empty(),
                "with `sources`, give each source its own search_paths"
            );
            (git.search_paths, folder.search_paths) =
                (self.search_paths.clone(), self.search_paths.clone());
        }
        let none = SourceSettings::default;
        let single = [
            self.has_vault().then(|| SourceSettings { vault: Some(self.vault.clone()), ..none() }),
            self.has_sql().then(|| SourceSettings { sql: Some(self.sql.clone()), ..none() }),
            self.has_git().then(|| SourceSettings { git: Some(git), ..none() }),
            self.has_folder().then(|| SourceSettings { folder: Some(folder), ..none() }),
        ];
        let single = Vec::from_iter(single.into_iter().flatten());
        let has_both = self.has_git() && self.has_folder();
        ensure!(
            if self.sources.is_empty() { !has_both } else { single.is_empty() },
            "give only one of --git-uri, --config-dir and `sources`; to serve several, list all in `sources`, with any \
             `vault` and `sql`"
        );
        Ok(if single.is_empty() { self.sources.clone() } else { single })
    }

    /// The search paths of every source, even one that has no location yet.
    pub(crate) fn every_search_path(&self) -> Vec<String> {
        if !self.search_paths.is_empty() {
            return self.search_paths.clone();
        }
        let sources = || self.sources.iter();
        let git = sources().filter_map(|source| source.git.as_ref()).chain([&self.git]);
        let folders = sources().filter_map(|source| source.folder.as_ref()).chain([&self.folder]);
        git.flat_map(|git| git.repos.iter().chain([git]))
            .flat_map(|git| git.search_paths.clone())
            .chain(folders.flat_map(|folder| folder.search_paths.clone()))
            .collect()
    }
}

/// Sends `POST /actuator/refresh` to the registered instances of each application whose values changed.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RefreshSettings {
    /// Whether a change sets off a refresh, which it does not by default. It needs a registry.
    pub enabled: bool,
    /// The endpoint's path.
    pub path: String,
    /// With `password`, the Basic credentials to send.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// Instances at these addresses are sent the credentials, even if anyone may register their service.
    pub trusted_networks: Vec<Network>,
    /// How many of an application's instances refresh at once, but never all of them. The default is 3.
    pub at_once: usize,
    /// How long an instance may take. The default is 30 s.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for RefreshSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            path: "/actuator/refresh".into(),
            user: None,
            password: None,
            trusted_networks: Vec::new(),
            at_once: 3,
            timeout: Duration::from_secs(30),
        }
    }
}

/// The switches that Spring Cloud Config has for its API, with Spring's defaults.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HttpSettings {
    /// Put before the API's paths. Unlike `path_prefix`, it leaves health, metrics and `/monitor` where they are.
    pub prefix: String,
    /// Answers 200, not 404, for an application that has no files.
    pub accept_empty: bool,
    /// Writes a YAML view whose only key is `document` without that key.
    pub unwrap_document: bool,
    /// In YAML and JSON views, keeps an unknown placeholder within a referenced value instead of failing.
    pub keep_nested_placeholders: bool,
    /// Looks for a plain file in the last search path first.
    pub last_folder_first: bool,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            accept_empty: true,
            unwrap_document: true,
            keep_nested_placeholders: false,
            last_folder_first: false,
        }
    }
}

/// Serves configuration from git, a folder, Vault or SQL, over gRPC and the Spring Cloud Config API.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[group(id = "config")]
pub struct Flags {
    /// Serve this git repository: a URL, user@host:path or a path
    #[arg(long, value_name = "URI")]
    #[serde(rename = "git.uri")]
    pub git_uri: Option<String>,
    /// Serve this plain folder
    #[arg(long, value_name = "DIR")]
    #[serde(rename = "folder.path")]
    pub config_dir: Option<String>,
    /// Search these folders too. They may hold {application}, {profile}, {label} and wildcards
    #[arg(long, value_name = "P[,P]")]
    pub search_paths: Option<String>,
}
