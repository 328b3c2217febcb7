//! Finding a provider's endpoints from its issuer, by OpenID Connect Discovery or RFC 8414.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    error::Error,
    transport::{Endpoint, Transport},
};

/// After a failure, callers are refused for this long without another try.
const PAUSE: Duration = Duration::from_secs(1);

/// A provider's endpoints, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Endpoints {
    /// Where a browser logs in.
    #[serde(rename = "authorization_endpoint")]
    pub authorization: Option<Endpoint>,
    /// Where a code or a refresh token is exchanged for tokens.
    #[serde(rename = "token_endpoint")]
    pub token: Option<Endpoint>,
    /// The claims of an access token's user.
    #[serde(rename = "userinfo_endpoint")]
    pub user_info: Option<Endpoint>,
    /// The keys that tokens are signed with.
    #[serde(rename = "jwks_uri")]
    pub keys: Option<Endpoint>,
    /// Says whether a token is active.
    #[serde(rename = "introspection_endpoint")]
    pub introspection: Option<Endpoint>,
    /// Ends a token.
    #[serde(rename = "revocation_endpoint")]
    pub revocation: Option<Endpoint>,
    /// Where a browser logs out.
    #[serde(rename = "end_session_endpoint")]
    pub end_session: Option<Endpoint>,
}

impl Endpoints {
    /// These, with `others` for those that are missing.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self {
            authorization: self.authorization.or(others.authorization),
            token: self.token.or(others.token),
            user_info: self.user_info.or(others.user_info),
            keys: self.keys.or(others.keys),
            introspection: self.introspection.or(others.introspection),
            revocation: self.revocation.or(others.revocation),
            end_session: self.end_session.or(others.end_session),
        }
    }
}

/// A provider, whose issuer is asked once for the endpoints that were not stated.
#[derive(Debug)]
pub(crate) struct Provider {
    pub(crate) transport: Transport,
    issuer: Option<String>,
    stated: Endpoints,
    known: std::sync::OnceLock<Endpoints>,
    /// Held while the issuer is asked.
    failed_at: Mutex<Option<Instant>>,
}

impl Provider {
    pub(crate) fn new(
        issuer: Option<String>,
        stated: Endpoints,
        dialer: muster_net::Dialer,
    ) -> Self {
        let (known, failed_at) = Default::default();
        Self { transport: Transport::new(dialer), issuer, stated, known, failed_at }
    }

    pub(crate) async fn endpoints(&self) -> Result<&Endpoints, Error> {
        let Some(issuer) = &self.issuer else { return Ok(&self.stated) };
        if let Some(known) = self.known.get() {
            return Ok(known);
        }
        let mut failed_at = self.failed_at.lock().await;
        if let Some(known) = self.known.get() {
            return Ok(known);
        }
        if failed_at.is_some_and(|failed| failed.elapsed() < PAUSE) {
            return Err(Error::unavailable(issuer, "it failed a moment ago"));
        }
        // In case the caller goes away first.
        *failed_at = Some(Instant::now());
        let found =
            self.discover(issuer).await.inspect_err(|_| *failed_at = Some(Instant::now()))?;
        Ok(self.known.get_or_init(|| self.stated.clone().or(found)))
    }

    /// An endpoint that the caller cannot do without. `name` is for the error.
    pub(crate) async fn endpoint(
        &self,
        name: &str,
        pick: fn(&Endpoints) -> &Option<Endpoint>,
    ) -> Result<&Endpoint, Error> {
        pick(self.endpoints().await?).as_ref().ok_or_else(|| {
            let provider = self.issuer.as_deref().unwrap_or("the provider");
            Error::unavailable(provider, format!("it has no {name} endpoint"))
        })
    }

    /// Tries the three places that Spring Security does.
    fn discover<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Endpoints, Error>> {
        Box::pin(async move {
            #[derive(Deserialize)]
            struct Metadata {
                issuer: String,
                #[serde(flatten)]
                endpoints: Endpoints,
            }
            let Endpoint(url) =
                issuer.parse().map_err(|error| Error::unavailable(issuer, error))?;
            let path = url.path().trim_end_matches('/');
            for place in [
                format!("{path}/.well-known/openid-configuration"),
                format!("/.well-known/openid-configuration{path}"),
                format!("/.well-known/oauth-authorization-server{path}"),
            ] {
                let mut url = url.clone();
                url.set_path(&place);
                match self.transport.get::<Metadata>(&Endpoint(url), None).await {
                    Ok(metadata) if metadata.issuer == issuer => return Ok(metadata.endpoints),
                    Ok(Metadata { issuer: other, .. }) => {
                        return Err(Error::unavailable(
                            issuer,
                            format!("it calls itself {other:?}"),
                        ));
                    }
                    Err(Error::Refused(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Err(Error::unavailable(issuer, "it has no metadata under .well-known"))
        })
    }
}
