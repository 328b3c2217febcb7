//! Password-based encryption, in each scheme that `keytool` and `openssl` have used for keys and certificates.
//!
//! Several are long broken. They are only ever decrypted here, so that old files keep opening.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2 as aws_pbkdf2};
use cbc::cipher::{
    BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, StreamCipher, block_padding::Pkcs7,
};
use md5::{Digest, Md5};
use pbkdf2::pbkdf2_hmac;
use sha2::{Sha224, Sha512_224, Sha512_256};

use super::{Element, KeyStoreError, utf16};

type Result<T> = std::result::Result<T, KeyStoreError>;
/// Takes a key, an IV and a ciphertext. Gives nothing if the padding is wrong.
type Cipher = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

const SHA1: &digest::Algorithm = &digest::SHA1_FOR_LEGACY_USE_ONLY;
const PBKDF2: &str = "1.2.840.113549.1.5.12";
const HMAC_SHA1: &str = "1.2.840.113549.2.7";
/// Twice what Java allows. A damaged count must not keep a server busy for hours.
const MAX_ITERATIONS: u32 = 10_000_000;

/// What PKCS#12's key derivation is asked for.
#[derive(Clone, Copy)]
enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

/// Decrypts PKCS#8's `EncryptedPrivateKeyInfo`. Gives nothing if the password is wrong.
pub(super) fn decrypt_key(encrypted: &Element, password: &str) -> Result<Option<Element>> {
    let ([algorithm, data], _) = encrypted.fields()?;
    decrypt(&algorithm, &data.bytes()?, password)
}

/// Decrypts an ASN.1 sequence. Gives nothing if the password is wrong.
pub(super) fn decrypt(algorithm: &Element, data: &[u8], password: &str) -> Result<Option<Element>> {
    let (oid, parameters) = algorithm.typed()?;
    let pkcs12 = |cipher: Cipher, key_length| {
        let kdf = KdfParameters::parse(&parameters)?;
        let derive = |purpose, length| kdf.pkcs12(SHA1, password, purpose, length);
        Ok(cipher(&derive(Purpose::Key, key_length), &derive(Purpose::Iv, 8), data))
    };
    let plaintext = match &*oid {
        "1.2.840.113549.1.5.13" => pbes2(&parameters, data, password)?,
        "1.2.840.113549.1.12.1.1" => pkcs12(rc4, 16)?,
        "1.2.840.113549.1.12.1.2" => pkcs12(rc4, 5)?,
        "1.2.840.113549.1.12.1.3" => pkcs12(cbc::<des::TdesEde3>, 24)?,
        "1.2.840.113549.1.12.1.4" => pkcs12(cbc::<des::TdesEde2>, 16)?,
        "1.2.840.113549.1.12.1.5" => pkcs12(cbc::<rc2::Rc2>, 16)?,
        "1.2.840.113549.1.12.1.6" => pkcs12(cbc::<rc2::Rc2>, 5)?,
        "1.2.840.113549.1.5.3" => md5_and_des(&KdfParameters::parse(&parameters)?, data, password),
        "1.3.6.1.4.1.42.2.19.1" => jceks(&KdfParameters::parse(&parameters)?, data, password),
        "1.3.6.1.4.1.42.2.17.1.1" => jks(data, password),
        _ => return Err(KeyStoreError::UnknownAlgorithm(oid)),
    };
    // One wrong password in 256 passes the padding check, and RC4 has none.
    Ok(plaintext.map(Element).filter(|plaintext| plaintext.sequence().is_ok()))
}

