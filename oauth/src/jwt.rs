//! Verifying JSON Web Tokens. A signature costs more than a whole request, so verdicts are cached.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, Validation, errors::ErrorKind, get_current_timestamp,
};
use muster_net::Dialer;
use quick_cache::{Weighter, sync::Cache};
use serde_json::Value;

use crate::{
    error::Error,
    keys::{Key, KeySet, KeySource},
    principal::{ClaimMapping, Claims, Principal},
};

const MAX_VERDICT_BYTES: u64 = 64 << 20;
const MALFORMED: Error = Error::Invalid("the token is not a signed JWT");

/// Which tokens are valid.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JwtPolicy {
    /// Where the keys come from.
    pub keys: KeySource,
    /// What `iss` must be, if anything.
    pub issuer: Option<String>,
    /// `aud` must have one of these, if there are any.
    pub audiences: Vec<String>,
    /// With none, any that fits a key. One with a shared secret, such as `HS256`, never does.
    pub algorithms: Vec<Algorithm>,
    /// How far `exp` and `nbf` may be from this machine's clock.
    pub clock_skew: Duration,
}

impl JwtPolicy {
    /// Spring Security's allowance for clocks.
    pub const DEFAULT_CLOCK_SKEW: Duration = Duration::from_secs(60);

    /// Any token that one of these keys has signed.
    pub fn new(keys: KeySource) -> Self {
        let (audiences, algorithms) = Default::default();
        Self { keys, issuer: None, audiences, algorithms, clock_skew: Self::DEFAULT_CLOCK_SKEW }
    }

    /// Any token of this issuer.
    pub fn of_issuer(issuer: &str) -> Self {
        Self { issuer: Some(issuer.to_owned()), ..Self::new(KeySource::Issuer(issuer.to_owned())) }
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.leeway = self.clock_skew.as_secs();
        validation.validate_nbf = true;
        validation.validate_aud = !self.audiences.is_empty();
        validation.set_audience(&self.audiences);
        validation.iss = self.issuer.clone().map(|issuer| [issuer].into());
        // A claim that is not required passes by being absent. As in Spring, `exp` may be.
        let required = [("aud", validation.validate_aud), ("iss", self.issuer.is_some())];
        validation.required_spec_claims = required
            .iter()
            .filter(|(_, is_on)| *is_on)
            .map(|(name, _)| (*name).to_owned())
            .collect();
        validation
    }
}

/// A policy with its keys.
#[derive(Debug)]
pub(crate) struct Decoder {
    policy: JwtPolicy,
    keys: KeySet,
}

impl Decoder {
    pub(crate) fn new(policy: JwtPolicy, dialer: Dialer) -> Self {
        Self { keys: KeySet::follow(policy.keys.clone(), dialer), policy }
    }

    /// A valid token's claims, and the key that signed it.
    pub(crate) fn decode<'a>(
        &'a self,
        token: &'a str,
    ) -> BoxFuture<'a, Result<(Claims, Weak<Key>), Error>> {
        Box::pin(async move {
            let header = jsonwebtoken::decode_header(token).map_err(|_| MALFORMED)?;
            let allowed = &self.policy.algorithms;
            let is_allowed = allowed.is_empty() || allowed.contains(&header.alg);
            // With a shared secret, whoever can read the keys could sign.
            if !is_allowed || header.alg.family() == AlgorithmFamily::Hmac {
                return Err(Error::Invalid("the token's algorithm is not allowed"));
            }
            // The same keys sign other things, such as notices of a logout.
            let kind = header.typ.as_deref().unwrap_or("jwt").to_ascii_lowercase();
            if !matches!(kind.trim_start_matches("application/"), "jwt" | "at+jwt") {
                return Err(Error::Invalid("the token is of another type"));
            }
            let validation = self.policy.validation(header.alg);
            for key in self.keys.candidates(&header).await? {
                let reason = match jsonwebtoken::decode(token, &key.decoding, &validation) {
                    Ok(token) => return Ok((token.claims, Arc::downgrade(&key))),
                    Err(error) => match error.kind() {
                        ErrorKind::InvalidSignature => continue,
                        ErrorKind::ExpiredSignature => "the token has expired",
                        ErrorKind::ImmatureSignature => "the token is not valid yet",
                        ErrorKind::InvalidIssuer => "the token is from another issuer",
                        ErrorKind::InvalidAudience => "the token is for another audience",
                        ErrorKind::MissingRequiredClaim(_) => {
                            "the token lacks its issuer or audience"
                        }
                        _ => return Err(MALFORMED),
                    },
                };
                return Err(Error::Invalid(reason));
            }
            Err(Error::Invalid("no known key has signed the token"))
        })
    }
}

