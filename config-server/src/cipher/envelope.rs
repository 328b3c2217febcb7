//! How Spring Security lays a ciphertext out, for each kind of key.

use base64::{Engine, prelude::BASE64_STANDARD};
use openssl::{
    bn::BigNumRef,
    error::ErrorStack,
    hash::MessageDigest,
    pkcs5::pbkdf2_hmac,
    pkey::Private,
    rand::rand_bytes,
    rsa::{Padding, Rsa},
    symm,
};

use crate::settings::RsaAlgorithm;

/// The length of an IV, of a GCM nonce and tag, and of the secret in an RSA block.
const BLOCK: usize = 16;

#[derive(Clone)]
pub(super) enum Key {
    /// Hex of `IV + AES-CBC`.
    Symmetric(AesKey),
    /// Base64 of `length + RSA block + IV + AES`, where the block holds the secret behind the AES key.
    Rsa(RsaKey),
}

impl Key {
    pub(super) fn symmetric(password: &str, salt: &[u8]) -> Result<Self, ErrorStack> {
        AesKey::derive(password, salt, false).map(Self::Symmetric)
    }

    pub(super) fn encrypt(&self, plaintext: &str) -> Result<String, ErrorStack> {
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
        let Self::Rsa(RsaKey { pair, .. }) = self else { return None };
        let mut blob = Vec::new();
        for field in [b"ssh-rsa".to_vec(), signed_bytes(pair.e()), signed_bytes(pair.n())] {
            blob.extend((field.len() as u32).to_be_bytes());
            blob.extend(field);
        }
        Some(format!("ssh-rsa {} application", BASE64_STANDARD.encode(blob)))
    }
}

/// A positive number in two's complement.
fn signed_bytes(number: &BigNumRef) -> Vec<u8> {
    let mut bytes = number.to_vec();
    if number.num_bits() % 8 == 0 {
        bytes.insert(0, 0);
    }
    bytes
}

#[derive(Clone)]
pub(super) struct AesKey {
    key: [u8; 32],
    /// GCM instead of CBC.
    authenticated: bool,
}

impl AesKey {
    fn derive(password: &str, salt: &[u8], authenticated: bool) -> Result<Self, ErrorStack> {
        let mut key = [0; 32];
        pbkdf2_hmac(password.as_bytes(), salt, 1024, MessageDigest::sha1(), &mut key)?;
        Ok(Self { key, authenticated })
    }

    fn seal(&self, plaintext: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let iv = random_block()?;
        if self.authenticated {
            let (gcm, mut tag) = (symm::Cipher::aes_256_gcm(), [0; BLOCK]);
            let body = symm::encrypt_aead(gcm, &self.key, Some(&iv), &[], plaintext, &mut tag)?;
            Ok([&iv[..], &body, &tag].concat())
        } else {
            let body = symm::encrypt(symm::Cipher::aes_256_cbc(), &self.key, Some(&iv), plaintext)?;
            Ok([&iv[..], &body].concat())
        }
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (iv, body) = sealed.split_at_checked(BLOCK)?;
        if self.authenticated {
            let (body, tag) = body.split_last_chunk::<BLOCK>()?;
            symm::decrypt_aead(symm::Cipher::aes_256_gcm(), &self.key, Some(iv), &[], body, tag)
                .ok()
        } else {
            symm::decrypt(symm::Cipher::aes_256_cbc(), &self.key, Some(iv), body).ok()
        }
    }
}

#[derive(Clone)]
pub(super) struct RsaKey {
    pub(super) pair: Rsa<Private>,
    pub(super) salt: Vec<u8>,
    pub(super) padding: RsaAlgorithm,
    pub(super) authenticated: bool,
}

impl RsaKey {
    fn seal(&self, plaintext: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let secret = random_block()?;
        let mut block = vec![0; self.pair.size() as usize];
        let length = self.pair.public_encrypt(&secret, &mut block, self.padding())?;
        let body = self.aes_key(&secret)?.seal(plaintext)?;
        Ok([&(length as u16).to_be_bytes(), &block[..length], &body].concat())
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (length, rest) = sealed.split_first_chunk()?;
        let (block, body) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let mut secret = vec![0; self.pair.size() as usize];
        let length = self.pair.private_decrypt(block, &mut secret, self.padding()).ok()?;
        // OpenSSL answers bad padding with random bytes of a random length, not with an error.
        let plaintext = self.aes_key(&secret[..length]).ok()?.open(body);
        plaintext.filter(|_| length == BLOCK)
    }

    fn aes_key(&self, secret: &[u8]) -> Result<AesKey, ErrorStack> {
        AesKey::derive(&hex::encode(secret), &self.salt, self.authenticated)
    }

    fn padding(&self) -> Padding {
        match self.padding {
            RsaAlgorithm::Default => Padding::PKCS1,
            RsaAlgorithm::Oaep => Padding::PKCS1_OAEP,
        }
    }
}

fn random_block() -> Result<[u8; BLOCK], ErrorStack> {
    let mut block = [0; BLOCK];
    rand_bytes(&mut block).map(|()| block)
}