/// Checks a PKCS#12 file's `MacData`.
pub(super) fn verify_mac(mac: &Element, content: &[u8], password: &str) -> Result<()> {
    let ([expected, salt], iterations) = mac.fields()?;
    let ([algorithm, tag], _) = expected.fields()?;
    let (oid, _) = algorithm.typed()?;
    let algorithm = match &*oid {
        "1.3.14.3.2.26" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        "2.16.840.1.101.3.4.2.1" => hmac::HMAC_SHA256,
        "2.16.840.1.101.3.4.2.2" => hmac::HMAC_SHA384,
        "2.16.840.1.101.3.4.2.3" => hmac::HMAC_SHA512,
        "2.16.840.1.101.3.4.2.4" => hmac::HMAC_SHA224,
        _ => return Err(KeyStoreError::UnknownAlgorithm(oid)),
    };
    let kdf = KdfParameters::new(&salt, iterations.first().map_or(Ok(1), Element::number)?)?;
    let hash = algorithm.digest_algorithm();
    let key = kdf.pkcs12(hash, password, Purpose::Mac, hash.output_len());
    hmac::verify(&hmac::Key::new(algorithm, &key), content, &tag.bytes()?)
        .map_err(|_| KeyStoreError::WrongStorePassword)
}

/// The parameters that every key derivation has.
struct KdfParameters {
    salt: Vec<u8>,
    iterations: NonZeroU32,
}

impl KdfParameters {
    fn parse(parameters: &Element) -> Result<Self> {
        let ([salt, iterations], _) = parameters.fields()?;
        Self::new(&salt, iterations.number()?)
    }

    fn new(salt: &Element, iterations: u32) -> Result<Self> {
        let iterations = NonZeroU32::new(iterations).filter(|count| count.get() <= MAX_ITERATIONS);
        Ok(Self { salt: salt.bytes()?, iterations: iterations.ok_or(KeyStoreError::Malformed)? })
    }

    /// Hashes `first`, then its hash, and so on.
    fn iterate(&self, first: Vec<u8>, hash: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        (0..self.iterations.get()).fold(first, |last, _| hash(&last))
    }

    /// The key derivation of RFC 7292, appendix B.2.
    fn pkcs12(
        &self,
        hash: &'static digest::Algorithm,
        password: &str,
        purpose: Purpose,
        length: usize,
    ) -> Vec<u8> {
        let block = hash.block_len();
        let fill_blocks = |bytes: &[u8]| -> Vec<u8> {
            bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)).collect()
        };
        let terminated = utf16(&format!("{password}\0"));
        let mut input = [fill_blocks(&self.salt), fill_blocks(&terminated)].concat();
        let mut output = Vec::new();
        while output.len() < length {
            let first = [&vec![purpose as u8; block][..], &input].concat();
            let hashed = self.iterate(first, |last| digest::digest(hash, last).as_ref().to_vec());
            // Each block of the input, as a big-endian number, grows by this one and 1.
            let addend = fill_blocks(&hashed);
            for number in input.chunks_mut(block) {
                let mut carry = 1;
                for (byte, &added) in number.iter_mut().zip(&addend).rev() {
                    let sum = u16::from(*byte) + u16::from(added) + carry;
                    (*byte, carry) = (sum as u8, sum >> 8);
                }
            }
            output.extend(hashed);
        }
        output.truncate(length);
        output
    }

    fn pbkdf2(&self, hmac: String, password: &str, length: usize) -> Result<Vec<u8>> {
        let Self { salt, iterations } = self;
        let (password, mut key) = (password.as_bytes(), vec![0; length]);
        let mut derive = |hash| aws_pbkdf2::derive(hash, *iterations, salt, password, &mut key);
        let rounds = iterations.get();
        match &*hmac {
            HMAC_SHA1 => derive(aws_pbkdf2::PBKDF2_HMAC_SHA1),
            "1.2.840.113549.2.9" => derive(aws_pbkdf2::PBKDF2_HMAC_SHA256),
            "1.2.840.113549.2.10" => derive(aws_pbkdf2::PBKDF2_HMAC_SHA384),
            "1.2.840.113549.2.11" => derive(aws_pbkdf2::PBKDF2_HMAC_SHA512),
            "1.2.840.113549.2.8" => pbkdf2_hmac::<Sha224>(password, salt, rounds, &mut key),
            "1.2.840.113549.2.12" => pbkdf2_hmac::<Sha512_224>(password, salt, rounds, &mut key),
            "1.2.840.113549.2.13" => pbkdf2_hmac::<Sha512_256>(password, salt, rounds, &mut key),
            _ => return Err(KeyStoreError::UnknownAlgorithm(hmac)),
        }
        Ok(key)
    }
}

