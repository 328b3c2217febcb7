//! The Map page, which draws the calls between services from the aggregator's figures.

mod layout;

use std::collections::BTreeSet;

use layout::{LABEL_WIDTH, NODE_HEIGHT, NODE_WIDTH, Point, lay_out};
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    turbine::{Edge, ViewRequest},
};

use super::breakers::{error_tone, no_calls_yet, source_warnings, summaries};
use crate::{
    feed::fleet::{Fleet, WholeFleet},
    view::{
        Context, Href, Tone, empty,
        format::{percent, rate, whole},
        widgets::{ROWS_PER_PAGE, badge, card, filters, heading, paged, search, table},
    },
};

/// More cannot be read in one drawing.
const MAX_DRAWN: usize = 60;
/// A wider drawing scrolls, since it would be too small to read if it were fitted to the page.
const MAX_FITTED_WIDTH: f32 = 1800.0;
const NAME_CHARS: usize = 17;

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let (here, focus) = (cx.here, ServiceName::new(cx.here.get("service")));
    let filters = filters(here, &["service"], &search(here, "Search services"));
    let fleet = cx.try_read(WholeFleet).unwrap_or_default();
    html! {
        @if focus.is_empty() { (heading(&[], "Map", &filters)) }
        @else { (heading(&[("Map", Href::new("map"))], &focus, &filters)) }
        (cx.show(ViewRequest { without_edges: false, ..summaries() }, |view| {
            let search = here.search_in();
            let in_focus = |it: &&Edge| focus.is_empty() || it.caller == *focus || it.callee == *focus;
            let mut edges: Vec<_> = view.edges.iter().filter(in_focus).filter(|it| search(&[&it.caller, &it.callee])).collect();
            edges.sort_by_key(|it| (it.open_breakers == 0, error_tone(it.error_percent) == Tone::Good));
            html! {
                (source_warnings(view))
                @if view.commands_found == 0 { (no_calls_yet()) }
                @else if view.edges.is_empty() {
                    (empty("No links yet", "No breaker says whom it calls. The SDK's clients do, and so does a Java breaker or its group if it is named after a registered service."))
                }
                @else if edges.is_empty() { (empty("Nothing matches", "No such service calls or is called.")) }
                @else { (drawing(&edges, &fleet, &focus)) (list(here, &edges)) }
            }
        }))
    }
}

fn tone(edge: &Edge) -> Tone {
    match edge {
        Edge { open_breakers: 1.., .. } => Tone::Bad,
        Edge { rate: 0.0, .. } => Tone::Plain,
        _ => error_tone(edge.error_percent),
    }
}

fn breakers_of(edge: &Edge) -> Href {
    Href::new("breakers").with("service", &edge.caller)
}

fn drawing(edges: &[&Edge], fleet: &Fleet, focus: &str) -> Markup {
    let mut drawn: Vec<_> =
        edges.iter().filter(|it| it.caller != it.callee).take(MAX_DRAWN).collect();
    if drawn.is_empty() {
        return html! {};
    }
    drawn.sort_by_key(|it| (&it.caller, &it.callee));
    let names: BTreeSet<_> =
        drawn.iter().flat_map(|it| [it.caller.as_str(), it.callee.as_str()]).collect();
    let index = |name: &str| names.iter().take_while(|other| **other < name).count();
    let ends: Vec<_> = drawn.iter().map(|it| (index(&it.caller), index(&it.callee))).collect();
    let layout = lay_out(names.len(), &ends);
    let Point { x: width, y: height } = layout.size;
    html! {
        section.card data-key="drawing" {
            div.scroll.canvas tabindex="0" {
                svg.map.fits[width <= MAX_FITTED_WIDTH] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="group" aria-label="Who calls whom" {
                    @for ((edge, &(from, to)), route) in drawn.iter().zip(&ends).zip(&layout.routes) {
                        (arrow(edge, layout.nodes[from], route, layout.nodes[to]))
                    }
                    @for (name, &point) in names.iter().zip(&layout.nodes) { (node(name, point, fleet, *name == focus)) }
                }
            }
            @if edges.len() > MAX_DRAWN {
                p.note { (drawn.len()) " of " (whole(edges.len())) " links are drawn, those in trouble first. Search, or choose a service, to see others." }
            }
        }
    }
}

