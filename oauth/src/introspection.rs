//! Opaque tokens, which only their issuer can judge (RFC 7662).

use std::net::IpAddr;

use muster_net::{Dialer, client_of};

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

    /// Asks the issuer about a token from this address. [`Error::Refused`] means that it does not accept the client's
    /// credentials.
    pub async fn verify(&self, token: &str, from: IpAddr) -> Result<Principal, Error> {
        let _place = self.provider.transport.admit(client_of(from))?;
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

#[cfg(test)]
mod tests {
    use std::task::Poll;

    use futures_util::{FutureExt, poll};
    use muster_net::ClientTls;

    use super::*;

    #[tokio::test]
    async fn one_client_cannot_take_every_place_at_a_provider_that_hangs() {
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        // Behind an issuer the requests wait for one discovery, and so open no connections.
        let issuer =
            IntrospectionEndpoint::OfIssuer(format!("http://{}", silent.local_addr().unwrap()));
        let client = ClientCredentials { id: "shop".to_owned(), secret: None, in_form: false };
        let introspector = Introspector::new(
            issuer,
            client,
            ClaimMapping::default(),
            Dialer::new(ClientTls::default()),
        );
        let ask = |host: u8| introspector.verify("token", [127, 0, 0, host].into()).boxed();

        let mut flood: Vec<_> = (0..513).map(|_| ask(1)).collect();
        let mut last = Poll::Pending;
        for request in &mut flood {
            last = poll!(request);
        }
        assert!(matches!(last, Poll::Ready(Err(Error::Unavailable { .. }))));
        assert!(poll!(ask(2)).is_pending());
    }
}
