//! The settings of a Vault source.

use std::{path::PathBuf, time::Duration};

use muster_net::Secret;
use muster_server_kit::ClientTlsSettings;
use serde::{Deserialize, Serialize};

/// A key-value secrets engine of HashiCorp Vault.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct VaultSettings {
    /// Such as `https://vault.example.com:8200`.
    pub url: Secret,
    /// The namespace, in Vault Enterprise.
    pub namespace: Option<String>,
    /// Where the engine is mounted. The default is `secret`.
    pub mount: String,
    /// The engine's version: 1, as by default, or 2.
    pub kv_version: u8,
    /// The folder in the engine that holds all secrets.
    pub path: String,
    /// The secret that every application gets; empty for none. The default is `application`.
    pub default_key: String,
    /// What stands between application and profile in a secret's name. The default is a comma.
    pub profile_separator: String,
    /// Names each secret after its application, profile and label.
    pub labels: bool,
    /// With `labels`, the label of a request that has none. The default is `main`.
    pub default_label: String,
    /// Puts the mount in the names of the property sources.
    pub full_key_path: bool,
    /// Replaces a value such as `{vault}:shop#password`, in any source, with that field of that secret.
    pub references: bool,
    /// How to log in. The default is `approle` with a `role_id`, `token` with a token, and otherwise `client`.
    pub login: Option<VaultLogin>,
    /// Where the login method is mounted. The default is its name.
    pub login_path: Option<String>,
    /// A token. With `approle`, the one that fetches or unwraps what is not given.
    pub token: Option<Secret>,
    /// A file that holds the token, or the service account's. It is read at each login.
    pub token_file: Option<PathBuf>,
    /// The role's name, for `kubernetes`, `cert` or `approle`.
    pub role: Option<String>,
    /// For `approle`.
    pub role_id: Option<Secret>,
    /// For `approle`.
    pub secret_id: Option<Secret>,
    /// A file that holds the secret id. It is read at each login.
    pub secret_id_file: Option<PathBuf>,
    /// Whom to trust, and the certificate to show.
    pub tls: ClientTlsSettings,
    /// How long Vault may take over a request. The default is 5 s.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Reads each secret at most this often, instead of for every request.
    #[serde(with = "humantime_serde")]
    pub refresh_rate: Option<Duration>,
}

impl Default for VaultSettings {
    fn default() -> Self {
        Self {
            url: Secret::default(),
            namespace: None,
            mount: "secret".into(),
            kv_version: 1,
            path: String::new(),
            default_key: "application".into(),
            profile_separator: ",".into(),
            labels: false,
            default_label: "main".into(),
            full_key_path: false,
            references: false,
            login: None,
            login_path: None,
            token: None,
            token_file: None,
            role: None,
            role_id: None,
            secret_id: None,
            secret_id_file: None,
            tls: ClientTlsSettings::default(),
            timeout: Duration::from_secs(5),
            refresh_rate: None,
        }
    }
}

/// How the server gets a token for Vault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum VaultLogin {
    /// It has none: each client sends its own, in `X-Config-Token`.
    Client,
    /// It is given one.
    Token,
    /// By a role id and a secret id.
    AppRole,
    /// By the token of its pod's service account.
    Kubernetes,
    /// By the certificate in `tls`.
    Cert,
}
