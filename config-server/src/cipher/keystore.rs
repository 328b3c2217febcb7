//! RSA keys from PEM text and PKCS#12 files.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use openssl::{
    pkey::{PKey, Private},
    rsa::Rsa,
};
use yasna::{ASN1Result, BERReader, Tag};

const DATA: &[u64] = &[1, 2, 840, 113_549, 1, 7, 1];
const SHROUDED_KEY_BAG: &[u64] = &[1, 2, 840, 113_549, 1, 12, 10, 1, 2];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113_549, 1, 9, 20];

/// Reads a PKCS#1 key. Its line breaks are often gone, folded by YAML or a shell.
pub(super) fn read_pem(pem: &str) -> anyhow::Result<Rsa<Private>> {
    let body: String = pem.split("-----").nth(2).unwrap_or_default().split_whitespace().collect();
    let der = BASE64_STANDARD.decode(body).ok();
    der.and_then(|der| Rsa::private_key_from_der(&der).ok())
        .context("the encryption key is not a valid, unencrypted RSA PRIVATE KEY")
}

/// Reads every RSA key in a key store, with its alias in lower case.
///
/// OpenSSL's own reader returns only the first key, and fails on the cipher that older Java releases
/// used for the certificates. So this finds the keys, and leaves only their decryption to OpenSSL.
pub(super) fn read(
    path: &Path,
    bytes: &[u8],
    password: &str,
) -> anyhow::Result<Vec<(String, Rsa<Private>)>> {
    let path_text = path.display();
    // The magic numbers of JKS and JCEKS. The extension says nothing: `keytool` writes PKCS#12 to any name.
    if let [0xFE, 0xED, 0xFE, 0xED, ..] | [0xCE, 0xCE, 0xCE, 0xCE, ..] = bytes {
        let kind = if bytes[0] == 0xFE { "JKS" } else { "JCEKS" };
        bail!(
            "{path_text} is a {kind} key store; convert it with: keytool -importkeystore -srckeystore \
             {path_text} -srcstoretype {kind} -destkeystore {} -deststoretype PKCS12",
            path.with_extension("p12").display()
        );
    }
    let bags = key_bags(bytes).map_err(|_| anyhow!("{path_text} is not a PKCS#12 key store"))?;
    let mut keys = Vec::new();
    for KeyBag { alias, encrypted } in bags {
        let key = PKey::private_key_from_pkcs8_passphrase(&encrypted, password.as_bytes())
            .map_err(|_| anyhow!("the password does not open the key {alias:?} in {path_text}"))?;
        keys.extend(key.rsa().map(|key| (alias.to_lowercase(), key)));
    }
    Ok(keys)
}

struct KeyBag {
    alias: String,
    encrypted: Vec<u8>,
}

/// Walks RFC 7292's `PFX`, `AuthenticatedSafe` and `SafeContents`.
fn key_bags(pfx: &[u8]) -> ASN1Result<Vec<KeyBag>> {
    let safe = yasna::parse_ber(pfx, |pfx| {
        pfx.read_sequence(|fields| {
            let _version = fields.next().read_u8()?;
            let safe = plain_content(fields.next())?;
            let _mac = fields.read_optional(|mac| mac.read_der())?;
            Ok(safe.unwrap_or_default())
        })
    })?;
    let parts = yasna::parse_ber(&safe, |safe| safe.collect_sequence_of(plain_content))?;
    let mut bags = Vec::new();
    for part in parts.into_iter().flatten() {
        bags.extend(yasna::parse_ber(&part, |part| part.collect_sequence_of(key_bag))?);
    }
    Ok(bags.into_iter().flatten().collect())
}

/// A `ContentInfo`'s bytes, unless it is encrypted as a whole, as only certificates are.
fn plain_content(info: BERReader<'_, '_>) -> ASN1Result<Option<Vec<u8>>> {
    info.read_sequence(|fields| {
        let plain = fields.next().read_oid()?.components() == DATA;
        fields.next().read_tagged(Tag::context(0), |content| {
            if plain { content.read_bytes().map(Some) } else { content.read_der().map(|_| None) }
        })
    })
}

fn key_bag(bag: BERReader<'_, '_>) -> ASN1Result<Option<KeyBag>> {
    bag.read_sequence(|fields| {
        let is_key = fields.next().read_oid()?.components() == SHROUDED_KEY_BAG;
        let encrypted = fields.next().read_tagged(Tag::context(0), |value| value.read_der())?;
        let names = fields.read_optional(|attributes| attributes.collect_set_of(friendly_name))?;
        let alias = names.into_iter().flatten().flatten().next().unwrap_or_default();
        Ok(is_key.then_some(KeyBag { alias, encrypted }))
    })
}

fn friendly_name(attribute: BERReader<'_, '_>) -> ASN1Result<Option<String>> {
    attribute.read_sequence(|fields| {
        if fields.next().read_oid()?.components() == FRIENDLY_NAME {
            Ok(fields.next().collect_set_of(|name| name.read_bmp_string())?.pop())
        } else {
            fields.next().read_der().map(|_| None)
        }
    })
}
