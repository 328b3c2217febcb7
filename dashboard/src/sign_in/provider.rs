//! Signing in through an OpenID Connect provider.
//!
//! The sign-in lives in the browser's sealed cookies, so any dashboard with the same `session_keys` takes it up. Its
//! access token goes to the servers with each call, and they check it and the grants of its groups.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    extract::{RawQuery, Request, State},
    middleware::Next,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, header::SET_COOKIE};
use muster_net::{Credentials, cause::WithCauses};
use muster_oauth::{
    ClaimMapping, ClientCredentials, CookieJar, Endpoints, Login, Registration, SessionKeys,
    Sessions,
};
use muster_server_kit::{Caller, HttpError, Server};

use super::{Form, own_page};
use crate::{App, Settings, view::Href};

const COOKIES: &str = "muster-dashboard-";
const REGISTRATION: &str = "oidc";
pub(super) const START: &str = "/oidc-start";
pub(super) const CALLBACK: &str = "/oidc-callback";
pub(super) const DONE: &str = "/oidc-done";

pub(crate) struct Provider {
    logins: Sessions,
    /// The provider's host, which is how people know it.
    pub(super) name: String,
    /// The URL at which browsers reach the dashboard, without a slash at its end.
    pub(super) site: String,
    is_secure: bool,
    lifetime: Duration,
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
        let url = url::Url::parse(issuer).context("oidc.issuer")?;
        // This leaves out a port that goes without saying, as the URI that the provider was given will.
        let site = url::Url::parse(&server.url().to_string()).context("advertise")?;
        Ok(Some(Self {
            logins: Sessions::new(vec![registration], keys, own.session_lifetime, &oidc.dialer()?),
            name: url.host_str().unwrap_or(issuer).to_owned(),
            site: site.as_str().trim_end_matches('/').to_owned(),
            is_secure: server.url().address().is_secure(),
            lifetime: own.session_lifetime,
        }))
    }

    fn jar(&self, headers: &mut HeaderMap) -> CookieJar {
        CookieJar::take(headers, COOKIES, self.is_secure)
    }

    /// The sign-in in the cookies, with its token and its person, if the dashboard's own `oidc` section admits them.
    async fn admitted(
        &self,
        app: &App,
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
        let person = app.users.find(&token).await?;
        Ok((login, token, person))
    }

    /// Ends the request's sign-in, and returns the cookies that make the browser forget it.
    pub(super) async fn end(&self, app: &App, headers: &mut HeaderMap) -> CookieJar {
        let mut jar = self.jar(headers);
        if let Some(id) = self.logins.id(&jar) {
            app.sessions.end_login(&id);
        }
        self.logins.end(&mut jar, None).await;
        jar
    }
}

pub(super) fn with_cookies(jar: CookieJar, response: impl IntoResponse) -> Response {
    let cookies = jar.into_changes().into_iter().map(|line| (SET_COOKIE, line));
    (AppendHeaders(cookies), response).into_response()
}

/// Gives a request that has a provider's sign-in the session that handlers look for, and renews the sign-in when due.
pub(crate) async fn resume(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(provider) = &app.provider else { return next.run(request).await };
    let mut jar = provider.jar(request.headers_mut());
    if let Ok((login, token, person)) = provider.admitted(&app, &mut jar).await {
        let left = provider.lifetime - login.age;
        app.sessions.resume_login(&login.id, person.name(), token, left, request.headers_mut());
    }
    with_cookies(jar, next.run(request).await)
}

/// Sends the browser to the provider.
pub(super) async fn start(
    State(app): State<Arc<App>>,
    RawQuery(query): RawQuery,
    mut headers: HeaderMap,
) -> Response {
    let Some(provider) = &app.provider else { return StatusCode::NOT_FOUND.into_response() };
    let (next, mut jar) = (next_page(query.as_deref()), provider.jar(&mut headers));
    let (callback, return_to) = (format!("{}{CALLBACK}", provider.site), format!("/{next}"));
    match provider.logins.begin(REGISTRATION, &callback, Some(&return_to), &mut jar).await {
        Ok(url) => with_cookies(jar, Redirect::to(&url)),
        Err(error) => failed(&app, &next, &WithCauses(&error).to_string()),
    }
}

/// Where the provider sends the browser back to.
pub(super) async fn callback(
    State(app): State<Arc<App>>,
    caller: Caller,
    RawQuery(query): RawQuery,
    mut headers: HeaderMap,
) -> Response {
    let Some(provider) = &app.provider else { return StatusCode::NOT_FOUND.into_response() };
    let (mut jar, query) = (provider.jar(&mut headers), query.unwrap_or_default());
    let finished = provider.logins.finish(CALLBACK, &query, caller.address().ip(), &mut jar).await;
    let response = match finished {
        Ok(return_to) => {
            let next = return_to.as_deref().unwrap_or_default().trim_start_matches('/');
            Redirect::to(&Href::new(&DONE[1..]).with("next", next).to_string()).into_response()
        }
        Err(error) => failed(&app, "", &WithCauses(&error).to_string()),
    };
    with_cookies(jar, response)
}

/// The first request with the new cookies. If they would not get the person in, it says why.
pub(super) async fn done(
    State(app): State<Arc<App>>,
    caller: Caller,
    RawQuery(query): RawQuery,
    mut headers: HeaderMap,
) -> Response {
    let Some(provider) = &app.provider else { return StatusCode::NOT_FOUND.into_response() };
    let (next, mut jar) = (next_page(query.as_deref()), provider.jar(&mut headers));
    let response = match provider.admitted(&app, &mut jar).await {
        Ok((.., person)) => {
            tracing::info!(user = person.name(), address = %caller.address().ip(), "signed in");
            ([(SET_COOKIE, app.sessions.end(&headers))], Redirect::to(&next)).into_response()
        }
        Err(error) if error.status() == StatusCode::FORBIDDEN => {
            failed(&app, &next, &format!("{error}, since none of their groups is in oidc.groups"))
        }
        Err(error) => failed(&app, &next, &error.to_string()),
    };
    with_cookies(jar, response)
}

fn next_page(query: Option<&str>) -> String {
    own_page(Href::parse("sign-in", query).get("next")).to_string()
}

fn failed(app: &App, next: &str, cause: &str) -> Response {
    tracing::warn!(cause, "a sign-in through the provider failed");
    let failure = format!("You are not signed in: {cause}.");
    Form { next, failure: Some(&failure), ..Form::default() }.render(app).into_response()
}
