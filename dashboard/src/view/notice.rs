//! Notices for errors and empty lists. Each kind has its own colour and icon, and says what to do next.

use std::time::SystemTime;

use maud::{Markup, Render, html};

use super::{Href, format::clock};
use crate::upstream::{Upstream, UpstreamError};

/// What a colour means, on notices and badges alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Plain,
    Info,
    Warn,
    Bad,
    Refused,
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(["good", "plain", "info", "warn", "bad", "refused"][*self as usize]);
    }
}

impl Tone {
    /// The path of its icon, on a grid of 20.
    fn sign(self) -> &'static str {
        match self {
            Self::Good => "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM6.8 10.3 9 12.5l4.2-4.7",
            Self::Warn => "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM10 6v4l2.5 2",
            Self::Bad => "M10 2.5 2 16.5h16zM10 8v4M10 14.2v.1",
            Self::Refused => "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
            _ => "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM10 9.5v4M10 6.5v.1",
        }
    }
}

pub(crate) fn notice(tone: Tone, title: &str, body: &Markup) -> Markup {
    html! {
        div.notice.(tone) role="status" {
            svg.icon viewBox="0 0 20 20" aria-hidden="true" { path d=(tone.sign()) {} }
            div { strong { (title) } (body) }
        }
    }
}

/// A placeholder for a list that is empty although nothing is wrong.
pub(crate) fn empty(title: &str, advice: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

pub(super) fn silence(upstream: Upstream, since: SystemTime) -> Markup {
    let body = html! { p { "This page shows what it last said, at " (clock(Some(since))) "." } };
    notice(Tone::Warn, &format!("Stale: the {} does not answer", upstream.noun()), &body)
}

/// `last_known` is the time of the answer that the page still shows, if it has one.
pub(super) fn error(
    upstream: Upstream,
    error: &UpstreamError,
    last_known: Option<SystemTime>,
    here: &Href,
) -> Markup {
    let (noun, binary) = (upstream.noun(), upstream.binary());
    let (tone, title, cause, advice) = match error {
        UpstreamError::Absent => (
            Tone::Info,
            format!("No {noun}"),
            None,
            html! {
                "Start " code { (binary) }
                @if upstream == Upstream::Registry { ", and" } @else { " with " code { "--registry" } ", or" }
                " give the dashboard its URL with " code { (upstream.flag()) } "."
            },
        ),
        UpstreamError::Down(cause) => (
            Tone::Bad,
            format!("The {noun} is down"),
            Some(cause),
            html! {
                "Check that " code { (binary) } " is running. This page recovers by itself"
                @if last_known.is_some() { ", and until then shows the state at " (clock(last_known)) } "."
            },
        ),
        UpstreamError::Refused(cause) => (
            Tone::Refused,
            format!("Refused by the {noun}"),
            Some(cause),
            html! {
                a href=(Href::new("sign-in").with("next", here)) { "Sign in" }
                " as a user with that grant, or have it added to the server's " code { "users" } "."
            },
        ),
        UpstreamError::Failed(cause) => (
            Tone::Bad,
            format!("The {noun} cannot answer"),
            Some(cause),
            html! {
                "This page keeps asking, and shows the answer once the cause is mended."
            },
        ),
    };
    notice(
        tone,
        &title,
        &html! { @if let Some(cause) = cause { p.cause { (cause.message()) } } p { (advice) } },
    )
}
