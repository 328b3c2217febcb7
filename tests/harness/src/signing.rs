//! A key that signs JSON Web Tokens, as an issuer's does.

use anyhow::Result;
use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

/// A new RSA key with an id.
#[derive(Debug)]
pub struct SigningKey {
    id: String,
    pair: KeyPair,
}

impl SigningKey {
    /// Generates one.
    pub fn new(id: &str) -> Result<Self> {
        Ok(Self { id: id.to_owned(), pair: KeyPair::generate(KeySize::Rsa2048)? })
    }

    /// The public key, as an entry of a key set.
    pub fn jwk(&self) -> Value {
        let PublicKeyComponents::<Vec<u8>> { n, e } = self.pair.public_key().into();
        let [n, e] = [n, e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
        json!({ "kty": "RSA", "use": "sig", "kid": self.id, "n": n, "e": e })
    }

    /// The public key, as a PEM file.
    pub fn pem(&self) -> Result<String> {
        let body = BASE64_STANDARD.encode(self.pair.public_key().as_der()?.as_ref());
        Ok(format!("-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n"))
    }

    /// A token with these claims.
    pub fn sign(&self, claims: &Value) -> String {
        self.sign_under(&json!({ "alg": "RS256", "typ": "JWT", "kid": self.id }), claims)
    }

    /// A token that is signed with RS256, whatever its header says.
    pub fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let message = Self::unsigned(header, claims);
        let mut signature = vec![0; self.pair.public_modulus_len()];
        let signed = self.pair.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            message.as_bytes(),
            &mut signature,
        );
        signed.expect("the buffer has the key's size");
        format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    /// A token that is signed with HS256, with the public key's PEM for its secret.
    pub fn sign_with_public_key(&self, claims: &Value) -> Result<String> {
        let message = Self::unsigned(&json!({ "alg": "HS256", "kid": self.id }), claims);
        let secret =
            aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, self.pem()?.as_bytes());
        let signature = aws_lc_rs::hmac::sign(&secret, message.as_bytes());
        Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// The first two parts of a token.
    pub fn unsigned(header: &Value, claims: &Value) -> String {
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
    }
}
