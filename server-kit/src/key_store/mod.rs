//! Private keys and certificates from PKCS#12, JKS and JCEKS files, as `keytool` and `openssl` write them.
//!
//! The content decides the format, since `keytool` writes PKCS#12 under any name. Each key is encrypted by itself, and
//! may have another password than its store, so a key stays encrypted until [`StoredKey::decrypt`] is called.

mod asn1;
mod jks;
mod pbe;
pub(crate) mod pem;
mod pkcs12;
pub(crate) mod validity;

use std::fmt;

use self::asn1::Element;

/// Why a key store, or one of its keys, cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyStoreError {
    /// It does not parse.
    #[error("it is not a PKCS#12, JKS or JCEKS key store, or is damaged")]
    Malformed,
    /// A PEM block is cut short, or is not base64.
    #[error("one of its PEM blocks is damaged, or is encrypted other than as PKCS#8")]
    MalformedPem,
    /// The store's checksum does not match.
    #[error("the key store's password is wrong, or the store is damaged")]
    WrongStorePassword,
    /// The key with this alias does not decrypt.
    #[error("the password does not open the key {0:?}")]
    WrongKeyPassword(String),
    /// It uses the algorithm with this object identifier.
    #[error("it is protected by the algorithm {0}, which Muster does not have")]
    UnknownAlgorithm(String),
    /// Such an entry is a serialised Java object, so the entries after it cannot be found.
    #[error(
        "it holds the secret key {0:?}; a JCEKS store may hold only private keys and certificates"
    )]
    SecretKey(String),
    /// It has only keys with these aliases.
    #[error("it holds no such private key; its keys are {0:?}")]
    NoSuchKey(Vec<String>),
    /// It has none, or they are encrypted and no password was given.
    #[error("it holds no certificate, or needs its password to show one")]
    NoCertificate,
}

/// The entries of a key store.
#[derive(Debug, Default)]
pub struct KeyStore {
    keys: Vec<StoredKey>,
    /// The certificates that are entries of their own, in DER.
    trusted: Vec<Vec<u8>>,
}

impl KeyStore {
    /// Parses a store. As in Java, without its `password` the checksum is not verified, and encrypted certificates are
    /// left out.
    pub fn parse(bytes: &[u8], password: Option<&str>) -> Result<Self, KeyStoreError> {
        if jks::has_magic(bytes) {
            jks::parse(bytes, password)
        } else {
            pkcs12::parse(bytes, password)
        }
    }

    /// The private keys, in the file's order.
    pub fn into_keys(self) -> Vec<StoredKey> {
        self.keys
    }

    /// The key called `alias`, or else the first.
    fn key(&self, alias: Option<&str>) -> Result<&StoredKey, KeyStoreError> {
        let alias = alias.map(str::to_lowercase);
        let key = self.keys.iter().find(|key| alias.as_ref().is_none_or(|it| *it == key.alias));
        key.ok_or_else(|| {
            KeyStoreError::NoSuchKey(self.keys.iter().map(|key| key.alias.clone()).collect())
        })
    }

    /// What Java trusts in a trust store: the certificate entries and each key's own certificate, but not its issuers.
    fn trust_anchors(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.trusted.iter().chain(self.keys.iter().filter_map(|key| key.chain.first()))
    }
}

/// A private key in a store.
pub struct StoredKey {
    alias: String,
    /// PKCS#8's `EncryptedPrivateKeyInfo`, or its `PrivateKeyInfo` if the key has no password.
    content: Element,
    encrypted: bool,
    /// In DER, beginning with the key's own certificate.
    chain: Vec<Vec<u8>>,
}

impl StoredKey {
    /// Its name, in lower case, since Java ignores the case.
    pub fn alias(&self) -> &str {
        &self.alias
    }

    /// The key in PKCS#8's DER.
    pub fn decrypt(&self, password: &str) -> Result<Vec<u8>, KeyStoreError> {
        if !self.encrypted {
            return Ok(self.content.0.clone());
        }
        let key = pbe::decrypt_key(&self.content, password)?;
        key.map(|key| key.0).ok_or_else(|| KeyStoreError::WrongKeyPassword(self.alias.clone()))
    }
}

impl fmt::Debug for StoredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredKey").field("alias", &self.alias).finish_non_exhaustive()
    }
}

/// Java's encoding of passwords, which PKCS#12 shares.
fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

#[cfg(test)]
mod tests;