fn node(name: &str, Point { x, y }: Point, fleet: &Fleet, in_focus: bool) -> Markup {
    let counts = fleet
        .services
        .get(name)
        .map(|all| (all.values().filter(|it| it.is_up()).count(), all.len()));
    let (tone, status) = match counts {
        None => (Tone::Plain, "not listed".to_owned()),
        Some((0, all)) => (Tone::Bad, format!("0 of {} up", whole(all))),
        Some((up, all)) => (
            if up < all { Tone::Warn } else { Tone::Good },
            format!("{} of {} up", whole(up), whole(all)),
        ),
    };
    let short: String = name.chars().take(NAME_CHARS).collect();
    html! {
        a.node.(tone).focus[in_focus] href=(Href::new("map").with("service", name)) data-key=(name) {
            title { (name) }
            g transform={ "translate(" (x - NODE_WIDTH / 2.0) " " (y - NODE_HEIGHT / 2.0) ")" } {
                rect width=(NODE_WIDTH) height=(NODE_HEIGHT) rx="10" {}
                text.name x="14" y="24" { (short) @if short.len() < name.len() { "…" } }
                circle cx="18" cy="38" r="3.5" {}
                text x="28" y="42" { (status) }
            }
        }
    }
}

fn arrow(edge: &Edge, from: Point, route: &[Point], to: Point) -> Markup {
    let way = (to.x - from.x).signum();
    let (mut x, mut y) = (from.x + way * NODE_WIDTH / 2.0, from.y);
    let mut path = format!("M{x} {y}");
    let tip = to.x - way * NODE_WIDTH / 2.0;
    let stops =
        route.iter().map(|point| (point.x - way * LABEL_WIDTH / 2.0, point.y, way * LABEL_WIDTH));
    for (next_x, next_y, run) in stops.chain([(tip - way * 8.0, to.y, 0.0)]) {
        let bend = (x + next_x) / 2.0;
        path += &format!("C{bend} {y} {bend} {next_y} {next_x} {next_y}h{run}");
        (x, y) = (next_x + run, next_y);
    }
    let (label, open) = (route[route.len() / 2], edge.open_breakers > 0);
    let thickness = 1.5 + (1.0 + edge.rate).log10().min(4.0) * 0.7;
    html! {
        a.edge.(tone(edge)).open[open] href=(breakers_of(edge)) data-key={ (edge.caller) " " (edge.callee) } {
            title { (edge.caller) " calls " (edge.callee) }
            path.line d=(path) stroke-width=(format!("{thickness:.1}")) {}
            path.head d=(format!("M{tip} {y}l{} -5v10z", way * -9.0)) {}
            g transform={ "translate(" (label.x) " " (label.y) ")" } {
                rect x=(LABEL_WIDTH / -2.0) y="-20" width=(LABEL_WIDTH) height="40" rx="8" {}
                text.name y="-3" { (rate(edge.rate)) @if open { tspan.alarm { " · " (edge.open_breakers) " open" } } }
                text y="12" { (percent(edge.error_percent)) " errors" }
            }
        }
    }
}

fn list(here: &Href, edges: &[&Edge]) -> Markup {
    let (edges, pager) = paged(here, "page", edges, ROWS_PER_PAGE);
    let rows = html! {
        @for edge in edges {
            tr data-key={ (edge.caller) " " (edge.callee) } {
                th scope="row" { a href=(breakers_of(edge)) { (edge.caller) } }
                td { a href=(Href::service(&edge.callee)) { (edge.callee) } }
                td {
                    @if edge.breakers == 0 { (badge(Tone::Plain, "No breaker")) }
                    @else if edge.open_breakers == 0 { (badge(Tone::Good, "Closed")) }
                    @else { (badge(Tone::Bad, format!("{} of {} open", edge.open_breakers, edge.breakers))) }
                }
                td.number { (rate(edge.rate)) }
                td.number.errors.(error_tone(edge.error_percent)) { (percent(edge.error_percent)) }
            }
        }
    };
    card("Calls", &pager, &table(&["Caller", "Callee", "Breakers", "#Rate", "#Errors"], &rows))
}
