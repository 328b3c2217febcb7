//! RSA keys, and the block of a ciphertext that holds its secret.
//!
//! aws-lc-rs refuses keys of under 2,048 bits, which older Spring servers have, so this uses the `rsa` crate.

use std::sync::Arc;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use getrandom::SysRng;
use rsa::{BoxedUint, Oaep, PrivateKey, hazmat::rsa_decrypt_and_check, traits::PublicKeyParts};
use sha1::Sha1;
use subtle::ConstantTimeEq;
use yasna::{ASN1Result, BERReader, BERReaderSeq};

use crate::settings::RsaAlgorithm;

/// What an RSA block holds.
pub(super) type Secret = [u8; 16];

/// The object identifiers of RSA and of RSA-PSS, whose keys are alike.
const RSA: [&str; 2] = ["1.2.840.113549.1.1.1", "1.2.840.113549.1.1.10"];

#[derive(Clone)]
pub(super) struct RsaKey(Arc<PrivateKey>);

impl RsaKey {
    /// Reads an `RSA PRIVATE KEY`. Its line breaks are often gone, folded by YAML or a shell.
    pub(super) fn from_pem(pem: &str) -> anyhow::Result<Self> {
        let body: String =
            pem.split("-----").nth(2).unwrap_or_default().split_whitespace().collect();
        let der = BASE64_STANDARD.decode(body).ok();
        // Some tools put PKCS#8 under this label.
        der.and_then(|der| Self::from_pkcs1(&der).or_else(|| Self::from_pkcs8(&der)))
            .context("the encryption key is not a valid, unencrypted RSA PRIVATE KEY")
    }

    /// Nothing if it is no RSA key.
    pub(super) fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let parsed = yasna::parse_ber(der, |key| {
            key.read_sequence(|fields| {
                let _version = fields.next().read_u8()?;
                let algorithm = fields.next().read_sequence(|algorithm| {
                    let oid = algorithm.next().read_oid()?;
                    skip_optional(algorithm).map(|()| oid.to_string())
                })?;
                let key = fields.next().read_bytes()?;
                skip_optional(fields).map(|()| (algorithm, key))
            })
        });
        let (_, key) = parsed.ok().filter(|(algorithm, _)| RSA.contains(&&**algorithm))?;
        Self::from_pkcs1(&key)
    }

    /// The crate's own parser refuses short keys, and those of more than two primes.
    fn from_pkcs1(der: &[u8]) -> Option<Self> {
        let parsed = yasna::parse_ber(der, |key| {
            key.read_sequence(|fields| {
                let mut next = || number(fields.next());
                let (_version, n, e, d) = (next()?, next()?, next()?, next()?);
                let mut primes = vec![next()?, next()?];
                let _derived = (next()?, next()?, next()?);
                let further = fields.read_optional(|list| {
                    list.collect_sequence_of(|prime| prime.collect_sequence_of(number))
                })?;
                primes.extend(further.into_iter().flatten().filter_map(|it| it.into_iter().next()));
                Ok((n, e, d, primes))
            })
        });
        let (n, e, d, primes) = parsed.ok()?;
        // Each of the later ones allows one oddity that OpenSSL and Java accept.
        let constructors = [
            PrivateKey::from_components,
            PrivateKey::from_components_with_wide_primes,
            PrivateKey::from_components_with_large_exponent,
        ];
        let key = |new: fn(_, _, _, _) -> rsa::Result<_>| {
            new(n.clone(), e.clone(), d.clone(), primes.clone()).ok()
        };
        constructors.into_iter().find_map(key).map(|key| Self(Arc::new(key)))
    }

    pub(super) fn wrap(&self, secret: &Secret, padding: RsaAlgorithm) -> rsa::Result<Vec<u8>> {
        match padding {
            RsaAlgorithm::Default => self.0.as_public_key().pkcs1v15_encrypt(secret),
            RsaAlgorithm::Oaep => self.0.as_public_key().oaep_encrypt::<Sha1>(secret),
        }
    }

    /// The secret in `block`, and whether its padding is right.
    ///
    /// With PKCS#1 v1.5, knowing which blocks have the right padding is enough to decrypt any block. So the caller must
    /// use the secret either way, and only then discard the result. The crate's own decryption hides the answer even
    /// from its caller, by making a secret up, and a value could be encrypted under that secret.
    pub(super) fn unwrap(&self, block: &[u8], padding: RsaAlgorithm) -> Option<(Secret, bool)> {
        if padding == RsaAlgorithm::Oaep {
            let secret = self.0.decrypt(Oaep::<Sha1>::new(), block).ok()?;
            return Some((secret.try_into().ok()?, true));
        }
        let block = BoxedUint::from_be_slice(block, self.0.n_bits_precision()).ok()?;
        let padded = rsa_decrypt_and_check(&*self.0, Some(&mut SysRng), &block).ok()?.to_be_bytes();
        // RFC 8017, section 7.2.2. The secret's length is known, so each byte has a fixed place.
        let (padding, secret) = padded[padded.len() - self.0.size()..].split_last_chunk()?;
        let [first, second, filler @ .., separator] = padding else { return None };
        let frame = first.ct_eq(&0) & second.ct_eq(&2) & separator.ct_eq(&0);
        Some((*secret, filler.iter().fold(frame, |valid, byte| valid & byte.ct_ne(&0)).into()))
    }

    /// The public half, in OpenSSH's format.
    pub(super) fn public_key(&self) -> String {
        let mut blob = Vec::new();
        for field in [b"ssh-rsa".to_vec(), signed(&self.0.e_bytes()), signed(&self.0.n_bytes())] {
            blob.extend((field.len() as u32).to_be_bytes());
            blob.extend(field);
        }
        format!("ssh-rsa {} application", BASE64_STANDARD.encode(blob))
    }
}

fn number(reader: BERReader<'_, '_>) -> ASN1Result<BoxedUint> {
    reader.read_bigint_bytes().map(|(bytes, _)| BoxedUint::from_be_slice_vartime(&bytes))
}

fn skip_optional(fields: &mut BERReaderSeq<'_, '_>) -> ASN1Result<()> {
    while fields.read_optional(|field| field.read_der())?.is_some() {}
    Ok(())
}

/// A positive number in two's complement.
fn signed(number: &[u8]) -> Vec<u8> {
    let sign: &[u8] = if number.first().is_some_and(|&first| first >= 0x80) { &[0] } else { &[] };
    [sign, number].concat()
}
