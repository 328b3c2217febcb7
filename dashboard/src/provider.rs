//! The dashboard as a client of an OpenID Connect provider.
//!
//! A sign-in lives in the browser's sealed cookies, so any dashboard with the same `session_keys` takes it up. Its
//! access token goes to the servers with each call, and they check it and the grants of its groups.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http::{HeaderMap, StatusCode};
use muster_net::{Credentials, cause::WithCauses};
use muster_oauth::{
    ClaimMapping, ClientCredentials, CookieJar, Endpoints, Login, Registration, SessionKeys,
    Sessions,
};
use muster_server_kit::{Caller, HttpError, Server, Users};

use crate::{Settings, session};

const COOKIES: &str = "muster-dashboard-";
pub(crate) const REGISTRATION: &str = "oidc";

pub(crate) struct Provider {
    pub(crate) logins: Sessions,
    /// The provider's host, which is how people know it.
    pub(crate) name: String,
    /// The URL at which browsers reach the dashboard, without a slash at its end.
    pub(crate) site: String,
    is_secure: bool,
    pub(crate) lifetime: Duration,
}

impl Provider {
    /// `None` unless the dashboard is a client of a provider.
    pub(crate) fn new(settings: &Settings, server: &Server) -> anyhow::Result<Option<Self>> {
        let (oidc, own) = (&settings.server.oidc, &settings.own);
        let (Some(issuer), Some(id)) = (&oidc.issuer, &oidc.client_id) else { return Ok(None) };
        let more_scopes = oidc.scopes.iter().filter(|scope| *scope != "openid").cloned();
        let secret = oidc.client_secret.clone();
        let registration = Registration {
            id: REGISTRATION.into(),
            client: ClientCredentials { id: id.clone(), secret, in_form: false },
            scopes: ["openid".to_owned()].into_iter().chain(more_scopes).collect(),
            parameters: Vec::new(),
            issuer: Some(issuer.clone()),
            endpoints: Endpoints::default(),
            mapping: ClaimMapping::default(),
            logs_out_at_provider: false,
        };
        let keys = Arc::new(SessionKeys::new(&own.session_keys).context("session_keys")?);
        let dialer = settings.server.oidc_dialer()?;
        let url = url::Url::parse(issuer).context("oidc.issuer")?;
        // This leaves out a port that goes without saying, as the URI that the provider was given will.
        let site = url::Url::parse(&server.url().to_string()).context("advertise")?;
        Ok(Some(Self {
            logins: Sessions::new(vec![registration], keys, own.session_lifetime, &dialer),
            name: url.host_str().unwrap_or(issuer).to_owned(),
            site: site.as_str().trim_end_matches('/').to_owned(),
            is_secure: server.url().address().is_secure(),
            lifetime: own.session_lifetime,
        }))
    }

    pub(crate) fn jar(&self, headers: &mut HeaderMap) -> CookieJar {
        CookieJar::take(headers, COOKIES, self.is_secure)
    }

    /// The sign-in in the cookies, with its token and its person, if the dashboard's own `oidc` section admits them.
    pub(crate) async fn admitted(
        &self,
        users: &Users,
        jar: &mut CookieJar,
    ) -> Result<(Login, Credentials, Caller), HttpError> {
        let unavailable = |error: muster_oauth::Error| {
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, WithCauses(&error))
        };
        let login = self.logins.resume(jar).await.map_err(unavailable)?;
        let login = login.filter(|login| login.age < self.lifetime);
        let login =
            login.ok_or_else(|| HttpError::bad_request("the browser has kept no sign-in"))?;
        let token =
            Credentials::bearer(login.access_token.expose()).map_err(HttpError::bad_request)?;
        let person = users.find(&token).await?;
        Ok((login, token, person))
    }

    /// Ends the request's sign-in, and returns the cookies that make the browser forget it.
    pub(crate) async fn end(
        &self,
        sessions: &session::Sessions,
        headers: &mut HeaderMap,
    ) -> CookieJar {
        let mut jar = self.jar(headers);
        if let Some(id) = self.logins.id(&jar) {
            sessions.end_login(&id);
        }
        self.logins.end(&mut jar, None).await;
        jar
    }
}
