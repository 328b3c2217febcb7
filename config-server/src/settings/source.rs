//! The settings of git repositories and plain folders, and the choice among all built-in sources.

use std::{path::PathBuf, time::Duration};

use muster_net::Secret;
use serde::{Deserialize, Serialize};

use super::{SqlSettings, VaultSettings};

/// One of several sources: `git`, `folder`, `vault` or `sql`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceSettings {
    /// A git repository.
    pub git: Option<GitSettings>,
    /// A plain folder.
    pub folder: Option<FolderSettings>,
    /// Secrets in Vault.
    pub vault: Option<VaultSettings>,
    /// A table in a database.
    pub sql: Option<SqlSettings>,
}

impl SourceSettings {
    /// The files that hold its keys and passwords.
    pub(crate) fn secret_files(&self) -> Vec<&Option<PathBuf>> {
        let git = self.git.iter().flat_map(|git| git.repos.iter().chain([git]));
        let git = git.flat_map(|git| git.submodule_hosts.iter().chain([git]));
        let vault =
            self.vault.iter().flat_map(|it| [&it.token_file, &it.secret_id_file, &it.tls.key]);
        let sql = self.sql.iter().flat_map(|it| [&it.password_file, &it.tls.key]);
        git.map(|git| &git.ssh.private_key_file).chain(vault).chain(sql).collect()
    }
}

/// A git repository, and others that stand in for it for some applications.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GitSettings {
    /// A URL, `user@host:path` or a path. It may hold `{application}`, `{profile}` and `{label}`.
    pub uri: Secret,
    /// What a request without a label gets. The default is the remote's own default branch.
    pub default_label: Option<String>,
    /// Makes the default label `main` or `master`, if either exists, as in Spring.
    pub prefer_main: bool,
    /// Leaves an unknown label out of a list of several, instead of failing the request.
    pub skip_unknown_labels: bool,
    /// Folders to search besides the root. The last wins.
    pub search_paths: Vec<String>,
    /// Fetches this often in the background, instead of on reads.
    #[serde(with = "humantime_serde")]
    pub refresh_rate: Option<Duration>,
    /// How long the remote may stay silent. The default is 10 s.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// For HTTPS.
    pub username: Option<String>,
    /// A password or token.
    pub password: Option<Secret>,
    /// A PEM file of CAs to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Accepts any TLS certificate.
    pub skip_tls_verification: bool,
    /// An HTTP proxy's URL. The default is what `https_proxy` or `http_proxy` says; empty means none. `no_proxy`
    /// applies to either.
    pub proxy: Option<Secret>,
    /// For SSH.
    pub ssh: SshSettings,
    /// Reads the files of submodules too, at the commits that the repository names.
    pub submodules: bool,
    /// Credentials for submodules on other hosts: entries with a `uri` that names the host, and a login or `ssh`.
    pub submodule_hosts: Vec<GitSettings>,
    /// Repositories for particular applications. The first that matches is used, in place of this one.
    pub repos: Vec<GitSettings>,
    /// In `repos`, whom the entry is for: `application` or `application/profile`, with `*` as a wildcard.
    pub patterns: Vec<String>,
}

impl Default for GitSettings {
    fn default() -> Self {
        Self {
            uri: Secret::default(),
            default_label: None,
            prefer_main: false,
            skip_unknown_labels: false,
            search_paths: Vec::new(),
            refresh_rate: None,
            timeout: Duration::from_secs(10),
            username: None,
            password: None,
            ca_file: None,
            skip_tls_verification: false,
            proxy: None,
            ssh: SshSettings::default(),
            submodules: false,
            submodule_hosts: Vec::new(),
            repos: Vec::new(),
            patterns: Vec::new(),
        }
    }
}

/// How to log in over SSH, and which host to trust. By default the agent and `~/.ssh` decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SshSettings {
    /// A private key's text.
    pub private_key: Option<Secret>,
    /// A private key's file.
    pub private_key_file: Option<PathBuf>,
    /// The key's passphrase.
    pub passphrase: Option<Secret>,
    /// The host's public key in base64, alone or in a line as `ssh-keyscan` prints it.
    pub host_key: Option<String>,
    /// A file to use in place of `~/.ssh/known_hosts`.
    pub known_hosts_file: Option<PathBuf>,
    /// Accepts any host key.
    pub skip_host_key_check: bool,
}

impl SshSettings {
    pub(crate) fn pinned_key(&self) -> Option<&str> {
        let line = self.host_key.as_deref()?;
        // Every key starts with the length of its algorithm's name, as four bytes.
        Some(line.split_whitespace().find(|word| word.starts_with("AAAA")).unwrap_or(line))
    }
}

/// A plain folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FolderSettings {
    /// The folder.
    pub path: PathBuf,
    /// Subfolders to search. The last wins.
    pub search_paths: Vec<String>,
    /// Whether the folder itself is searched, as by default. If not, only the search paths are served.
    pub search_root: bool,
    /// Whether a subfolder named after the label is searched too, as by default.
    pub label_folders: bool,
    /// The label of a request that has none. The default is `master`, as in Spring.
    pub default_label: String,
    /// What to report as the version.
    pub version: Option<String>,
}

impl Default for FolderSettings {
    fn default() -> Self {
        Self {
            path: PathBuf::new(),
            search_paths: Vec::new(),
            search_root: true,
            label_folders: true,
            default_label: "master".into(),
            version: None,
        }
    }
}