/// RFC 8018's PBES2, which is what current tools write.
fn pbes2(parameters: &Element, data: &[u8], password: &str) -> Result<Option<Vec<u8>>> {
    let ([derivation, encryption], _) = parameters.fields()?;
    let ((derivation, parameters), (encryption, iv)) = (derivation.typed()?, encryption.typed()?);
    if derivation != PBKDF2 {
        return Err(KeyStoreError::UnknownAlgorithm(derivation));
    }
    let (cipher, key_length): (Cipher, _) = match &*encryption {
        "2.16.840.1.101.3.4.1.2" => (cbc::<aes::Aes128>, 16),
        "2.16.840.1.101.3.4.1.22" => (cbc::<aes::Aes192>, 24),
        "2.16.840.1.101.3.4.1.42" => (cbc::<aes::Aes256>, 32),
        "1.2.410.200046.1.1.2" => (cbc::<aria::Aria128>, 16),
        "1.2.410.200046.1.1.7" => (cbc::<aria::Aria192>, 24),
        "1.2.410.200046.1.1.12" => (cbc::<aria::Aria256>, 32),
        "1.2.840.113549.3.7" => (cbc::<des::TdesEde3>, 24),
        _ => return Err(KeyStoreError::UnknownAlgorithm(encryption)),
    };
    // Of the optional fields, the key's length is a number and the hash an algorithm.
    let hmac = parameters.sequence()?.iter().find_map(|field| field.typed().ok());
    let hmac = hmac.map_or(HMAC_SHA1.to_owned(), |(oid, _)| oid);
    let key = KdfParameters::parse(&parameters)?.pbkdf2(hmac, password, key_length)?;
    Ok(cipher(&key, &iv.bytes()?, data))
}

/// RFC 8018's PBES1, which `openssl pkcs8` wrote until version 1.1.
fn md5_and_des(kdf: &KdfParameters, data: &[u8], password: &str) -> Option<Vec<u8>> {
    let first = [password.as_bytes(), &kdf.salt].concat();
    let derived = kdf.iterate(first, |last| Md5::digest(last).to_vec());
    cbc::<des::Des>(&derived[..8], &derived[8..], data)
}

/// Java's `PBEWithMD5AndTripleDES`. Each half of the salt gives half of the key and IV.
fn jceks(kdf: &KdfParameters, data: &[u8], password: &str) -> Option<Vec<u8>> {
    let hash =
        |last: &[u8]| Md5::new().chain_update(last).chain_update(password).finalize().to_vec();
    let halves = kdf.salt.chunks(4).take(2);
    let derived: Vec<_> = halves.flat_map(|half| kdf.iterate(half.to_vec(), hash)).collect();
    let (key, iv) = derived.split_at_checked(24)?;
    cbc::<des::TdesEde3>(key, iv, data)
}

/// JKS's own stream cipher: a salt, the key masked by a chain of hashes, and a checksum.
fn jks(data: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = data.split_first_chunk::<20>()?;
    let (masked, checksum) = rest.split_last_chunk::<20>()?;
    let password = utf16(password);
    let hash = |bytes: &[u8]| digest::digest(SHA1, &[&password, bytes].concat()).as_ref().to_vec();
    let mask = std::iter::successors(Some(hash(salt)), |last| Some(hash(last))).flatten();
    let key: Vec<_> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    (hash(&key) == checksum).then_some(key)
}

fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}

fn rc4(key: &[u8], _iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let mut data = data.to_vec();
    rc4::Rc4::new_from_slice(key).ok()?.apply_keystream(&mut data);
    Some(data)
}
