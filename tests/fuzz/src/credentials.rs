//! Tokens, cookies, certificates and key stores.

#[path = "../../../net/src/tls/identity.rs"]
mod identity;

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, HeaderValue, header::COOKIE};
use muster_harness::SigningKey;
use muster_net::Dialer;
use muster_oauth::{ClaimMapping, CookieJar, JwtPolicy, JwtVerifier, KeySource, Sessions};
use muster_server_kit::key_store::KeyStore;
use serde_json::Value;
use tempfile::NamedTempFile;

use self::identity::PeerIdentity;
use crate::RUNTIME;

/// The text is tried as a token, which no key has signed. If it is a header and claims in JSON, it is signed as well.
pub(crate) fn token(text: &str) {
    static ISSUER: LazyLock<(SigningKey, JwtVerifier, NamedTempFile)> = LazyLock::new(|| {
        let (key, file) = (SigningKey::new("one").unwrap(), NamedTempFile::new().unwrap());
        fs::write(&file, key.pem().unwrap()).unwrap();
        let mut policy = JwtPolicy::new(KeySource::File(file.path().into()));
        (policy.issuer, policy.audiences) = (Some("issuer".into()), vec!["shop".into()]);
        (key, JwtVerifier::new(policy, ClaimMapping::default(), Dialer::default()), file)
    });
    RUNTIME.block_on(async {
        let (key, verifier, _) = &*ISSUER;
        assert!(verifier.verify(text).await.is_err());
        let Ok([header, claims]) = serde_json::from_str::<[Value; 2]>(text) else { return };
        if verifier.verify(&key.sign_under(&header, &claims)).await.is_err() {
            return;
        }
        let has = |name: &str, wanted: &str| {
            let listed = claims[name].as_array().is_some_and(|it| it.contains(&wanted.into()));
            claims[name] == wanted || listed
        };
        assert!(header["alg"] == "RS256" && has("iss", "issuer") && has("aud", "shop"));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let skew = 2.0 * JwtPolicy::DEFAULT_CLOCK_SKEW.as_secs_f64();
        assert!(claims["exp"].as_f64().is_none_or(|it| it > now - skew), "it has expired");
        assert!(claims["nbf"].as_f64().is_none_or(|it| it < now + skew), "it is not valid yet");
    });
}

/// Each line is a `Cookie` header.
pub(crate) fn cookies(bytes: &[u8]) {
    static SESSIONS: LazyLock<Sessions> = LazyLock::new(|| {
        Sessions::new(Vec::new(), Default::default(), Duration::ZERO, &Dialer::default())
    });
    let lines =
        bytes.split(|byte| *byte == b'\n').filter_map(|it| HeaderValue::from_bytes(it).ok());
    let sent = HeaderMap::from_iter(lines.map(|line| (COOKIE, line)));
    let cookies = |headers: &HeaderMap| {
        let all =
            headers.get_all(COOKIE).iter().flat_map(|it| it.as_bytes().split(|it| *it == b';'));
        Vec::from_iter(all.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()).map(Vec::from))
    };
    let mut others = cookies(&sent);
    others.retain(|it| !it.starts_with(b"own-") && !it.starts_with(b"__Host-own-"));
    for is_secure in [false, true] {
        let mut passed_on = sent.clone();
        let mut jar = CookieJar::take(&mut passed_on, "own-", is_secure);
        assert_eq!(cookies(&passed_on), others);
        assert!(RUNTIME.block_on(SESSIONS.resume(&mut jar)).unwrap().is_none());
    }
}

pub(crate) fn certificate(der: &[u8]) {
    let peer = PeerIdentity::of(&der.into());
    let Some(id) = peer.spiffe_id() else {
        return assert!(!peer.is("spiffe://shop.test/ns/*"));
    };
    let own = id.strip_prefix("spiffe://shop.test/ns/").filter(|it| !it.contains('/'));
    assert_eq!(peer.is("spiffe://shop.test/ns/*"), own.is_some(), "{id}");
    assert_eq!(peer.is("spiffe://shop.test/ns/orders"), own == Some("orders"), "{id}");
    assert!(!PeerIdentity::is_valid_name(id) || peer.is(id), "{id}");
}

pub(crate) fn key_store(bytes: &[u8]) {
    for password in [None, Some("store-password")] {
        let Ok(store) = KeyStore::parse(bytes, password) else { continue };
        for key in store.into_keys() {
            // Only a key that is not encrypted opens with any password.
            if let Ok(plain) = key.decrypt("wrong") {
                assert_eq!(key.decrypt("store-password"), Ok(plain));
            }
            _ = key.decrypt("key-password");
        }
    }
}
