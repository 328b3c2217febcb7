//! The first page: what is wrong, since when, and what changed just before. Other pages repeat the problems of their
//! subject.

use maud::{Markup, html};
use muster_proto::{
    journal::{Entry, Overview, Problem, Severity},
    turbine::ViewRequest,
};

use super::{breakers::source_warnings, calls::summaries, fleet, journal};
use crate::{
    feed::{fleet::WholeFleet, journal::Problems},
    upstream::Upstream,
    view::{
        Context, Href, Tone,
        format::{capitalized, clock, counted, moment, span, whole},
        notice,
        widgets::{badge, card, heading, paged},
    },
};

const PROBLEMS_PER_PAGE: usize = 20;
const ENDED_PER_PAGE: usize = 5;
/// How many problems a page about something else repeats.
const MAX_NOTICES: usize = 3;

/// The servers that raise problems, each with what stays unseen while it does not report.
const REPORTERS: [(Upstream, &str); 2] = [
    (Upstream::Turbine, "failing calls and open breakers"),
    (Upstream::Config, "broken commits and failed refreshes"),
];

pub(super) fn tone(problem: &Problem) -> Tone {
    if problem.severity() == Severity::Critical { Tone::Bad } else { Tone::Warn }
}

pub(super) fn page(cx: &Context<'_>) -> Markup {
    html! {
        (cx.show(Problems, |overview| {
            let (shown, pager) = paged(cx.here, "page", &overview.open, PROBLEMS_PER_PAGE);
            html! {
                @if !shown.is_empty() { (heading(&[], &counted(overview.open.len(), "problem"), &pager)) }
                @for it in shown { (problem(it)) }
                (verdict(cx, overview))
                div.split {
                    (cx.show(WholeFleet, |fleet| fleet::services(cx, fleet, |_| true)))
                    div.stack {
                        (journal::recent(cx, journal::changes_in(Vec::new())))
                        (ended(cx.here, &overview.ended))
                    }
                }
            }
        }))
    }
}

/// Says that there are no problems, but only as far as that is known, and what cannot be seen.
fn verdict(cx: &Context<'_>, overview: &Overview) -> Markup {
    let is_current = cx.try_read(Problems).is_some();
    let view = cx.try_read(ViewRequest { with_traffic: true, ..summaries() });
    let warnings = view.as_deref().map(source_warnings).unwrap_or_default();
    let silent = REPORTERS
        .iter()
        .filter(|(it, _)| !overview.reporters.iter().any(|name| name == it.binary()));
    let unseen = html! {
        @for (upstream, what) in silent {
            p { "No " (upstream.noun()) " reports to the registry, so " (what) " are not seen." }
        }
        @if view.is_some_and(|view| view.traffic.is_empty()) { p { "No service reports its calls yet." } }
    };
    let (tone, title) = match (is_current, unseen.0.is_empty() && warnings.0.is_empty()) {
        (false, _) => (Tone::Plain, "It is not known whether there are problems"),
        (true, false) => (Tone::Info, "No problems in what can be seen"),
        (true, true) => (Tone::Good, "No problems"),
    };
    html! {
        @if overview.open.is_empty() {
            section.verdict.(tone) role="status" data-key="verdict" {
                h1 { (title) }
                @if tone == Tone::Good { p { "Instances, calls and configuration are watched, in the services that you may discover." } }
                (unseen)
            }
        } @else if !unseen.0.is_empty() { (notice(Tone::Info, "There may be more", &unseen)) }
        (warnings)
    }
}

fn problem(problem: &Problem) -> Markup {
    let started = problem.started_at.unwrap_or_default().seconds;
    let lead = |entry: &Entry| match started - entry.time.unwrap_or_default().seconds {
        seconds @ 1.. => html! { (span(prost_types::Duration { seconds, nanos: 0 })) " before" },
        -2..=0 => html! { "Just before" },
        // It came before a relapse.
        _ => html! { "At " (clock(entry.time)) },
    };
    html! {
        article.card.problem.(tone(problem)) data-key=(problem.key) {
            header {
                (badge(tone(problem), capitalized(problem.severity().name())))
                h2 { (problem.cause) }
                p.about { (about(problem)) }
            }
            @if problem.changes.is_empty() { p.note { "No deploy, commit or edit came just before it." } }
            @else { (journal::list(&problem.changes, lead)) }
        }
    }
}

/// When a problem began, and the pages that say more.
fn about(problem: &Problem) -> Markup {
    let Problem { service, instance, attributes, .. } = problem;
    html! {
        span { "Since " (clock(problem.started_at)) ", " (moment(problem.started_at)) }
        @if problem.occurrences > 1 { span { "began " (whole(problem.occurrences)) " times" } }
        @if service.is_empty() { span { "Muster's own servers" } } @else {
            a href=(Href::service(service)) { (service) }
            @if !instance.is_empty() { a href=(Href::instance(service, instance)) { (instance) } }
            @if let Some(caller) = attributes.get("caller") { a href=(Href::link(caller, service)) { "calls from " (caller) } }
            @if attributes.contains_key("commit") { a href=(Href::application(service)) { "its configuration" } }
        }
    }
}

fn ended(here: &Href, problems: &[Problem]) -> Markup {
    let (shown, pager) = paged(here, "ended", problems, ENDED_PER_PAGE);
    let list = html! {
        ol.log {
            @for problem in shown {
                li data-key=(problem.key) {
                    div.grow { (problem.cause) " " span.about { span { (clock(problem.started_at)) " to " (clock(problem.ended_at)) } } }
                }
            }
        }
    };
    html! { @if !shown.is_empty() { (card("Ended in the last hour", &pager, &list)) } }
}

/// The open problems that are `wanted`, for a page about their subject.
pub(super) fn notices(cx: &Context<'_>, wanted: impl Fn(&Problem) -> bool) -> Markup {
    let overview = cx.try_read(Problems).unwrap_or_default();
    let found: Vec<_> = overview.open.iter().filter(|it| wanted(it)).collect();
    html! {
        @for it in found.iter().take(MAX_NOTICES) {
            (notice(tone(it), &it.cause, &html! { p.about { (about(it)) } }))
        }
        @if found.len() > MAX_NOTICES {
            p { a href="problems" { "And " (counted(found.len() - MAX_NOTICES, "more problem")) } }
        }
    }
}