/// Turns bearer tokens that are JWTs into principals.
#[derive(Debug)]
pub struct JwtVerifier {
    decoder: Decoder,
    mapping: ClaimMapping,
    /// By a hash with a secret key, so that the time of a look-up says nothing about any token. Only valid tokens are
    /// here, so a stranger cannot fill it.
    verdicts: Cache<u64, Arc<Verdict>, BySize>,
    hasher: RandomState,
}

struct Verdict {
    token: Box<[u8]>,
    principal: Principal,
    /// The last second in which the token is valid.
    valid_until: u64,
    key: Weak<Key>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Arc<Verdict>> for BySize {
    /// Parsed claims take several times the room of their text.
    fn weight(&self, _: &u64, verdict: &Arc<Verdict>) -> u64 {
        5 * verdict.token.len() as u64
    }
}

impl JwtVerifier {
    /// Starts to follow the policy's keys, so it must be called in a Tokio runtime.
    pub fn new(policy: JwtPolicy, mapping: ClaimMapping, dialer: Dialer) -> Self {
        Self {
            decoder: Decoder::new(policy, dialer),
            mapping,
            verdicts: Cache::with_weighter(1024, MAX_VERDICT_BYTES, BySize),
            hasher: RandomState::new(),
        }
    }

    /// The principal of a token that was verified before, if it has not expired and its key has not been removed.
    pub fn known(&self, token: &[u8]) -> Option<Principal> {
        let verdict = self.verdicts.get(&self.hasher.hash_one(token))?;
        let holds = *verdict.token == *token
            && verdict.key.strong_count() > 0
            && get_current_timestamp() <= verdict.valid_until;
        holds.then(|| verdict.principal.clone())
    }

    /// Checks a token in full, after which it is [`known`](Self::known).
    pub async fn verify(&self, token: &str) -> Result<Principal, Error> {
        let (claims, key) = self.decoder.decode(token).await?;
        let expiry = claims.get("exp").and_then(Value::as_f64).map_or(u64::MAX, |it| it as u64);
        let valid_until = expiry.saturating_add(self.decoder.policy.clock_skew.as_secs());
        let principal = self.mapping.bearer(claims)?;
        let token = token.as_bytes();
        let verdict =
            Verdict { token: token.into(), principal: principal.clone(), valid_until, key };
        self.verdicts.insert(self.hasher.hash_one(token), Arc::new(verdict));
        Ok(principal)
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::{
        rand::SystemRandom,
        signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
    };
    use axum::{Json, Router};
    use jsonwebtoken::{EncodingKey, Header, jwk::Jwk};
    use muster_harness::mirror::Backend;
    use muster_net::ClientTls;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn an_elliptic_key_verifies_unless_it_is_for_encryption() {
        let pair =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        let key = EncodingKey::from_ec_der(pair.unwrap().as_ref());
        let token =
            jsonwebtoken::encode(&Header::new(Algorithm::ES256), &json!({ "sub": "ann" }), &key)
                .unwrap();
        for (purpose, expected) in [("sig", Some("ann")), ("enc", None)] {
            let mut jwk = json!(Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap());
            jwk["use"] = purpose.into();
            let keys = Router::new().fallback(async move || Json(json!({ "keys": [jwk] })));
            let issuer = Backend::serving(keys).await.unwrap();
            let policy = JwtPolicy::new(KeySource::KeySet(issuer.url().parse().unwrap()));
            let verifier = JwtVerifier::new(
                policy,
                ClaimMapping::default(),
                Dialer::new(ClientTls::default()),
            );
            assert_eq!(verifier.verify(&token).await.ok().as_ref().map(Principal::name), expected);
            assert_eq!(verifier.known(token.as_bytes()).as_ref().map(Principal::name), expected);
        }
    }
}
