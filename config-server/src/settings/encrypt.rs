//! The settings of the keys for `{cipher}` values, which match Spring's `encrypt.*`.

use std::path::PathBuf;

use muster_net::Secret;
use serde::{Deserialize, Serialize};

const SPRING_SALT: &str = "deadbeef";

/// The keys for `{cipher}` values. A key store is preferred to `key`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EncryptSettings {
    /// A password, or an `RSA PRIVATE KEY` in PEM. `ENCRYPT_KEY` sets it too.
    pub key: Option<Secret>,
    /// The password's salt, in hexadecimal.
    pub salt: String,
    /// A PKCS#12, JKS or JCEKS file of RSA keys.
    pub key_store: KeyStoreSettings,
    /// The format that RSA keys write and read.
    pub rsa: RsaSettings,
    /// Serves `{cipher}` values as they are, for clients that decrypt for themselves.
    pub pass_through: bool,
    /// Decrypts the values in YAML, JSON and `.properties` files that are served as text.
    pub decrypt_files: bool,
}

impl Default for EncryptSettings {
    fn default() -> Self {
        Self {
            key: None,
            salt: SPRING_SALT.into(),
            key_store: KeyStoreSettings::default(),
            rsa: RsaSettings::default(),
            pass_through: false,
            decrypt_files: false,
        }
    }
}

/// A PKCS#12, JKS or JCEKS file of RSA keys.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct KeyStoreSettings {
    /// The file.
    pub path: Option<PathBuf>,
    /// Its password.
    pub password: Secret,
    /// The key for values that name none. Needed if there are several.
    pub alias: Option<String>,
    /// The keys' password, if it is not the file's.
    pub secret: Option<Secret>,
}

/// Spring's `encrypt.rsa.*`. A ciphertext does not say which of these it was made with.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RsaSettings {
    /// The padding.
    pub algorithm: RsaAlgorithm,
    /// The salt of each value's own AES key.
    pub salt: String,
    /// AES-GCM instead of AES-CBC.
    pub strong: bool,
}

impl Default for RsaSettings {
    fn default() -> Self {
        Self { algorithm: RsaAlgorithm::Default, salt: SPRING_SALT.into(), strong: false }
    }
}

/// An RSA padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RsaAlgorithm {
    /// PKCS#1 v1.5.
    Default,
    /// OAEP with SHA-1.
    Oaep,
}
