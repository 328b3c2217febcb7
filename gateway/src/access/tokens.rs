//! Bearer tokens, and the answers that RFC 6750 gives to those that are not accepted.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, header::WWW_AUTHENTICATE};
use muster_net::Dialer;
use muster_oauth::{
    ClaimMapping, ClientCredentials, Error, IntrospectionEndpoint, Introspector, JwtPolicy,
    JwtVerifier, Principal,
};

use super::challenge;
use crate::{
    exchange::Exchange,
    refusal::Refusal,
    resources::{Cached, Resources},
};

/// A reload that leaves the settings as they are keeps the keys, verdicts and connections.
pub(crate) enum Tokens {
    Jwt(Cached<(JwtPolicy, ClaimMapping), JwtVerifier>),
    Opaque(Cached<(IntrospectionEndpoint, ClientCredentials, ClaimMapping), Introspector>),
}

enum Verifier<'a> {
    Jwt(&'a JwtVerifier),
    Opaque(&'a Introspector),
}

impl Tokens {
    pub(super) const INVALID_REQUEST: (HeaderName, HeaderValue) =
        (WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer error="invalid_request""#));
    pub(super) const INSUFFICIENT_SCOPE: (HeaderName, HeaderValue) =
        (WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer error="insufficient_scope""#));

    pub(super) fn prepare(&self, resources: &Resources) {
        self.verifier(resources);
    }

    fn verifier(&self, resources: &Resources) -> Verifier<'_> {
        let dialer = || Dialer::new(resources.tls.clone());
        match self {
            Self::Jwt(cached) => Verifier::Jwt(cached.get(resources, |(policy, mapping)| {
                JwtVerifier::new(policy.clone(), mapping.clone(), dialer())
            })),
            Self::Opaque(cached) => Verifier::Opaque(cached.get(resources, |key| {
                let (endpoint, client, mapping) = key.clone();
                Introspector::new(endpoint, client, mapping, dialer())
            })),
        }
    }

    /// What may have to wait is boxed, since it would make every request's future larger.
    pub(super) async fn verify(
        &self,
        token: &[u8],
        from: IpAddr,
        resources: &Resources,
    ) -> Result<Principal, Error> {
        match self.verifier(resources) {
            Verifier::Jwt(verifier) => match verifier.known(token) {
                Some(principal) => Ok(principal),
                None => Box::pin(verifier.verify(well_formed(token)?)).await,
            },
            Verifier::Opaque(introspector) => {
                Box::pin(introspector.verify(well_formed(token)?, from)).await
            }
        }
    }

    /// A token that could not be judged gets 503, since on a 401 its client would throw it away.
    pub(super) fn refuse(exchange: &mut Exchange, error: Error) -> Refusal {
        let Error::Invalid(reason) = error else { return Refusal::Unavailable(error.into()) };
        let text = format!(r#"Bearer error="invalid_token", error_description="{reason}""#);
        challenge(exchange, text.try_into().expect("the reasons are plain text"))
    }
}

fn well_formed(token: &[u8]) -> Result<&str, Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    let text = str::from_utf8(token).ok().filter(|it| !it.is_empty() && it.chars().all(is_allowed));
    text.ok_or(Error::Invalid("the token is malformed"))
}
