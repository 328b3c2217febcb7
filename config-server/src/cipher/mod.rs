//! Encrypts and decrypts `{cipher}` values in Spring's formats, so that existing repositories work unchanged.

mod envelope;
mod keyring;
mod rsa_key;

use std::{borrow::Cow, path::Path};

use anyhow::{Context, ensure};
use muster_net::Secret;
use quick_cache::sync::Cache;

use self::{envelope::Key, keyring::Keyring, rsa_key::RsaKey};
use crate::settings::EncryptSettings;

/// Marks an encrypted value in a file.
pub(crate) const MARKER: &str = "{cipher}";

/// The server's keys. There may be none.
pub(crate) struct Cipher {
    default: Option<Key>,
    keyring: Option<Keyring>,
    /// An RSA value costs milliseconds, and each commit brings the same ones again.
    plaintexts: Cache<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CipherError {
    #[error("the server has no key; set ENCRYPT_KEY or encrypt.key_store")]
    NoKey,
    #[error("No public key available")]
    NoPublicKey,
    #[error("the key store has no key called {0:?}")]
    UnknownAlias(String),
    #[error("the key {0:?} has a password of its own, which must follow as {{secret:PASSWORD}}")]
    Locked(String),
    /// One message for every cause: telling bad padding from the rest would make an oracle.
    #[error("it was not encrypted with this server's key, or is damaged")]
    Undecryptable,
    #[error("cannot encrypt: {0}")]
    Aes(#[from] aws_lc_rs::error::Unspecified),
    #[error("cannot encrypt with this RSA key: {0}")]
    Rsa(#[from] rsa::Error),
}

impl Cipher {
    pub(crate) fn new(settings: &EncryptSettings) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            Keyring::read(path, settings)
                .with_context(|| format!("the key store {}", path.display()))
        };
        let keyring = settings.key_store.path.as_deref().map(read).transpose()?;
        let key = settings.key.as_ref().map(|key| key.expose()).filter(|key| !key.is_empty());
        let default = match &keyring {
            Some(keyring) => Some(keyring.default.clone()),
            None => key.map(|key| single_key(key, settings)).transpose()?,
        };
        Ok(Self { default, keyring, plaintexts: Cache::new(4096) })
    }

    /// Decrypts what follows [`MARKER`].
    pub(crate) fn decrypt(&self, text: &str) -> Result<String, CipherError> {
        const LONGEST_CACHED: usize = 8 * 1024;
        if let Some(plaintext) = self.plaintexts.get(text) {
            return Ok(plaintext);
        }
        let (groups, ciphertext) = split_groups(text);
        let plaintext = self.key(groups)?.decrypt(ciphertext.trim());
        let plaintext = plaintext.ok_or(CipherError::Undecryptable)?;
        if text.len() <= LONGEST_CACHED {
            self.plaintexts.insert(text.to_owned(), plaintext.clone());
        }
        Ok(plaintext)
    }

    /// Encrypts `text`. Leading `{key:alias}` groups choose the key, and are copied to the result.
    pub(crate) fn encrypt(&self, text: &str) -> Result<String, CipherError> {
        let (groups, rest) = split_groups(text);
        let plaintext = rest.strip_prefix("{plain}").unwrap_or(rest);
        Ok(format!("{groups}{}", self.key(groups)?.encrypt(plaintext)?))
    }

    /// Spring servers often keep their own credentials as `{cipher}` values.
    pub(crate) fn decrypt_setting(&self, setting: &mut Option<Secret>) -> anyhow::Result<()> {
        if let Some(ciphertext) = setting.as_ref().and_then(|it| it.expose().strip_prefix(MARKER)) {
            let plaintext = self.decrypt(ciphertext);
            *setting = Some(plaintext.context("a password, token or key does not decrypt")?.into());
        }
        Ok(())
    }

    pub(crate) fn has_key(&self) -> bool {
        self.default.is_some()
    }

    /// The default key's public half in OpenSSH's format, if it is an RSA key.
    pub(crate) fn public_key(&self) -> Result<String, CipherError> {
        self.default.as_ref().and_then(Key::public_key).ok_or(CipherError::NoPublicKey)
    }

    fn key(&self, groups: &str) -> Result<Cow<'_, Key>, CipherError> {
        let group = |opening| groups.split('}').find_map(|group| group.strip_prefix(opening));
        match self.keyring.as_ref().zip(group("{key:")) {
            Some((keyring, alias)) => keyring.key(alias, group("{secret:")),
            None => self.default.as_ref().map(Cow::Borrowed).ok_or(CipherError::NoKey),
        }
    }
}

fn single_key(key: &str, settings: &EncryptSettings) -> anyhow::Result<Key> {
    if key.contains("RSA PRIVATE KEY") {
        return Ok(Key::rsa(RsaKey::from_pem(key)?, &settings.rsa));
    }
    if key.contains("BEGIN PRIVATE KEY") {
        // Values that Spring encrypted under such a key only decrypt this way.
        tracing::warn!(
            "the encryption key is a PKCS#8 PEM, which is used as a symmetric password, as Spring \
             does; for RSA, convert it with `openssl rsa -traditional`"
        );
    }
    let public = key.starts_with("ssh-rsa") || key.contains("PUBLIC KEY");
    ensure!(!public, "the encryption key is a public key; the server needs the private one");
    let salt = hex::decode(&settings.salt).context("encrypt.salt must be hexadecimal")?;
    Ok(Key::symmetric(key, &salt))
}

/// Splits leading `{name:value}` groups from the rest. Only Spring's own names count, so that a
/// plaintext in braces is not taken for a group and echoed.
fn split_groups(text: &str) -> (&str, &str) {
    let mut rest = text;
    while let Some((group, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))
        && let Some(("key" | "secret" | "name" | "profiles", _)) = group.split_once(':')
    {
        rest = after;
    }
    text.split_at(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cipher(key: &str) -> Cipher {
        Cipher::new(&EncryptSettings { key: Some(key.into()), ..Default::default() }).unwrap()
    }

    const HELLO: &str = "000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

    #[test]
    fn decrypts_what_spring_encrypted() {
        assert_eq!(cipher("muster").decrypt(HELLO).unwrap(), "hello");
        assert_eq!(cipher("muster").decrypt(&format!("{{key:any}}{HELLO}")).unwrap(), "hello");
    }

    #[test]
    fn a_damaged_text_is_an_error() {
        let cipher = cipher("muster");
        for length in 0..HELLO.len() {
            assert!(cipher.decrypt(&HELLO[..length]).is_err(), "{length} characters");
        }
    }

    #[test]
    fn a_plaintext_in_braces_is_never_echoed() {
        let cipher = cipher("muster");
        for plaintext in [r#"{"password":"hunter2"}"#, "{password:hunter2}"] {
            let encrypted = cipher.encrypt(plaintext).unwrap();
            assert!(!encrypted.contains("hunter2"));
            assert_eq!(cipher.decrypt(&encrypted).unwrap(), plaintext);
        }
        let encrypted = cipher.encrypt("{key:a}{plain}{key:b}").unwrap();
        assert!(encrypted.starts_with("{key:a}"));
        assert_eq!(cipher.decrypt(&encrypted).unwrap(), "{key:b}");
    }
}
