//! The Breakers section. Its first page has a tile for each command; the aggregator searches, sorts and pages them.

mod detail;
mod sources;
mod tile;

pub(super) use detail::breaker;
use maud::{Markup, html};
use muster_proto::turbine::{CommandOrder, CommandPage, ViewRequest};
pub(super) use sources::{of_caller, source_warnings, sources};

use super::calls::summaries;
use crate::view::{
    Context, Href, empty,
    widgets::{self, filters, heading, page_index, pager, search, select},
};

const TILES_PER_PAGE: u32 = 48;

/// Each order's value in a link, and its text.
const ORDERS: [(&str, &str, CommandOrder); 9] = [
    ("", "Trouble first", CommandOrder::Trouble),
    ("name", "By name", CommandOrder::Unspecified),
    ("rate", "By volume", CommandOrder::Rate),
    ("errors", "By error rate", CommandOrder::Errors),
    ("mean", "By mean latency", CommandOrder::Mean),
    ("p50", "By median", CommandOrder::P50),
    ("p90", "By p90", CommandOrder::P90),
    ("p99", "By p99", CommandOrder::P99),
    ("p99.5", "By p99.5", CommandOrder::P995),
];

fn tabs(current: &str, here: &Href) -> Markup {
    let to = |page| {
        Href::new(page).with("service", here.get("service")).with("cluster", here.get("cluster"))
    };
    widgets::tabs(current, &[("Commands", to("breakers")), ("Sources", to("sources"))])
}

/// The heading of a list that may be narrowed to one service or cluster.
fn scoped_heading(here: &Href, beside: &Markup) -> Markup {
    match [here.get("service"), here.get("cluster")].into_iter().find(|name| !name.is_empty()) {
        Some(name) => heading(&[("Breakers", Href::new("breakers"))], name, beside),
        None => heading(&[], "Breakers", beside),
    }
}

fn scope(here: &Href) -> ViewRequest {
    let (service, cluster) = (here.get("service").to_owned(), here.get("cluster").to_owned());
    ViewRequest { service, cluster, ..summaries() }
}

pub(super) fn no_calls_yet() -> Markup {
    empty(
        "No calls yet",
        "Figures appear with the first call. SDK applications and gateways report by themselves; a Java application \
         must expose prometheus or hystrix.stream on its actuator.",
    )
}

pub(super) fn tiles(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    let fields = html! {
        (search(here, "Search services and commands"))
        (select(here, "sort", ORDERS.map(|(value, text, _)| (value, text))))
    };
    let (.., order) = ORDERS.into_iter().find(|it| it.0 == here.get("sort")).unwrap_or(ORDERS[0]);
    let page = CommandPage {
        search: here.get("q").trim().to_owned(),
        order: order.into(),
        size: TILES_PER_PAGE,
        index: page_index(here, "page"),
    };
    let searching = !page.search.is_empty();
    html! {
        (scoped_heading(here, &html! { (tabs("Commands", here)) (filters(here, &["service", "cluster"], &fields)) }))
        (cx.show(ViewRequest { sparklines: true, command_page: Some(page), ..scope(here) }, |view| html! {
            (source_warnings(view))
            @if view.commands.is_empty() {
                @if searching { (empty("Nothing matches", "Try fewer words.")) } @else { (no_calls_yet()) }
            }
            div.tiles data-key="tiles" { @for command in &view.commands { (tile::tile(command)) } }
            (pager(here, "page", view.commands_found as usize, TILES_PER_PAGE as usize))
        }))
    }
}
