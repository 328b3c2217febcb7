//! Circuit breakers, and the instances that their figures come from.

mod detail;
mod sources;
mod tile;

pub(super) use detail::breaker;
use maud::{Markup, html};
use muster_proto::turbine::{Command, Figures, Latency, Percentile, View, ViewRequest};
pub(super) use sources::{of_caller, source_warnings, sources};
pub(super) use tile::error_tone;

use crate::view::{
    Href, Scene, empty,
    widgets::{self, filters, heading, paged, search, select},
};

const TILES_A_PAGE: usize = 48;

/// Each order's value and text, and the figure by which the highest come first. Ties go by name.
type Order = (&'static str, &'static str, fn(&Figures) -> f64);
const ORDERS: [Order; 9] = [
    // In coarse steps, so that tiles do not trade places with every call.
    ("", "Trouble first", |it| {
        f64::from(tile::not_closed(it).min(1)) * 100.0 + (it.error_percent / 10.0).ceil()
    }),
    ("name", "By name", |_| 0.0),
    ("rate", "By volume", |it| it.rate),
    ("errors", "By error rate", |it| it.error_percent),
    ("mean", "By mean latency", |it| it.latency.map_or(0.0, |latency| latency.mean_ms.into())),
    ("p50", "By median", |it| percentile(it, |latency| latency.p50)),
    ("p90", "By p90", |it| percentile(it, |latency| latency.p90)),
    ("p99", "By p99", |it| percentile(it, |latency| latency.p99)),
    ("p99.5", "By p99.5", |it| percentile(it, |latency| latency.p99_5)),
];

fn percentile(figures: &Figures, pick: fn(Latency) -> Option<Percentile>) -> f64 {
    figures.latency.and_then(pick).map_or(0.0, |percentile| percentile.value.into())
}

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
    ViewRequest { service, cluster, ..ViewRequest::default() }
}

pub(super) fn no_calls_yet() -> Markup {
    empty(
        "No calls yet",
        "Figures appear with the first call through a breaker. SDK applications report by themselves; a Java application \
         must expose hystrix.stream or prometheus on its actuator.",
    )
}

pub(super) fn tiles(scene: &Scene<'_>) -> Markup {
    let here = scene.here;
    let fields = html! {
        (search(here, "Search services and commands"))
        (select(here, "sort", ORDERS.map(|(value, text, _)| (value, text))))
    };
    html! {
        (scoped_heading(here, &html! { (tabs("Commands", here)) (filters(here, &["service", "cluster"], &fields)) }))
        (scene.show(ViewRequest { sparklines: true, ..scope(here) }, |view| {
            let commands = sorted(here, view);
            let (shown, pager) = paged(here, "page", &commands, TILES_A_PAGE);
            html! {
                (source_warnings(view))
                @if view.commands.is_empty() { (no_calls_yet()) }
                @else if commands.is_empty() { (empty("Nothing matches", "Try fewer words.")) }
                div.tiles data-key="tiles" { @for command in shown { (tile::tile(command)) } }
                (pager)
            }
        }))
    }
}

fn sorted<'a>(here: &Href, view: &'a View) -> Vec<&'a Command> {
    let (_, _, figure) =
        ORDERS.into_iter().find(|it| it.0 == here.get("sort")).unwrap_or(ORDERS[0]);
    let search = here.search_in();
    let found = view.commands.iter().filter(|it| search(&[&it.service, &it.cluster, &it.name]));
    let mut ranked: Vec<_> =
        found.map(|it| (it.figures.as_ref().map_or(0.0, figure), it)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.name.cmp(&b.1.name)));
    ranked.into_iter().map(|(_, command)| command).collect()
}
