//! Opaque tokens, which only their issuer can judge (RFC 7662).

use muster_net::Dialer;

use crate::{
    discovery::{Endpoints, Provider},
    error::Error,
    principal::{ClaimMapping, Claims, Principal},
    transport::{ClientCredentials, Endpoint},
};

/// Where tokens are introspected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntrospectionEndpoint {
    /// At this URL.
    At(Endpoint),
    /// At the one that this issuer's metadata names.
    OfIssuer(String),
}

/// Turns opaque bearer tokens into principals. It caches nothing, so a revoked token is refused at once.
#[derive(Debug)]
pub struct Introspector {
    provider: Provider,
    client: ClientCredentials,
    mapping: ClaimMapping,
}

impl Introspector {
    /// Contacts nothing yet.
    pub fn new(
        endpoint: IntrospectionEndpoint,
        client: ClientCredentials,
        mapping: ClaimMapping,
        dialer: Dialer,
    ) -> Self {
        let (issuer, introspection) = match endpoint {
            IntrospectionEndpoint::At(endpoint) => (None, Some(endpoint)),
            IntrospectionEndpoint::OfIssuer(issuer) => (Some(issuer), None),
        };
        let stated = Endpoints { introspection, ..Endpoints::default() };
        Self { provider: Provider::new(issuer, stated, dialer), client, mapping }
    }

    /// Asks the issuer. [`Error::Refused`] means that it does not accept the client's credentials.
    pub async fn verify(&self, token: &str) -> Result<Principal, Error> {
        let endpoint = self.provider.endpoint("introspection", |it| &it.introspection).await?;
        let body = self.provider.transport.post_token(endpoint, &self.client, token).await?;
        let claims: Claims =
            serde_json::from_slice(&body).map_err(|error| Error::unavailable(endpoint, error))?;
        match claims.get("active") {
            Some(active) if active == true || active == "true" => self.mapping.bearer(claims),
            _ => Err(Error::Invalid("the token is not active")),
        }
    }
}
