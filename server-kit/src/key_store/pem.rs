//! The plain PEM that TLS needs, from a key store or from PEM as people keep it: encrypted, indented or on one line.

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_net::Secret;

use super::{Element, KeyStore, KeyStoreError, pbe};

pub(crate) const BEGIN: &str = "-----BEGIN ";
const CERTIFICATE: &str = "CERTIFICATE";
const PRIVATE_KEY: &str = "PRIVATE KEY";

type Result<T> = std::result::Result<T, KeyStoreError>;

/// Converts a key store or encrypted PEM to plain PEM, with these passwords and this alias.
#[derive(Clone, Default)]
pub(crate) struct PemConverter {
    pub(crate) password: Option<Secret>,
    pub(crate) key_password: Option<Secret>,
    pub(crate) alias: Option<String>,
}

impl PemConverter {
    pub(crate) fn chain(&self, content: &[u8]) -> Result<String> {
        let Some(store) = self.store(content)? else { return pem_certificates(content) };
        certificates(&store.key(self.alias.as_deref())?.chain)
    }

    pub(crate) fn authorities(&self, content: &[u8]) -> Result<String> {
        let Some(store) = self.store(content)? else { return pem_certificates(content) };
        certificates(store.trust_anchors())
    }

    pub(crate) fn private_key(&self, content: &[u8]) -> Result<String> {
        let password = self.key_password.as_ref().or(self.password.as_ref());
        let password = password.map_or("", Secret::expose);
        if let Some(store) = self.store(content)? {
            return Ok(block(PRIVATE_KEY, &store.key(self.alias.as_deref())?.decrypt(password)?));
        }
        let plain = |(label, der): (String, Vec<u8>)| {
            if label != "ENCRYPTED PRIVATE KEY" {
                return Ok(block(&label, &der));
            }
            let key = pbe::decrypt_key(&Element(der), password)?;
            Ok(block(PRIVATE_KEY, &key.ok_or(KeyStoreError::WrongKeyPassword(label))?.0))
        };
        blocks(content, PRIVATE_KEY)?.into_iter().map(plain).collect()
    }

    /// Nothing if `content` is PEM.
    fn store(&self, content: &[u8]) -> Result<Option<KeyStore>> {
        if String::from_utf8_lossy(content).contains(BEGIN) {
            return Ok(None);
        }
        KeyStore::parse(content, self.password.as_ref().map(Secret::expose)).map(Some)
    }
}

fn certificates<'a>(all: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<String> {
    let pem: String = all.into_iter().map(|der| block(CERTIFICATE, der)).collect();
    if pem.is_empty() { Err(KeyStoreError::NoCertificate) } else { Ok(pem) }
}

/// Java takes a file that is not PEM for one certificate in DER.
pub(crate) fn trusted_certificates(content: &[u8]) -> Result<String> {
    match String::from_utf8_lossy(content).contains(BEGIN) {
        true => pem_certificates(content),
        false => Ok(block(CERTIFICATE, content)),
    }
}

fn pem_certificates(content: &[u8]) -> Result<String> {
    Ok(blocks(content, CERTIFICATE)?.iter().map(|(label, der)| block(label, der)).collect())
}

/// The label and content of each block whose label ends in `kind`.
fn blocks(content: &[u8], kind: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let mut blocks = Vec::new();
    for block in String::from_utf8_lossy(content).split(BEGIN).skip(1) {
        let (label, rest) = block.split_once("-----").ok_or(KeyStoreError::MalformedPem)?;
        if label.ends_with(kind) {
            let (body, _) = rest.split_once("-----END").ok_or(KeyStoreError::MalformedPem)?;
            let der = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
            blocks.push((label.to_owned(), der.map_err(|_| KeyStoreError::MalformedPem)?));
        }
    }
    Ok(blocks)
}

fn block(label: &str, der: &[u8]) -> String {
    format!("{BEGIN}{label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}
