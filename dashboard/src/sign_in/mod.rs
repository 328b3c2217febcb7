//! Signing in and out: the form, and the two ways in that it offers.

mod password;
mod provider;

use std::sync::Arc;

use axum::{
    extract::{RawQuery, State},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use http::{HeaderMap, StatusCode, header::SET_COOKIE};
use maud::html;

pub(crate) use self::{password::keep_checking, provider::resume};
use crate::{
    App, Route,
    pages::{self, document, logo},
    view::Href,
};

/// These read the provider's cookies themselves, so they come before [`resume`].
pub(crate) fn routes() -> [Route; 5] {
    [
        ("/sign-in", get(show).post(password::sign_in)),
        ("/sign-out", post(sign_out)),
        (provider::START, get(provider::start)),
        (provider::CALLBACK, get(provider::callback)),
        (provider::DONE, get(provider::done)),
    ]
}

/// What an open page calls, so that [`resume`] can renew its sign-in.
pub(crate) fn renewal() -> Route {
    ("/session", get(async || StatusCode::NO_CONTENT))
}

/// The form, which leads to the page `next`.
pub(crate) fn form(app: &App, next: &str) -> Html<String> {
    Form { next, ..Form::default() }.render(app)
}

#[derive(Default)]
struct Form<'a> {
    next: &'a str,
    /// The name that was typed in the attempt that failed.
    user: &'a str,
    failure: Option<&'a str>,
}

impl Form<'_> {
    fn render(&self, app: &App) -> Html<String> {
        let Self { next, user, failure } = *self;
        let has_provider = app.provider.is_some();
        let body = html! {
            main.door {
                form.card method="post" action="sign-in" {
                    h1.brand { (logo()) "Muster" }
                    @if let Some(failure) = failure { p.failure role="alert" { (failure) } }
                    @if let Some(provider) = &app.provider {
                        // At the advertised address, which is where the provider will send the browser back to.
                        @let start = Href::new(provider::START).with("next", next);
                        a.button.primary href={ (provider.site) (start) } { "Sign in with " (provider.name) }
                        p.muted { "Or sign in as a user of your Muster servers." }
                    } @else {
                        p.muted { "Sign in as a user of your Muster servers. You can see and do what that user's grants allow." }
                    }
                    input type="hidden" name="next" value=(next);
                    label {
                        span { "User " small.muted { "(leave empty for a token)" } }
                        input name="user" value=(user) autocomplete="username" autocapitalize="none" autofocus[user.is_empty() && !has_provider];
                    }
                    label {
                        "Password or token"
                        input name="password" type="password" autocomplete="current-password" required autofocus[!user.is_empty()];
                    }
                    button.primary[!has_provider] { "Sign in" }
                }
            }
        };
        Html(document("Sign in", &body).into_string())
    }
}

async fn show(State(app): State<Arc<App>>, RawQuery(query): RawQuery) -> Html<String> {
    form(&app, Href::parse("sign-in", query.as_deref()).get("next"))
}

async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let cookie = app.sessions.end(&headers);
    leave_provider(&app, headers, cookie, pages::HOME.name()).await
}

/// Sets `cookie` and goes on to `next`. A browser has one session, so any that it has through the provider ends.
async fn leave_provider(app: &App, mut headers: HeaderMap, cookie: String, next: &str) -> Response {
    let response = ([(SET_COOKIE, cookie)], Redirect::to(next)).into_response();
    match &app.provider {
        Some(provider) => {
            provider::with_cookies(provider.end(&app.sessions, &mut headers).await, response)
        }
        None => response,
    }
}

/// `next` if it is one of our pages, so that no link can send a visitor elsewhere by way of the form.
fn own_page(next: &str) -> Href {
    let (name, query) = next.split_once('?').unwrap_or((next, ""));
    match pages::ALL.iter().find(|page| page.name() == name) {
        Some(page) => Href::parse(page.name(), Some(query)),
        None => Href::new(pages::HOME.name()),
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
            assert_eq!(own_page(foreign).to_string(), "problems");
        }
    }
}
