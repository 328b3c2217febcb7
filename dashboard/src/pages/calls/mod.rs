//! The figures of calls, as every page that has some shows them, and the page for the calls between two services.

mod history;

pub(super) use history::history;
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    turbine::{
        CommandPage, Edge, Figures, GetHistoryRequest, Percentile, Side, Traffic, ViewRequest,
    },
};

use super::{journal, problems};
use crate::view::{
    Context, Href, Tone, empty,
    format::{clock, millis, percent, rate, window},
    widgets::{ROWS_PER_PAGE, badge, card, figure, heading, paged, table},
};

/// A request for the totals only, since full lists grow with the fleet. Each page adds the part that it shows.
pub(super) fn summaries() -> ViewRequest {
    let command_page = Some(CommandPage::default());
    ViewRequest { command_page, without_edges: true, with_old: true, ..ViewRequest::default() }
}

/// The colour of a set of calls. Figures that are old or count no call say nothing about now.
pub(super) fn tone(figures: &Figures) -> Tone {
    let open = figures.states.is_some_and(|it| it.open + it.half_open + it.forced_open > 0);
    match figures {
        Figures { old_since: Some(_), .. } => Tone::Plain,
        _ if open => Tone::Bad,
        _ => error_tone(figures),
    }
}

pub(super) fn error_tone(figures: &Figures) -> Tone {
    match figures {
        Figures { old_since: Some(_), .. } | Figures { rate: 0.0, .. } => Tone::Plain,
        Figures { failing_since: Some(_), .. } | Figures { error_percent: 40.0.., .. } => Tone::Bad,
        Figures { error_percent: 10.0.., .. } => Tone::Warn,
        _ => Tone::Good,
    }
}

/// An edge's figures. An aggregator of the last release gives only their rate and errors.
pub(super) fn figures_of(edge: &Edge) -> Figures {
    let (rate, error_percent) = (edge.rate, edge.error_percent);
    edge.figures.unwrap_or(Figures { rate, error_percent, ..Figures::default() })
}

/// The calls that a service gets: by its own count while it gives one, and otherwise by that of its callers.
pub(super) fn incoming(traffic: &Traffic) -> Option<(Side, Figures)> {
    let sides = [(Side::Served, traffic.served), (Side::Called, traffic.called)];
    let known = sides.into_iter().filter_map(|(side, figures)| Some((side, figures?)));
    known.min_by_key(|(_, figures)| figures.old_since.is_some())
}

pub(super) fn latency(percentile: Option<Percentile>) -> String {
    percentile.map_or("–".to_owned(), |it| millis(it.low, it.high))
}

pub(super) fn mean(figures: &Figures) -> String {
    figures.latency.map_or("–".to_owned(), |it| millis(it.mean_ms, it.mean_ms))
}

/// Since when the figures have been old, the calls failing or a breaker open, if any of that is so.
pub(super) fn since(figures: &Figures) -> Markup {
    html! {
        @if figures.old_since.is_some() { span.since.warn { "Last known, as of " (clock(figures.old_since)) } }
        @else if figures.failing_since.is_some() { span.since.bad { "Failing since " (clock(figures.failing_since)) } }
        @else if figures.open_since.is_some() { span.since.bad { "Open since " (clock(figures.open_since)) } }
    }
}

/// The columns that [`cells`] fills.
pub(super) const COLUMNS: [&str; 3] = ["#Rate", "#Errors", "#Mean"];

pub(super) fn cells(figures: &Figures) -> Markup {
    let old = figures.old_since.is_some();
    html! {
        td.number.rate.muted[old] { (rate(figures.rate)) }
        td.number.errors.(error_tone(figures)) { (percent(figures.error_percent)) }
        td.number.muted[old] { (mean(figures)) }
    }
}

