//! Java's own formats, JKS and JCEKS. They differ only in how keys are encrypted.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{Element, KeyStore, KeyStoreError, StoredKey, utf16};

const JKS: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];
const JCEKS: [u8; 4] = [0xCE; 4];

const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;
const SECRET_KEY: u32 = 3;

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(&JKS) || bytes.starts_with(&JCEKS)
}

pub(super) fn parse(bytes: &[u8], password: Option<&str>) -> Result<KeyStore, KeyStoreError> {
    let (body, checksum) = bytes.split_last_chunk::<20>().ok_or(KeyStoreError::Malformed)?;
    let mut input = Input(body);
    let (_magic, version, entries) = (input.number()?, input.number()?, input.number()?);
    let mut store = KeyStore::default();
    for _ in 0..entries {
        let (kind, alias, _created) = (input.number()?, input.text()?, input.take(8)?);
        match kind {
            PRIVATE_KEY => {
                let content = Element(input.blob()?);
                let chain = (0..input.number()?).map(|_| input.certificate(version));
                let chain = chain.collect::<Result<_, _>>()?;
                let alias = alias.to_lowercase();
                store.keys.push(StoredKey { alias, content, encrypted: true, chain });
            }
            TRUSTED_CERTIFICATE => store.trusted.push(input.certificate(version)?),
            SECRET_KEY => return Err(KeyStoreError::SecretKey(alias)),
            _ => return Err(KeyStoreError::Malformed),
        }
    }
    if let Some(password) = password {
        // The phrase is part of the format.
        let summed = [&utf16(password), &b"Mighty Aphrodite"[..], body].concat();
        if digest(&SHA1_FOR_LEGACY_USE_ONLY, &summed).as_ref() != checksum {
            return Err(KeyStoreError::WrongStorePassword);
        }
    }
    Ok(store)
}

/// What Java's `DataOutputStream` wrote.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], KeyStoreError> {
        self.0.split_off(..length).ok_or(KeyStoreError::Malformed)
    }

    fn big_endian(&mut self, length: usize) -> Result<u32, KeyStoreError> {
        Ok(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    fn number(&mut self) -> Result<u32, KeyStoreError> {
        self.big_endian(4)
    }

    fn text(&mut self) -> Result<String, KeyStoreError> {
        let length = self.big_endian(2)?;
        Ok(String::from_utf8_lossy(self.take(length as usize)?).into_owned())
    }

    fn blob(&mut self) -> Result<Vec<u8>, KeyStoreError> {
        let length = self.number()?;
        Ok(self.take(length as usize)?.to_vec())
    }

    fn certificate(&mut self, version: u32) -> Result<Vec<u8>, KeyStoreError> {
        if version > 1 {
            let _always_x509 = self.text()?;
        }
        self.blob()
    }
}
