//! The Map page, which draws the calls between services from the aggregator's figures.

mod drawing;
mod layout;

use drawing::Drawing;
use layout::Direction;
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    turbine::{Edge, ViewRequest},
};

use super::{
    breakers::{no_calls_yet, source_warnings},
    calls,
    fleet::standing,
};
use crate::{
    feed::{fleet::WholeFleet, journal::Problems},
    view::{
        Context, Href, Tone, empty,
        format::whole,
        widgets::{filters, heading, search},
    },
};

/// More cannot be read in one drawing.
const MAX_DRAWN: usize = 60;

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let (here, focus) = (cx.here, ServiceName::new(cx.here.get("service")));
    let filters = filters(here, &["service"], &search(here, "Search services"));
    html! {
        @if focus.is_empty() { (heading(&[], "Map", &filters)) }
        @else { (heading(&[("Map", Href::new("map"))], &focus, &filters)) }
        (cx.show(ViewRequest { without_edges: false, ..calls::summaries() }, |view| {
            let search = here.search();
            let in_focus = |it: &&Edge| focus.is_empty() || it.caller == *focus || it.callee == *focus;
            let mut edges: Vec<_> = view.edges.iter().filter(in_focus).filter(|it| search.matches_in(&[&it.caller, &it.callee])).collect();
            calls::sort(&mut edges);
            let name = |edge: &Edge| html! { a href=(calls::link_to(edge)) { (edge.caller) " → " (edge.callee) } };
            html! {
                (source_warnings(view))
                @if view.commands_found == 0 && view.edges.is_empty() { (no_calls_yet()) }
                @else if view.edges.is_empty() {
                    (empty("No links yet", "No call names a registered service. The SDK's clients, the gateway's routes and Spring's balanced clients do, and so does a Java breaker that is named after one."))
                }
                @else if edges.is_empty() { (empty("Nothing matches", "No such service calls or is called.")) }
                @else { (drawings(cx, &edges, &focus)) (calls::links(here, "Calls", "From and to", &edges, name)) }
            }
        }))
    }
}

/// The map from left to right, and for a phone from top to bottom.
fn drawings(cx: &Context<'_>, edges: &[&Edge], focus: &str) -> Markup {
    let drawn: Vec<_> =
        edges.iter().copied().filter(|it| it.caller != it.callee).take(MAX_DRAWN).collect();
    if drawn.is_empty() {
        return html! {};
    }
    let (fleet, overview) = (cx.try_read(WholeFleet), cx.try_read(Problems).unwrap_or_default());
    let standing = |name: &str| match &fleet {
        Some(fleet) => standing(fleet, &overview, name),
        None => (Tone::Plain, "Not known".to_owned()),
    };
    let drawable = edges.iter().filter(|it| it.caller != it.callee).count();
    let drawings = [
        ("wide", Drawing::new(&drawn, Direction::Rightwards)),
        ("narrow", Drawing::for_a_phone(&drawn)),
    ];
    html! {
        @for (screen, drawing) in drawings {
            section.card.drawing.(screen) data-key=(screen) {
                div.scroll.canvas tabindex="0" { (drawing.svg(focus, &standing)) }
                @if drawing.edges.len() < drawable {
                    p.note { (drawing.edges.len()) " of " (whole(drawable)) " links are drawn, those in trouble first. Search, or choose a service, to see others." }
                }
            }
        }
    }
}
