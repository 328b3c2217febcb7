//! The steps of signing in through an OpenID Connect provider, and of taking such a sign-in up again.

use std::sync::Arc;

use axum::{
    extract::{RawQuery, Request, State},
    middleware::Next,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, header::SET_COOKIE};
use muster_net::cause::WithCauses;
use muster_oauth::CookieJar;
use muster_server_kit::Caller;

use super::{Form, own_page};
use crate::{App, provider::REGISTRATION, view::Href};

pub(super) const START: &str = "/oidc-start";
pub(super) const CALLBACK: &str = "/oidc-callback";
pub(super) const DONE: &str = "/oidc-done";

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
    if let Ok((login, token, person)) = provider.admitted(&app.users, &mut jar).await {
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
    let response = match provider.admitted(&app.users, &mut jar).await {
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
