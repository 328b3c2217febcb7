//! Sealing values for a browser to keep: it can neither read nor change them.

use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hkdf::{HKDF_SHA256, Salt},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use muster_net::Secret;
use serde::{Serialize, de::DeserializeOwned};

const MIN_KEY_CHARS: usize = 32;
/// Begins each sealed value. One of another version does not open, and its user logs in again.
const VERSION: &str = "1.";

/// The keys that sessions are sealed with. The first seals and all open, so a key can be replaced without a logout.
#[derive(Debug)]
pub struct SessionKeys(Vec<RandomizedNonceKey>);

/// A session key that could be guessed.
#[derive(Debug, thiserror::Error)]
#[error("a key needs at least {MIN_KEY_CHARS} random characters; `openssl rand -hex 32` makes one")]
pub struct ShortKey;

/// A key that no other process has.
impl Default for SessionKeys {
    fn default() -> Self {
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).expect("the system gives random bytes");
        Self(vec![derive(&random)])
    }
}

impl SessionKeys {
    /// With no secrets, it is the default.
    pub fn new(secrets: &[Secret]) -> Result<Self, ShortKey> {
        if secrets.is_empty() {
            return Ok(Self::default());
        }
        let key = |secret: &Secret| {
            let secret = secret.expose().trim();
            (secret.len() >= MIN_KEY_CHARS).then(|| derive(secret.as_bytes())).ok_or(ShortKey)
        };
        secrets.iter().map(key).collect::<Result<_, _>>().map(Self)
    }

    /// A value opens only for the `purpose` that it was sealed for.
    pub(super) fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        let mut bytes = serde_json::to_vec(value).expect("its maps have text for keys");
        let nonce = self.0[0].seal_in_place_append_tag(Aad::from(purpose), &mut bytes);
        bytes.extend(nonce.expect("it is far below the cipher's limit").as_ref());
        format!("{VERSION}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    pub(super) fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed.strip_prefix(VERSION)?).ok()?;
        let (sealed, nonce) = bytes.split_last_chunk::<NONCE_LEN>()?;
        self.0.iter().find_map(|key| {
            let mut bytes = sealed.to_vec();
            let plain = key.open_in_place(Nonce::from(nonce), Aad::from(purpose), &mut bytes);
            serde_json::from_slice(plain.ok()?).ok()
        })
    }
}

/// Anyone can have a value sealed, by starting a login, so the cipher is one that survives a repeated nonce.
fn derive(secret: &[u8]) -> RandomizedNonceKey {
    let mut key = [0; 32];
    let extracted = Salt::new(HKDF_SHA256, b"muster session keys").extract(secret);
    let expanded = extracted.expand(&[], &AES_256_GCM_SIV).and_then(|it| it.fill(&mut key));
    expanded
        .and_then(|()| RandomizedNonceKey::new(&AES_256_GCM_SIV, &key))
        .expect("the lengths fit")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(letters: &str) -> SessionKeys {
        let secrets: Vec<Secret> =
            letters.chars().map(|it| it.to_string().repeat(32).into()).collect();
        SessionKeys::new(&secrets).unwrap()
    }

    #[test]
    fn a_value_opens_only_unchanged_and_with_its_key_and_purpose() {
        let sealed = keys("ab").seal("session", &7);
        assert_eq!(keys("ca").open("session", &sealed), Some(7));
        assert_eq!(keys("b").open::<u8>("session", &sealed), None);
        assert_eq!(keys("a").open::<u8>("login", &sealed), None);
        assert_eq!(keys("").open::<u8>("session", &keys("").seal("session", &7)), None);
        for place in 0..sealed.len() {
            let other = if &sealed[place..=place] == "A" { "B" } else { "A" };
            let changed = [&sealed[..place], other, &sealed[place + 1..]].concat();
            assert_eq!(keys("a").open::<u8>("session", &changed), None);
            assert_eq!(keys("a").open::<u8>("session", &sealed[..place]), None);
        }
        assert!(SessionKeys::new(&["short".into()]).is_err());
    }
}
