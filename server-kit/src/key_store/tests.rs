//! `samples/generate` made the files. The interop tests try every scheme that `keytool` and `openssl` have.

use super::{pem::PemConverter, *};

const JKS: &[u8] = include_bytes!("samples/server.jks");
const PKCS12: &[u8] = include_bytes!("samples/server.p12");
/// The key, encrypted, then its certificate and that of its issuer.
const PEM: &str = include_str!("samples/server.pem");

fn converter(key_password: &str) -> PemConverter {
    let (password, key_password) = (Some("store-password".into()), Some(key_password.into()));
    PemConverter { password, key_password, alias: None }
}

#[test]
fn every_format_gives_the_same_chain_and_key() {
    let identity = |content: &[u8], key_password| {
        let converter = converter(key_password);
        (converter.chain(content).unwrap(), converter.private_key(content).unwrap())
    };
    let expected = identity(PEM.as_bytes(), "key-password");
    assert_eq!(expected.0.matches("BEGIN CERTIFICATE").count(), 2);
    assert_eq!(identity(JKS, "key-password"), expected);
    assert_eq!(identity(PKCS12, "store-password"), expected);
    for saved in [
        format!("\u{feff}{}", PEM.replace('\n', "\r\n")),
        PEM.replace('\n', "\n  "),
        PEM.replace('\n', " "),
    ] {
        assert_eq!(identity(saved.as_bytes(), "key-password"), expected);
    }
}

/// Trusting the issuer too would admit everyone else who has a certificate from it.
#[test]
fn a_keys_issuer_is_not_trusted() {
    for store in [JKS, PKCS12] {
        let (chain, trusted) =
            (converter("").chain(store).unwrap(), converter("").authorities(store).unwrap());
        assert!(chain.starts_with(&trusted) && trusted.matches("BEGIN").count() == 1);
    }
}

#[test]
fn each_mistake_has_its_own_error() {
    for store in [JKS, PKCS12] {
        let wrong_store = KeyStore::parse(store, Some("wrong")).unwrap_err();
        assert_eq!(wrong_store, KeyStoreError::WrongStorePassword);
        let wrong_key = converter("wrong").private_key(store);
        assert_eq!(wrong_key, Err(KeyStoreError::WrongKeyPassword("server".into())));
        let wrong_alias =
            PemConverter { alias: Some("other".into()), ..converter("") }.chain(store);
        assert_eq!(wrong_alias, Err(KeyStoreError::NoSuchKey(vec!["server".into()])));
    }
    assert_eq!(PemConverter::default().chain(PKCS12), Err(KeyStoreError::NoCertificate));
    let cut = &PEM.as_bytes()[..PEM.len() - 40];
    assert_eq!(converter("").chain(cut), Err(KeyStoreError::MalformedPem));
}

#[test]
fn a_store_that_is_cut_or_altered_never_trusts_anything_else() {
    for store in [JKS, PKCS12] {
        let trusted = converter("").authorities(store).unwrap();
        for at in 0..store.len() {
            assert!(converter("").authorities(&store[..at]).is_err(), "{at} bytes");
            let mut altered = store.to_vec();
            altered[at] ^= 1;
            assert!(
                converter("").authorities(&altered).ok().is_none_or(|it| it == trusted),
                "byte {at}"
            );
            // With no password there is no checksum, so the damage reaches the parsers and ciphers.
            let keys = KeyStore::parse(&altered, None).map(KeyStore::into_keys).unwrap_or_default();
            assert!(keys.iter().all(|key| key.decrypt("wrong").is_err()), "byte {at}");
        }
    }
}
