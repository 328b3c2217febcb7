//! The RSA keys of a key store, by alias, so that a value can choose its key with `{key:alias}`.

use std::{borrow::Cow, collections::BTreeMap, fs, path::Path};

use anyhow::{Context, bail};
use muster_server_kit::key_store::{KeyStore, KeyStoreError, StoredKey};

use super::{CipherError, envelope::Key, rsa_key::RsaKey};
use crate::settings::{EncryptSettings, RsaSettings};

pub(super) struct Keyring {
    /// By lower-case alias.
    entries: BTreeMap<String, Entry>,
    /// The key for values that name none.
    pub(super) default: Key,
    rsa: RsaSettings,
}

enum Entry {
    Open(Key),
    /// It has a password of its own, which each value gives in `{secret:...}`.
    Locked(StoredKey),
}

impl Keyring {
    pub(super) fn read(path: &Path, settings: &EncryptSettings) -> anyhow::Result<Self> {
        let store = &settings.key_store;
        let password = store.secret.as_ref().unwrap_or(&store.password).expose();
        let mut entries = BTreeMap::new();
        // The store's own password protects only the certificates, which are of no use here.
        for stored in KeyStore::parse(&fs::read(path)?, None)?.into_keys() {
            let alias = stored.alias().to_owned();
            let entry = match stored.decrypt(password) {
                Ok(der) => {
                    RsaKey::from_pkcs8(&der).map(|it| Entry::Open(Key::rsa(it, &settings.rsa)))
                }
                Err(KeyStoreError::WrongKeyPassword(_)) => Some(Entry::Locked(stored)),
                Err(error) => return Err(error.into()),
            };
            entries.extend(entry.map(|entry| (alias, entry)));
        }
        let default = match &store.alias {
            Some(alias) => entries.get(&alias.to_lowercase()),
            None => entries.values().next().filter(|_| entries.len() == 1),
        };
        let default = default.with_context(|| {
            format!("encrypt.key_store.alias must be one of {:?}, its RSA keys", entries.keys())
        })?;
        let default = match default {
            Entry::Open(key) => key.clone(),
            Entry::Locked(stored) => bail!(
                "the password does not open the key {:?}; if the key has its own, set encrypt.key_store.secret",
                stored.alias()
            ),
        };
        Ok(Self { entries, default, rsa: settings.rsa.clone() })
    }

    pub(super) fn key(
        &self,
        alias: &str,
        secret: Option<&str>,
    ) -> Result<Cow<'_, Key>, CipherError> {
        let unknown = || CipherError::UnknownAlias(alias.to_owned());
        match self.entries.get(&alias.to_lowercase()).ok_or_else(unknown)? {
            Entry::Open(key) => Ok(Cow::Borrowed(key)),
            Entry::Locked(stored) => {
                let der = secret.and_then(|secret| stored.decrypt(secret).ok());
                let der = der.ok_or_else(|| CipherError::Locked(alias.to_owned()))?;
                Ok(Cow::Owned(Key::rsa(RsaKey::from_pkcs8(&der).ok_or_else(unknown)?, &self.rsa)))
            }
        }
    }
}
