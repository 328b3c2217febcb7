//! The two pages that Spring Security generates: the choice of a provider, and the question before a logout.

use axum::response::{Html, IntoResponse, Response};
use http::header::CONTENT_SECURITY_POLICY;
use maud::{DOCTYPE, Markup, html};

/// Each provider has its name and the path that starts its login.
pub(super) fn login<'a>(
    query: &str,
    providers: impl Iterator<Item = (&'a str, String)>,
) -> Response {
    let content = html! {
        @match query {
            "error" => p role="alert" { "The login failed." },
            "logout" => p role="status" { "You have been logged out." },
            _ => {},
        }
        ul { @for (name, path) in providers { li { a href=(path) { (name) } } } }
    };
    page("Log in", content)
}

pub(super) fn logout() -> Response {
    page("Log out", html! { form method="post" { button { "Log out" } } })
}

fn page(title: &str, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta name="viewport" content="width=device-width";
                title { (title) }
                style { "body { font-family: system-ui, sans-serif; max-width: 24em; margin: 4em auto }" }
            }
            body { h1 { (title) } (content) }
        }
    };
    let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
    ([(CONTENT_SECURITY_POLICY, policy)], Html(page.into_string())).into_response()
}
