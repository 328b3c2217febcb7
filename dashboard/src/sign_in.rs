//! Signing in and out. The other servers own the users, so the dashboard asks them.

use std::sync::Arc;

use axum::{
    Form,
    extract::{RawQuery, State},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use futures_util::future::join_all;
use http::{HeaderMap, header::SET_COOKIE};
use maud::html;
use muster_net::{Credentials, Link, Secret};
use muster_proto::{
    config::{GetStatusRequest, config_insight_client::ConfigInsightClient},
    registry::{ListServicesRequest, registry_client::RegistryClient},
    turbine::{ViewRequest, turbine_client::TurbineClient},
};
use muster_server_kit::Caller;
use serde::Deserialize;
use tonic::{Code, Status};
use uuid::Uuid;

use crate::{
    App, Route,
    pages::{self, document, logo},
    upstream::{Links, Upstream, UpstreamError, reply},
    view::Href,
};

/// Why a sign-in failed. When servers disagree, the later variant is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    NoUsers,
    Unchecked,
    Wrong,
    TooMany,
}

/// Each [`Failure`]'s name in a URL, and its explanation.
const FAILURES: [(&str, &str); 4] = [
    ("no-users", "The servers let everyone in, so there is no need to sign in."),
    ("unchecked", "A server that may know you is down. Try again in a moment."),
    ("wrong", "The user name, password or token is wrong."),
    (
        "too-many",
        "Too many wrong passwords for this user came from your address. Try again in a moment.",
    ),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attempt {
    user: String,
    password: Secret,
    next: String,
}

pub(crate) fn routes() -> [Route; 2] {
    [("/sign-in", get(show).post(sign_in)), ("/sign-out", post(sign_out))]
}

async fn show(RawQuery(query): RawQuery) -> Html<String> {
    let here = Href::parse("sign-in", query.as_deref());
    let failure = FAILURES.iter().find(|(name, _)| *name == here.get("failure"));
    form(here.get("next"), failure.map(|(_, text)| *text))
}

/// The form, which leads to the page `next`.
pub(crate) fn form(next: &str, failure: Option<&str>) -> Html<String> {
    let body = html! {
        main.door {
            form.card method="post" action="sign-in" {
                h1.brand { (logo()) "Muster" }
                p.muted { "Sign in as a user of your Muster servers. You can see and do what that user's grants allow." }
                @if let Some(failure) = failure { p.failure role="alert" { (failure) } }
                input type="hidden" name="next" value=(next);
                label {
                    span { "User " small.muted { "(leave empty for a token)" } }
                    input name="user" autocomplete="username" autocapitalize="none" autofocus;
                }
                label {
                    "Password or token"
                    input name="password" type="password" autocomplete="current-password" required;
                }
                button.primary { "Sign in" }
            }
        }
    };
    Html(document("Sign in", &body).into_string())
}

async fn sign_in(
    State(app): State<Arc<App>>,
    caller: Caller,
    headers: HeaderMap,
    Form(form): Form<Attempt>,
) -> Response {
    let (user, next) = (form.user.trim(), own_page(&form.next).to_string());
    let credentials = match user {
        "" => Credentials::bearer(form.password.expose()).ok(),
        _ => Some(Credentials::basic(user, form.password.expose())),
    };
    let links = Links::new(app.upstreams.clone(), credentials);
    let address = caller.address().ip();
    // A token has no name to count guesses against.
    let may_try = user.is_empty() || app.guesses.begin(user, address).is_ok();
    match if may_try { check(&app, &links).await } else { Err(Failure::TooMany) } {
        Ok(()) => {
            app.guesses.proven(user, address);
            let name = if user.is_empty() { "token" } else { user };
            tracing::info!(user = name, %address, "signed in");
            ([(SET_COOKIE, app.sessions.start(name, links, &headers))], Redirect::to(&next))
                .into_response()
        }
        Err(failure) => {
            let failure = FAILURES[failure as usize].0;
            tracing::warn!(%address, failure, "a sign-in failed");
            let again = Href::new("sign-in").with("failure", failure).with("next", next);
            Redirect::to(&again.to_string()).into_response()
        }
    }
}

async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> impl IntoResponse {
    ([(SET_COOKIE, app.sessions.end(&headers))], Redirect::to(pages::HOME.name()))
}

/// `next` if it is one of our pages, so that no link can send a visitor elsewhere by way of the form.
fn own_page(next: &str) -> Href {
    let (name, query) = next.split_once('?').unwrap_or((next, ""));
    match pages::ALL.iter().find(|page| page.name() == name) {
        Some(page) => Href::parse(page.name(), Some(query)),
        None => Href::new(pages::HOME.name()),
    }
}

/// Passes if the dashboard or any server knows the user.
async fn check(app: &App, links: &Links) -> Result<(), Failure> {
    if app.users.include(links.credentials.as_ref().ok_or(Failure::Wrong)?).await {
        return Ok(());
    }
    // A new name each time, or the servers would take these tries for guesses at one name, and refuse them.
    let made_up = Uuid::new_v4().to_string();
    let made_up = Credentials::basic(&made_up, &made_up);
    let stranger = Links::new(app.upstreams.clone(), Some(made_up));
    let verdicts =
        join_all(Upstream::ALL.map(|upstream| check_with(upstream, links, &stranger))).await;
    let mut worst = if app.users.admit_anonymous() { Failure::NoUsers } else { Failure::Wrong };
    for verdict in verdicts {
        match verdict {
            Ok(()) => return Ok(()),
            Err(failure) => worst = worst.max(failure),
        }
    }
    Err(worst)
}

/// Checks the credentials with one server. If it also accepts made-up ones, its answer proves nothing.
async fn check_with(upstream: Upstream, visitor: &Links, stranger: &Links) -> Result<(), Failure> {
    let probe = move |link| admits(upstream, link);
    match stranger.call(upstream, probe).await {
        Ok(true) | Err(UpstreamError::Absent) => return Err(Failure::NoUsers),
        Ok(false) => {}
        Err(_) => return Err(Failure::Unchecked),
    }
    let admitted = visitor.call(upstream, probe).await.map_err(|_| Failure::Unchecked)?;
    admitted.then_some(()).ok_or(Failure::Wrong)
}

async fn admits(upstream: Upstream, link: Link) -> Result<bool, Status> {
    let answer = match upstream {
        Upstream::Registry => {
            reply(RegistryClient::new(link).list_services(ListServicesRequest {})).await.map(drop)
        }
        Upstream::Config => {
            reply(ConfigInsightClient::new(link).get_status(GetStatusRequest {})).await.map(drop)
        }
        Upstream::Turbine => {
            let little =
                ViewRequest { service: upstream.binary().into(), ..ViewRequest::default() };
            reply(TurbineClient::new(link).get_view(little)).await.map(drop)
        }
    };
    match answer {
        Err(status) if status.code() == Code::Unauthenticated => Ok(false),
        Err(status) if status.code() != Code::PermissionDenied => Err(status),
        _ => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leads_only_to_our_own_pages() {
        assert_eq!(own_page("breakers?sort=name").to_string(), "breakers?sort=name");
        assert_eq!(own_page("map?q=\r\n").to_string(), "map?q=%0D%0A");
        for foreign in ["//example.com", "https://example.com/fleet", "../fleet", "sign-out", ""] {
            assert_eq!(own_page(foreign).to_string(), "fleet");
        }
    }
}
