//! How Spring Security lays a ciphertext out, for each kind of key.

use std::num::NonZeroU32;

use aes_gcm::{
    AesGcm, KeyInit,
    aead::{Aead, consts::U16},
    aes::Aes256,
};
use aws_lc_rs::{
    cipher::{
        AES_256, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey,
        PaddedBlockEncryptingKey, UnboundCipherKey,
    },
    error::Unspecified,
    pbkdf2, rand,
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    CipherError,
    rsa_key::{RsaKey, Secret},
};
use crate::settings::{RsaAlgorithm, RsaSettings};

/// The length of an IV and of a GCM nonce.
const BLOCK: usize = 16;
const ITERATIONS: NonZeroU32 = NonZeroU32::new(1024).unwrap();

/// aws-lc-rs has GCM only with the usual nonce of 12 bytes.
type Gcm = AesGcm<Aes256, U16>;

#[derive(Clone)]
pub(super) enum Key {
    /// Hex of `IV + AES-CBC`.
    Symmetric(AesKey),
    /// Base64 of `length + RSA block + IV + AES`, where the block holds the secret behind the AES key.
    Rsa(HybridKey),
}

impl Key {
    pub(super) fn symmetric(password: &str, salt: &[u8]) -> Self {
        Self::Symmetric(AesKey::derive(password, salt, false))
    }

    pub(super) fn rsa(pair: RsaKey, settings: &RsaSettings) -> Self {
        let salt =
            hex::decode(&settings.salt).unwrap_or_else(|_| settings.salt.clone().into_bytes());
        Self::Rsa(HybridKey {
            pair,
            salt,
            padding: settings.algorithm,
            authenticated: settings.strong,
        })
    }

    pub(super) fn encrypt(&self, plaintext: &str) -> Result<String, CipherError> {
        Ok(match self {
            Self::Symmetric(key) => hex::encode(key.seal(plaintext.as_bytes())?),
            Self::Rsa(key) => BASE64_STANDARD.encode(key.seal(plaintext.as_bytes())?),
        })
    }

    pub(super) fn decrypt(&self, ciphertext: &str) -> Option<String> {
        let plaintext = match self {
            Self::Symmetric(key) => key.open(&hex::decode(ciphertext).ok()?),
            Self::Rsa(key) => key.open(&BASE64_STANDARD.decode(ciphertext).ok()?),
        };
        // CBC has no MAC, and one wrong key in 256 passes its padding check. Hardly any pass this too.
        String::from_utf8(plaintext?).ok()
    }

    pub(super) fn public_key(&self) -> Option<String> {
        let Self::Rsa(key) = self else { return None };
        Some(key.pair.public_key())
    }
}

#[derive(Clone)]
pub(super) struct AesKey {
    key: [u8; 32],
    /// GCM instead of CBC.
    authenticated: bool,
}

impl AesKey {
    fn derive(password: &str, salt: &[u8], authenticated: bool) -> Self {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA1, ITERATIONS, salt, password.as_bytes(), &mut key);
        Self { key, authenticated }
    }

    fn seal(&self, plaintext: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let iv = random_block()?;
        let body = if self.authenticated {
            Gcm::new(&self.key.into()).encrypt(&iv.into(), plaintext).map_err(|_| Unspecified)?
        } else {
            let mut body = plaintext.to_vec();
            PaddedBlockEncryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, &self.key)?)?
                .less_safe_encrypt(&mut body, EncryptionContext::Iv128(iv.into()))?;
            body
        };
        Ok([&iv[..], &body].concat())
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (&iv, body) = sealed.split_first_chunk::<BLOCK>()?;
        if self.authenticated {
            return Gcm::new(&self.key.into()).decrypt(&iv.into(), body).ok();
        }
        let key = UnboundCipherKey::new(&AES_256, &self.key).ok()?;
        let (key, mut body) = (PaddedBlockDecryptingKey::cbc_pkcs7(key).ok()?, body.to_vec());
        Some(key.decrypt(&mut body, DecryptionContext::Iv128(iv.into())).ok()?.to_vec())
    }
}

#[derive(Clone)]
pub(super) struct HybridKey {
    pair: RsaKey,
    salt: Vec<u8>,
    padding: RsaAlgorithm,
    authenticated: bool,
}

impl HybridKey {
    fn seal(&self, plaintext: &[u8]) -> Result<Vec<u8>, CipherError> {
        let secret = random_block()?;
        let block = self.pair.wrap(&secret, self.padding)?;
        let body = self.aes_key(&secret).seal(plaintext)?;
        Ok([&(block.len() as u16).to_be_bytes(), &block[..], &body].concat())
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (length, rest) = sealed.split_first_chunk()?;
        let (block, body) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let (secret, is_well_padded) = self.pair.unwrap(block, self.padding)?;
        // The same work either way, so that the time does not tell how the padding was.
        let plaintext = std::hint::black_box(self.aes_key(&secret).open(body));
        plaintext.filter(|_| is_well_padded)
    }

    fn aes_key(&self, secret: &Secret) -> AesKey {
        AesKey::derive(&hex::encode(secret), &self.salt, self.authenticated)
    }
}

fn random_block() -> Result<[u8; BLOCK], Unspecified> {
    let mut block = [0; BLOCK];
    rand::fill(&mut block).map(|()| block)
}