/// The rate, errors and latency as headline figures, each with the time that it covers.
pub(super) fn headlines(figures: &Figures) -> Markup {
    let times = figures.latency.unwrap_or_default();
    let (counted, timed) = (window(figures.window_ms), window(times.window_ms));
    let alarm = Some(error_tone(figures)).filter(|&tone| tone != Tone::Good).unwrap_or(Tone::Plain);
    html! {
        div.stats.outdated[figures.old_since.is_some()] {
            (figure("Rate", &rate(figures.rate), Tone::Plain, &counted))
            (figure("Errors", &percent(figures.error_percent), alarm, &counted))
            (figure("Mean", &mean(figures), Tone::Plain, &timed))
            (figure("p99", &latency(times.p99), Tone::Plain, &timed))
        }
    }
}

pub(super) fn link_to(edge: &Edge) -> Href {
    Href::link(&edge.caller, &edge.callee)
}

/// Those in trouble first, and old ones last.
pub(super) fn sort(edges: &mut [&Edge]) {
    edges.sort_by_cached_key(|edge| match tone(&figures_of(edge)) {
        Tone::Bad => 0,
        Tone::Warn => 1,
        _ => 2 + u8::from(figures_of(edge).old_since.is_some()),
    });
}

/// A table of links. `name` gives the first cell of each, under the heading `column`.
pub(super) fn links(
    here: &Href,
    title: &str,
    column: &str,
    edges: &[&Edge],
    name: impl Fn(&Edge) -> Markup,
) -> Markup {
    let (edges, pager) = paged(here, &title.to_lowercase(), edges, ROWS_PER_PAGE);
    let rows = html! {
        @for edge in edges {
            @let figures = figures_of(edge);
            tr data-key={ (edge.caller) " " (edge.callee) } {
                th scope="row" { (name(edge)) (since(&figures)) }
                td { a href=(link_to(edge)) { (breakers(edge)) } }
                (cells(&figures))
            }
        }
    };
    let columns = [&[column, "Breakers"], COLUMNS.as_slice()].concat();
    card(
        title,
        &pager,
        &html! { @if edges.is_empty() { p.note { "None is known." } } @else { (table(&columns, &rows)) } },
    )
}

fn breakers(edge: &Edge) -> Markup {
    match (edge.breakers, edge.open_breakers) {
        _ if figures_of(edge).old_since.is_some() => badge(Tone::Plain, "Unknown"),
        (0, _) => badge(Tone::Plain, "No breaker"),
        (_, 0) => badge(Tone::Good, "Closed"),
        (all, open) => badge(Tone::Bad, format!("{open} of {all} open")),
    }
}

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let [caller, callee] =
        ["service", "callee"].map(|it| ServiceName::new(cx.here.get(it)).to_string());
    let elsewhere = html! {
        nav.tabs aria-label="These calls elsewhere" {
            a href=(Href::service(&caller)) { "Caller" }
            a href=(Href::service(&callee)) { "Callee" }
            a href=(Href::new("breakers").with("service", &caller)) { "Breakers" }
        }
    };
    let changes = journal::changes_in(vec![caller.clone(), callee.clone()]);
    let request = ViewRequest { service: caller.clone(), without_edges: false, ..summaries() };
    html! {
        (heading(&[("Map", Href::new("map"))], &format!("{caller} → {callee}"), &elsewhere))
        (problems::notices(cx, |it| it.service == callee))
        (cx.show(request, |view| html! {
            @match view.edges.iter().find(|edge| edge.callee == callee) {
                Some(edge) => {
                    @let (service, callee, figures) = (caller.clone(), callee.clone(), figures_of(edge));
                    @let request = GetHistoryRequest { service, callee, ..GetHistoryRequest::default() };
                    (history(cx, request, changes.clone(), &html! { (breakers(edge)) (since(&figures)) }, &headlines(&figures)))
                },
                None => (empty("No calls", "None is known from the last 24 hours, or you may not discover both services.")),
            }
        }))
        (journal::recent(cx, changes))
    }
}
